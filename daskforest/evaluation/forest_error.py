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
from daskforest.binning.exact import exact_sums
from daskforest.evaluation.statistic import EvaluationSettings, RoutedTree
from daskforest.kernels.binning import add_hashes
from daskforest.kernels.trees import add_pruned_votes
from daskforest.model.tree import Tree

# For a standard error, the rows of all classes are summed in about this many buckets, by group.
_CELLS = 2048
_FEWEST_BUCKETS = 16
_SUM_BYTES = 300
# What is summed by class and bucket. The errors at each depth follow.
_WEIGHT, _JUDGED, _ERRORS = range(3)

_Sums = list[list[Fraction]]


@dataclass(frozen=True)
class Estimate:
    depth: int
    error: Fraction
    standard_error: float
    leaves: int  # of the trees that were judged

    def as_json(self) -> list[Any]:
        return [self.depth, self.error.as_integer_ratio(), self.standard_error, self.leaves]

    @classmethod
    def from_json(cls, values: Sequence[Any]) -> "Estimate":
        depth, ratio, standard_error, leaves = values
        return cls(depth, Fraction(*ratio), standard_error, leaves)


@dataclass(frozen=True)
class _Partial:
    sums: _Sums
    leaves: list[int]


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
        return 8 * (len(self.depths) * (len(self.outputs) + 1) + 16)

    def nbytes(self, leaves: Sequence[int]) -> int:
        return _SUM_BYTES * self.buckets * self.settings.outputs * (_ERRORS + len(self.depths))

    def chunk(self, block: Block) -> "_Votes":
        return _Votes(block, self)

    def merge(self, parts: Sequence[_Partial]) -> _Partial:
        lanes = zip(*(part.sums for part in parts), strict=True)
        sums = [[sum(rest, one) for one, *rest in zip(*lane, strict=True)] for lane in lanes]
        return _Partial(sums, parts[0].leaves)

    def finish(self, total: _Partial) -> list[Estimate]:
        if not any(total.sums[_JUDGED]):
            return []
        return [
            Estimate(depth, *self._mean(total.sums, errors), leaves)
            for depth, errors, leaves in zip(
                self.depths, total.sums[_ERRORS:], total.leaves, strict=True
            )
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
        lanes = [weights, judged]
        cells, count = self._cells(), statistic.buckets * statistic.settings.outputs
        sums = [exact_sums(lane, cells, count) for lane in lanes]
        for votes in self._votes.swapaxes(0, 1):
            sums.append(exact_sums(self._errors(votes) * judged, cells, count))
        return _Partial(sums, self._leaves)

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
