"""Unbiased: a split's in-bag contrast times the contrast of its out-of-bag rows.

Both are centred within the node, so noise earns 0 on average, also with rare events. That is no sum
over blocks, but what it needs of each child is: see kernels/contrasts.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.evaluation.importance import InputSums, by_use, joined_uses
from daskforest.evaluation.statistic import HELD_OUT, EvaluationSettings, RoutedTree
from daskforest.kernels.contrasts import tally_children

# Columns of the first formula, which was half of MarginOOB, cannot be compared with these.
FORMULA = 2


@dataclass(frozen=True)
class ChildTallies:
    """Of one tree's out-of-bag rows."""

    number: int
    inputs: Array  # uint16[splits]
    size: float  # their weight
    tallies: Array  # [splits, child, weight or projection]

    def balances(self) -> tuple[Array, Array]:
        """[splits, child]: a row's factor there, by the children's weights; [splits]: their sum."""
        weights = self.tallies[:, :, 0]
        both = weights[:, 0] + weights[:, 1]
        both[(weights[:, 0] == 0) | (weights[:, 1] == 0)] = np.inf
        return weights[:, ::-1] * [1, -1] / both[:, None], both


@dataclass(frozen=True)
class UnbiasedSums:
    sums: InputSums
    trees: list[ChildTallies]  # if they were to be kept


@dataclass(frozen=True, eq=False)
class Unbiased:
    settings: EvaluationSettings
    keep_tallies: bool  # for the significance

    def nbytes(self, leaves: Sequence[int]) -> int:
        return 34 * sum(leaves)

    def chunk(self, block: Block) -> "_Tallies":
        return _Tallies([])

    def merge(self, parts: Sequence[list[ChildTallies]]) -> list[ChildTallies]:
        merged = []
        for first, *others in zip(*parts, strict=True):
            tallies = sum((other.tallies for other in others), first.tallies)
            size = first.size + sum(other.size for other in others)
            merged.append(replace(first, size=size, tallies=tallies))
        return merged

    def finish(self, total: list[ChildTallies]) -> UnbiasedSums:
        found = []
        for tree in total:
            earned = np.einsum("sc,sc->s", tree.balances()[0], tree.tallies[:, :, 1])
            sums = np.bincount(tree.inputs, earned, self.settings.inputs)
            found.append(by_use(tree.number, tree.inputs, sums[:, None], np.array([tree.size])))
        return UnbiasedSums(joined_uses(["Unbiased"], found), total if self.keep_tallies else [])


@dataclass(frozen=True)
class _Tallies:
    trees: list[ChildTallies]

    def add(self, routed: RoutedTree) -> None:
        inputs = routed.tree.feature.take(routed.tree.splits).astype(np.uint16)
        tallies = np.empty((len(inputs), 2, 2))
        tally_children(routed.centred_values, routed.sums, tallies)
        self.trees.append(ChildTallies(routed.number, inputs, routed.sizes[HELD_OUT], tallies))

    def result(self) -> list[ChildTallies]:
        return self.trees
