"""From summed tallies to the tables of PROC HPFOREST."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskforest.arrays import Array
from daskforest.binning.row_counts import RowCounts
from daskforest.binning.schema import Schema, Target
from daskforest.evaluation.curves import class_totals, describe_outcomes, mean_square
from daskforest.evaluation.tally import HELD_OUT, IN_BAG, Tally
from daskforest.kernels.fit import LOG_LOSS, MISTAKES, PROBABILITY_FLOOR, SQUARES, WEIGHT

_EXTRA_NAMES = {"permutation": "Permutation", "rba": "RBA"}
_UNBIASED = 2


def _ratio(sums: Array, sizes: Array) -> Array:
    """Empty where the size is 0."""
    ratios: Array = sums / np.where(sizes > 0, sizes, np.nan)
    return ratios


def tree_importance(
    schema: Schema, training: Tally, validation: Tally | None, extra: Sequence[str]
) -> pd.DataFrame:
    """A row for each tree and input."""
    measures = list(
        enumerate(("MSE", "AAE") if schema.target.labels is None else ("Gini", "Margin"))
    )
    trees, inputs = len(training.sizes), len(schema.inputs)

    def spread(by_use: Array) -> Array:
        cells = np.zeros(trees * inputs, by_use.dtype)
        cells[training.uses] = by_use
        return cells

    def mean(sums: Array, tally: Tally, rows: int) -> Array:
        return _ratio(spread(sums).reshape(trees, inputs), tally.sizes[:, rows, None]).ravel()

    def reduction(tally: Tally, rows: int, measure: int) -> Array:
        return mean(tally.reductions[:, rows, measure], tally, rows)

    columns = {
        "Tree": np.arange(trees).repeat(inputs),
        "Variable": pd.Index(schema.names).take(np.tile(np.arange(inputs), trees)),
        "NRules": spread(training.rules),
    }
    for k, name in measures:
        columns[name] = reduction(training, IN_BAG, k)
        columns[f"{name}OOB"] = reduction(training, HELD_OUT, k)
    columns["Unbiased"] = reduction(training, HELD_OUT, _UNBIASED)
    if validation is not None:
        columns |= {f"{name}Valid": reduction(validation, HELD_OUT, k) for k, name in measures}
    for method, rises in zip(extra, training.rises.swapaxes(0, 1), strict=True):
        for k, name in measures:
            columns[_EXTRA_NAMES[method] + name] = mean(rises[:, k], training, HELD_OUT)
    return pd.DataFrame(columns, copy=False)


def forest_importance(by_tree: pd.DataFrame) -> pd.DataFrame:
    """The mean over trees, leaving out any tree that has no rows in the set."""
    groups = by_tree.drop(columns="Tree").groupby("Variable", sort=False)
    table = groups.mean()
    table["NRules"] = groups["NRules"].sum()
    table.insert(table.columns.get_loc("Unbiased") + 1, "UnbiasedSE", groups["Unbiased"].sem())
    table = table.reset_index()
    order = ranking_measure(table)
    return table.sort_values(order, ascending=False, kind="stable", ignore_index=True)


def ranking_measure(importance: pd.DataFrame) -> str:
    """The column that the table is sorted by: with no row out of bag, the first in-bag measure."""
    return "Unbiased" if importance["Unbiased"].notna().any() else str(importance.columns[2])


def fit_statistics(
    target: Target, leaves: Sequence[int], training: Tally, validation: Tally | None
) -> pd.DataFrame:
    measures = {"Pred": (SQUARES, target.outputs)}
    if target.labels is not None:
        measures |= {"Misc": (MISTAKES, 1), "LogLoss": (LOG_LOSS, 1)}
    groups = [{"All": training.fit[:, 0], "Oob": training.fit[:, 1]}]
    if validation is not None:
        groups.append({"Valid": validation.fit[:, 0]})
    columns = {"NTrees": np.arange(1, len(leaves) + 1), "NLeaves": np.cumsum(leaves)}
    for group in groups:
        for name, (lane, divisor) in measures.items():
            for rows, sums in group.items():
                columns[name + rows] = _ratio(sums[:, lane], sums[:, WEIGHT] * divisor)
    return pd.DataFrame(columns)


def baseline(target: Target, counts: RowCounts, variance: float) -> dict[str, float]:
    """The errors of predicting the training proportions or mean."""
    if target.labels is None:
        return {"average_square_error": variance}
    shares = _shares(target, counts)
    return _class_errors(shares, shares)


def validation_baseline(target: Target, counts: RowCounts, validation: Tally) -> dict[str, float]:
    """The errors of the same prediction on the validation rows, whose mix may be another."""
    if target.labels is None:
        return {"average_square_error": mean_square(validation.outcomes)}
    totals = class_totals(validation.outcomes, target.outputs)
    return _class_errors(_shares(target, counts), totals / totals.sum())


def _shares(target: Target, counts: RowCounts) -> Array:
    weights = counts.labels or {}
    return np.array([float(weights[label] / counts.weight) for label in target.labels or ()])


def _class_errors(predicted: Array, actual: Array) -> dict[str, float]:
    squares = actual * (1 - predicted) ** 2 + (1 - actual) * predicted**2
    return {
        "average_square_error": float(squares.mean()),
        "misclassification": float(1 - actual[predicted.argmax()]),
        "log_loss": float(-(actual * np.log(np.maximum(predicted, PROBABILITY_FLOOR))).sum()),
    }


def held_out_fit(target: Target, tally: Tally) -> dict[str, Any] | None:
    """How the whole forest does on OOB or validation rows; None if there are none."""
    sums = tally.fit[-1, HELD_OUT]
    if not sums[WEIGHT]:
        return None
    means = sums / sums[WEIGHT]
    figures = {"average_square_error": float(means[SQUARES] / target.outputs)}
    if target.labels is not None:
        figures |= {"misclassification": float(means[MISTAKES]), "log_loss": float(means[LOG_LOSS])}
    return figures | describe_outcomes(tally.outcomes, target.outputs, means[SQUARES])
