"""The held-out error of a whole forest, from a few of its trees. It chooses models, so it is exact.

A row that k trees vote on carries their variance / k in its error, which punishes few trees and
large bags alike. That is taken off, and the variance / the whole forest's trees is put back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.evaluation.statistic import EvaluationSettings, RoutedTree
from daskforest.exact import exact_sums
from daskforest.kernels.binning import add_hashes
from daskforest.kernels.trees import add_pruned_votes
from daskforest.model.tree import Tree
from daskforest.search.ranking_error import (
    CELLS,
    misordered_share,
    sharpened_errors,
    weights_by_vote,
)

# For a standard error, the rows of all classes are summed in about this many buckets, by group.
_CELLS = 2048
_FEWEST_BUCKETS = 16
_SUM_BYTES = 300
# What is summed by class and bucket. The errors at each depth follow, then any sharpened ones.
_WEIGHT, _JUDGED, _ERRORS = range(3)

_Sums = list[list[Fraction]]


@dataclass(frozen=True)
class Estimate:
    depth: int
    error: Fraction
    standard_error: float
    leaves: int  # of the trees that were judged
    ranking_error: Fraction | None = None  # of those trees too, with no allowance

    @property
    def loss(self) -> Fraction:
        """A product, so that a percent of one error is worth a percent of the other."""
        return self.error * (1 if self.ranking_error is None else self.ranking_error)

    def as_json(self) -> list[Any]:
        ranking = None if self.ranking_error is None else self.ranking_error.as_integer_ratio()
        error = self.error.as_integer_ratio()
        return [self.depth, error, self.standard_error, self.leaves, ranking]

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> "Estimate":
        depth, error, standard_error, leaves, ranking = values
        return cls(depth, Fraction(*error), standard_error, leaves, ranking and Fraction(*ranking))


@dataclass(frozen=True)
class _Partial:
    sums: _Sums
    leaves: list[int]
    by_vote: list[Array]  # for each depth, if two classes are ranked


@dataclass(frozen=True, eq=False)
class ForestError:
    """A statistic of all the trees. A tree cut at a depth is the one that this depth would grow.

    Each class's rows are averaged by themselves, so that it does not matter how many of a rare
    class happen to be out of bag. There is no estimate if no row has two votes.
    """

    settings: EvaluationSettings
    trees: int  # of the whole forest
    depths: Sequence[int]  # falling
    with_standard_error: bool = False
    ranked_weight: float = 0  # of the whole table, if its classes get a ranking error too

    @property
    def buckets(self) -> int:
        many = max(_FEWEST_BUCKETS, _CELLS // self.settings.outputs)
        return many if self.with_standard_error else 1

    @property
    def outputs(self) -> range:
        """The errors of two classes are the same, so one stands for both."""
        return range(self.settings.outputs == 2, self.settings.outputs)

    @property
    def row_bytes(self) -> int:
        return 8 * (len(self.depths) * (len(self.outputs) + 1) + 20)

    def nbytes(self, leaves: Sequence[int]) -> int:
        lane = _SUM_BYTES * self.buckets * self.settings.outputs
        ranking = max(lane, 16 * CELLS) if self.ranked_weight else 0
        return _ERRORS * lane + len(self.depths) * (lane + ranking)

    def chunk(self, block: Block) -> "_Votes":
        return _Votes(block, self)

    def merge(self, parts: Sequence[_Partial]) -> _Partial:
        lanes = zip(*(part.sums for part in parts), strict=True)
        sums = [[sum(rest, one) for one, *rest in zip(*lane, strict=True)] for lane in lanes]
        by_vote = list(np.sum([part.by_vote for part in parts], axis=0))
        return _Partial(sums, parts[0].leaves, by_vote)

    def finish(self, total: _Partial) -> list[Estimate]:
        if not any(total.sums[_JUDGED]):
            return []
        count = len(self.depths)
        means = [self._mean(total.sums, errors) for errors in total.sums[_ERRORS:]]
        sharpened = [error for error, _ in means[count:]]
        ranking = [*sharpened, *map(misordered_share, total.by_vote)] or [None] * count
        return [
            Estimate(depth, *means[place], total.leaves[place], ranking[place])
            for place, depth in enumerate(self.depths)
        ]

    def _mean(self, sums: _Sums, errors: list[Fraction]) -> tuple[Fraction, float]:
        total = weight = Fraction(0)
        residuals = [0.0] * self.buckets
        # Classes weigh what they do in the trees, or the least error would come from undoing that.
        for label, class_weight in enumerate(self.settings.class_weights.tolist() or [1]):
            own = slice(label * self.buckets, (label + 1) * self.buckets)
            if not (judged := sum(sums[_JUDGED][own])):
                continue
            size = Fraction(class_weight) * sum(sums[_WEIGHT][own])
            # Rounded, or the denominators of many classes would multiply.
            mean = Fraction(float(sum(errors[own]) / judged))
            total, weight = total + size * mean, weight + size
            for bucket, (error, rows) in enumerate(
                zip(errors[own], sums[_JUDGED][own], strict=True)
            ):
                residuals[bucket] += float((error - mean * rows) / judged * size)
        return total / weight, math.hypot(*residuals) / weight


class _Votes:
    def __init__(self, block: Block, statistic: ForestError) -> None:
        self._block, self._statistic = block, statistic
        # The last column sums the squares of the others.
        self._votes = np.zeros((len(block), len(statistic.depths), len(statistic.outputs) + 1))
        self._voters, self._leaves = np.zeros(len(block)), [0] * len(statistic.depths)

    def add(self, routed: RoutedTree) -> None:
        tree, outputs = routed.tree, self._statistic.outputs
        values = np.zeros((len(tree.feature), len(outputs) + 1))
        values[:, :-1] = routed.centred_values[:, outputs.start :]
        for column in values.T[:-1]:
            values[:, -1] += column**2
        above, lifetime, leaves = _cut(tree, self._statistic.depths)
        rows, reached = routed.held_out
        add_pruned_votes(values, above, lifetime, rows, reached, self._votes)
        self._voters[rows] += 1
        self._leaves = [sum(pair) for pair in zip(self._leaves, leaves, strict=True)]

    def result(self) -> _Partial:
        block, statistic = self._block, self._statistic
        weights = block.weight if len(block.weight) else np.ones(len(block))
        judged = weights * (self._voters > 1)
        cells, count = self._cells(), statistic.buckets * statistic.settings.outputs
        sums = [exact_sums(lane, cells, count) for lane in (weights, judged)]
        by_depth, by_vote = self._votes.swapaxes(0, 1), []
        sums += [exact_sums(self._errors(votes) * judged, cells, count) for votes in by_depth]
        if statistic.settings.scale.classes and (total := statistic.ranked_weight):
            labels, voters = block.target.astype(np.int64), np.maximum(self._voters, 1)
            for votes in by_depth:
                if len(statistic.outputs) == 1:
                    by_vote.append(weights_by_vote(votes[:, 0] / voters, labels, judged, total))
                else:
                    errors = sharpened_errors(votes[:, :-1], labels)
                    sums.append(exact_sums(errors * judged, cells, count))
        return _Partial(sums, self._leaves, by_vote)

    def _errors(self, votes: Array) -> Array:
        statistic, settings = self._statistic, self._statistic.settings
        target, voters = self._block.rows().target, np.maximum(self._voters, 2)
        squares, spread = np.zeros(len(target)), votes[:, -1].copy()
        for column, output in enumerate(statistic.outputs):
            mean = votes[:, column] / voters
            truth = target == output if settings.scale.classes else target - settings.mean
            squares += (mean - truth) ** 2
            spread -= mean * votes[:, column]
        allowance = spread / (voters - 1) * (1 / statistic.trees - 1 / voters)
        errors: Array = (squares + allowance) / len(statistic.outputs)
        return errors

    def _cells(self) -> Array:
        block, buckets = self._block, self._statistic.buckets
        hashes = np.zeros(len(block), np.int64)
        if buckets > 1:
            keys = block.keys if len(block.keys) else block.first + np.arange(len(block))
            add_hashes(keys.astype(np.float64), 0, hashes)
        labels = block.target.astype(np.int64) if self._statistic.settings.scale.classes else 0
        return labels * buckets + hashes % buckets


def _cut(tree: Tree, depths: Sequence[int]) -> tuple[Array, Array, list[int]]:
    """For each node, its nearest ancestor at one of the depths, and under how many it is a split.

    Also the leaves of the tree at each depth.
    """
    nodes = len(tree.feature)
    above, lifetime = np.zeros(nodes, np.uint32), np.zeros(nodes, np.uint8)
    leaves, first, stop, depth = [len(tree.splits) + 1] * len(depths), 0, 1, 0
    while first < stop:
        low, high = tree.splits.searchsorted([first, stop]).tolist()
        lifetime[first:stop] = sum(depth < limit for limit in depths)
        parents = tree.splits[low:high]
        if depth in depths:
            leaves[depths.index(depth)] = low + 1
        # In level order, split k has its children at 2k + 1.
        first, stop = 2 * low + 1, 2 * high + 1
        above[first:stop] = (parents if depth in depths else above[parents]).repeat(2)
        depth += 1
    return above, lifetime, leaves
