"""Unbiased for choosing inputs, when not even its last bits may depend on the partitions."""

import math
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.evaluation.importance.tables import InputSums
from daskforest.evaluation.importance.unbiased import LeafTallies, Unbiased
from daskforest.evaluation.statistic import RoutedTree

_BITS = 51  # Floats add whole numbers exactly, while their total has no more.


@dataclass(frozen=True, eq=False)
class ExactUnbiased(Unbiased):
    """Each row adds whole multiples of a power of two to its leaf."""

    weight: float  # of the table
    deviation: float  # Σ weight × |target − mean|

    def chunk(self, block: Block) -> "_RoundedTallies":
        return _RoundedTallies([], self._amounts(block))

    def _amounts(self, block: Block) -> list[Array]:
        """Each row's weight, and for a numeric target its weighted, centred value."""
        settings, rows = self.settings, block.rows()
        weights = rows.weight if len(rows.weight) else np.ones(len(block))
        if settings.scale.classes:
            most = self.weight * settings.class_weights.max()
            return [_rounded(weights * settings.class_weights[block.target], most)]
        centred = weights * (rows.target - settings.mean)
        return [_rounded(weights, self.weight), _rounded(centred, self.deviation)]


def _rounded(values: Array, total: float) -> Array:
    shift = _BITS - math.frexp(total)[1]
    rounded: Array = np.ldexp(np.rint(np.ldexp(values, shift)), -shift)
    return rounded


@dataclass(frozen=True)
class _RoundedTallies:
    trees: list[LeafTallies]
    amounts: list[Array]

    def add(self, routed: RoutedTree) -> None:
        tree, scale = routed.tree, routed.settings.scale
        rows, cells = routed.held_out
        if scale.classes:
            cells = cells.astype(np.int64) * scale.lanes + routed.rows.target[rows].astype(np.int64)
        size = len(tree.feature) * (scale.classes or 1)
        sums = np.stack([np.bincount(cells, own[rows], size) for own in self.amounts], axis=1)
        tallies = sums.reshape(-1, scale.lanes)[tree.leaves].astype(np.float64)
        self.trees.append(LeafTallies(routed.number, tree.encoded, tallies))

    def result(self) -> list[LeafTallies]:
        return self.trees


def add_trees(total: Array, found: InputSums) -> None:
    """Add each tree's Unbiased to total[input], in forest order."""
    trees, inputs = np.divmod(found.uses, len(total))
    sizes = found.sizes[trees - found.trees[0], 0]
    np.add.at(total, inputs, found.sums[:, 0] / np.where(sizes > 0, sizes, np.inf))
