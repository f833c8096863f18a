"""Confusion matrix, ROC, lift and calibration, from counts that add up over blocks."""

from typing import Literal, TypedDict

import numpy as np

from daskforest.arrays import Array

SCORE_BINS = 1 << 14
_CURVE_POINTS = 200
_GROUPS = 10

Measure = Literal["average_square_error", "misclassification", "log_loss", "auc", "rmse", "r2"]


class FitFigures(TypedDict, total=False):
    """Those that the target has."""

    average_square_error: float
    misclassification: float
    log_loss: float
    auc: float
    rmse: float
    r2: float | None
    confusion: list[list[float]]
    roc: dict[str, list[float]]
    lift: dict[str, list[float]]
    calibration: dict[str, list[float]]


def count_outcomes(predictions: Array, target: Array, weights: Array, mean: float) -> Array:
    """A flat array of sums over predictions[output, row].

    Numbers: the weight, and the centred target and its square. Classes: the confusion matrix and,
    for two, the weight of each class and the summed score in each of SCORE_BINS.
    """
    classes = len(predictions)
    if classes == 1:
        return np.array([(weights * (target - mean) ** power).sum() for power in range(3)])
    labels = target.astype(np.int64)
    parts = [np.bincount(labels * classes + predictions.argmax(axis=0), weights, classes**2)]
    if classes == 2:
        scores, bins = predictions[1], score_bins(predictions[1])
        for amounts in (1 - target, target, scores):
            parts.append(np.bincount(bins, weights * amounts, SCORE_BINS))
    return np.concatenate(parts, dtype=float)


def score_bins(scores: Array) -> Array:
    """They narrow towards 0 and 1, where the scores of rare events crowd."""
    stretched = np.arcsin(np.sqrt(np.minimum(scores, 1))) / (np.pi / 2)
    bins: Array = np.minimum((stretched * SCORE_BINS).astype(np.int64), SCORE_BINS - 1)
    return bins


def area_under_curve(others: Array, events: Array) -> float:
    """From the weights of both classes in bins of falling score."""
    return float(others @ (np.cumsum(events) - events / 2) / (others.sum() * events.sum()))


def describe_outcomes(outcomes: Array, outputs: int, square_error: float) -> FitFigures:
    """The figures and curves of a set of predictions, as summary.json holds them."""
    if outputs == 1:
        weight, summed, squares = outcomes
        variance = squares / weight - (summed / weight) ** 2
        # Equal targets leave a variance of rounding error.
        r2 = float(1 - square_error / variance) if variance > 1e-13 * squares / weight else None
        return {"rmse": float(np.sqrt(square_error)), "r2": r2}
    described = FitFigures(confusion=outcomes[: outputs**2].reshape(outputs, outputs).tolist())
    if outputs == 2:
        by_score = outcomes[4:].reshape(3, -1)[:, ::-1]
        if by_score[:2].sum(axis=1).all():
            described |= _curves(*by_score[:, by_score[:2].any(axis=0)])
    return described


def class_totals(outcomes: Array, classes: int) -> Array:
    totals: Array = outcomes[: classes**2].reshape(classes, classes).sum(axis=1)
    return totals


def mean_square(outcomes: Array) -> float:
    """Of a numeric target about the training mean."""
    return float(outcomes[2] / outcomes[0])


def _curves(others: Array, events: Array, scores: Array) -> FitFigures:
    """From bins in falling order of score. The event is the second class."""
    weights = others + events
    false, true, depth = (np.append(0, np.cumsum(a) / a.sum()) for a in (others, events, weights))
    along = np.searchsorted(false + true, np.linspace(0, 2, _CURVE_POINTS))
    points = np.unique(np.minimum(along, len(true) - 1))
    depths = np.arange(1, 101) / 100
    # Half of the groups' edges divide the rows and half the events, so that rare ones are seen.
    shares = np.arange(1, _GROUPS) / _GROUPS
    edges = np.concatenate([[0], np.searchsorted(depth, shares), np.searchsorted(true, shares)])
    starts = np.unique(edges[edges < len(weights)])
    size, observed, predicted = (
        np.add.reduceat(a, starts)[::-1] for a in (weights, events, scores)
    )
    return {
        "auc": area_under_curve(others, events),
        "roc": {"false_positive": false[points].tolist(), "true_positive": true[points].tolist()},
        "lift": {
            "depth": depths.tolist(),
            "lift": (np.interp(depths, depth, true) / depths).tolist(),
        },
        "calibration": {
            "predicted": (predicted / size).tolist(),
            "observed": (observed / size).tolist(),
            "weight": size.tolist(),
        },
    }
