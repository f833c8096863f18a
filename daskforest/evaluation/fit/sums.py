"""How well the forest predicts as each tree joins it, and how well the baseline does."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
import pandas as pd

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.row_counts import RowCounts
from daskforest.binning.schema import Target
from daskforest.evaluation.fit.comparison import row_losses
from daskforest.evaluation.fit.curves import (
    FitFigures,
    class_totals,
    count_classes,
    count_numbers,
    describe_outcomes,
    event_figures,
    mean_square,
)
from daskforest.evaluation.fit.mean_prediction import PredictionSums
from daskforest.evaluation.fit.score_counts import CELL_BYTES, MOST_CELLS, ScoreCounts
from daskforest.evaluation.intervals import HeldOutMoments, ResidualGrid, Residuals, Targets
from daskforest.evaluation.statistic import HELD_OUT, EvaluationSettings, RoutedTree
from daskforest.kernels.statistics.fit import (
    LOG_LOSS,
    MISTAKES,
    PROBABILITY_FLOOR,
    SQUARES,
    WEIGHT,
    add_tree_to_fit,
)
from daskforest.model.decision import Decision


@dataclass(frozen=True)
class FitSums:
    by_trees: Array  # [trees, all or held out, kernels.fit.WEIGHT…]
    # Of the held-out predictions, after any calibration and threshold:
    losses: Array  # [kernels.fit.WEIGHT…]
    outcomes: Array  # see curves.count_numbers and count_classes
    scores: ScoreCounts | None  # for two classes
    predictions: PredictionSums  # held out, or of all trees for a row that none left out
    # For the intervals of a numeric target:
    targets: Targets | None
    residuals: Residuals | None


@dataclass(frozen=True, eq=False)
class Fit:
    """A statistic of all the trees."""

    settings: EvaluationSettings
    decision: Decision
    grid: ResidualGrid | None = None  # in which residuals are counted

    def nbytes(self, leaves: Sequence[int]) -> int:
        scores = MOST_CELLS * CELL_BYTES if self.settings.outputs == 2 else 0
        return 64 * len(leaves) + scores + (self.grid.nbytes if self.grid else 0)

    def chunk(self, block: Block) -> "_Votes":
        return _Votes(block, self)

    def merge(self, parts: Sequence[FitSums]) -> FitSums:
        scores = [part.scores for part in parts if part.scores]
        targets = [part.targets for part in parts if part.targets]
        residuals = [part.residuals for part in parts if part.residuals]
        return FitSums(
            np.sum([part.by_trees for part in parts], axis=0),
            np.sum([part.losses for part in parts], axis=0),
            np.sum([part.outcomes for part in parts], axis=0),
            ScoreCounts.merged(scores) if scores else None,
            sum((part.predictions for part in parts), PredictionSums()),
            reduce(add, targets) if targets else None,
            reduce(add, residuals) if residuals else None,
        )

    def finish(self, total: FitSums) -> FitSums:
        return total


class _Votes:
    def __init__(self, block: Block, fit: Fit) -> None:
        settings = fit.settings
        self._block, self._mean, self._decision = block, settings.mean, fit.decision
        self._moments = HeldOutMoments(fit.grid, len(block)) if fit.grid else None
        self._votes = np.zeros((2, settings.outputs, len(block)))
        self._voters = np.zeros(len(block))
        self._by_trees: list[Array] = []

    def add(self, routed: RoutedTree) -> None:
        self._by_trees.append(sums := np.zeros((2, 4)))
        tree = routed.values, routed.leaves, routed.bags
        add_tree_to_fit(*tree, routed.rows, routed.number + 1, self._votes, self._voters, sums)
        if self._moments:
            self._moments.add(routed)

    def result(self) -> FitSums:
        rows, votes = self._block.rows(), self._votes[HELD_OUT]
        weights = np.minimum(self._voters, 1) * (rows.weight if len(rows.weight) else 1)
        votes /= np.maximum(self._voters, 1)
        in_every_bag = np.flatnonzero(self._voters == 0)
        votes[:, in_every_bag] = self._votes[0][:, in_every_bag] / len(self._by_trees)
        by_trees, decision, classes = np.array(self._by_trees), self._decision, len(votes)
        losses, scores, predicted = by_trees[-1, HELD_OUT], None, decision.probabilities(votes.T)
        if classes == 1:
            outcomes = count_numbers(rows.target, weights, self._mean)
        else:
            labels, chosen = rows.target.astype(np.int64), decision.choose(predicted)
            outcomes = count_classes(labels, chosen, weights, classes)
        if decision.changes_predictions:
            # The kernel sums the squares over the classes, where row_losses takes their mean.
            summed = weights @ row_losses(predicted, chosen, labels, classes) * (classes, 1, 1)
            losses = np.append(losses[WEIGHT], summed)
        if classes == 2:
            event = decision.event
            scores = ScoreCounts.of(
                predicted[:, event], labels == event, weights, decision.threshold
            )
        return FitSums(
            by_trees,
            losses,
            outcomes,
            scores,
            PredictionSums.of(predicted.T),
            Targets.of(rows) if classes == 1 else None,
            self._moments.residuals(rows, self._voters) if self._moments else None,
        )


def row_memory(outputs: int) -> int:
    """Bytes that evaluation needs for each row of a block."""
    return 8 * (3 * outputs + 9 if outputs > 1 else 14)


def fit_statistics(
    target: Target, leaves: Sequence[int], training: FitSums, validation: FitSums | None
) -> pd.DataFrame:
    measures = {"Pred": (SQUARES, target.outputs)}
    if target.labels is not None:
        measures |= {"Misc": (MISTAKES, 1), "LogLoss": (LOG_LOSS, 1)}
    groups = [{"All": training.by_trees[:, 0], "Oob": training.by_trees[:, HELD_OUT]}]
    if validation is not None:
        groups.append({"Valid": validation.by_trees[:, 0]})
    columns = {"NTrees": np.arange(1, len(leaves) + 1), "NLeaves": np.cumsum(leaves)}
    for group in groups:
        for name, (lane, divisor) in measures.items():
            for rows, sums in group.items():
                weights = np.where(sums[:, WEIGHT] > 0, sums[:, WEIGHT], np.nan)
                columns[name + rows] = sums[:, lane] / (weights * divisor)
    return pd.DataFrame(columns)


def held_out_fit(target: Target, fit: FitSums) -> FitFigures | None:
    """How the whole forest does on OOB or validation rows; None if there are none."""
    sums = fit.losses
    if not sums[WEIGHT]:
        return None
    means = (sums / sums[WEIGHT]).tolist()
    figures = FitFigures(average_square_error=means[SQUARES] / target.outputs)
    if target.labels is not None:
        figures["misclassification"], figures["log_loss"] = means[MISTAKES], means[LOG_LOSS]
    figures |= describe_outcomes(fit.outcomes, target.outputs, means[SQUARES])
    return figures | event_figures(fit.scores) if fit.scores else figures


def baseline(target: Target, counts: RowCounts, squares: float) -> FitFigures:
    """The errors of predicting the training proportions or mean."""
    if target.labels is None:
        return {"average_square_error": squares / float(counts.weight)}
    shares = _shares(target, counts)
    return _class_errors(shares, shares)


def validation_baseline(target: Target, counts: RowCounts, validation: FitSums) -> FitFigures:
    """The errors of the same prediction on the validation rows, whose mix may be another."""
    if target.labels is None:
        return {"average_square_error": mean_square(validation.outcomes)}
    totals = class_totals(validation.outcomes, target.outputs)
    return _class_errors(_shares(target, counts), totals / totals.sum())


def _shares(target: Target, counts: RowCounts) -> Array:
    weights = counts.labels or {}
    return np.array([float(weights[label] / counts.weight) for label in target.labels or ()])


def _class_errors(predicted: Array, actual: Array) -> FitFigures:
    squares = actual * (1 - predicted) ** 2 + (1 - actual) * predicted**2
    return {
        "average_square_error": float(squares.mean()),
        "misclassification": float(1 - actual[predicted.argmax()]),
        "log_loss": float(-(actual * np.log(np.maximum(predicted, PROBABILITY_FLOOR))).sum()),
    }
