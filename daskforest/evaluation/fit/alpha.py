"""The forest's held-out error at each α of a grid, in exact sums, since it decides the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.evaluation.statistic import EvaluationSettings, RoutedTree
from daskforest.exact import exact_sum
from daskforest.kernels.trees import add_pruned_votes
from daskforest.model.pruning import kept_splits, split_gains


@dataclass(frozen=True)
class AlphaPath:
    weight: Fraction
    errors: list[Fraction]
    leaves: Array

    @property
    def best(self) -> int:
        """The step of least error. A tie takes the larger α."""
        return min(reversed(range(len(self.errors))), key=self.errors.__getitem__)


@dataclass(frozen=True, eq=False)
class PrunedError:
    """A statistic of all the trees."""

    settings: EvaluationSettings
    grid: Array
    entropy: bool

    @property
    def row_bytes(self) -> int:
        return 16 * len(self.grid) * self.settings.outputs

    def nbytes(self, leaves: Sequence[int]) -> int:
        return 1024 * len(self.grid)

    def chunk(self, block: Block) -> "_PrunedVotes":
        return _PrunedVotes(block, self)

    def merge(self, parts: Sequence[AlphaPath]) -> AlphaPath:
        errors = [sum(step, Fraction(0)) for step in zip(*(p.errors for p in parts), strict=True)]
        return AlphaPath(sum((part.weight for part in parts), Fraction(0)), errors, parts[0].leaves)

    def finish(self, total: AlphaPath) -> AlphaPath:
        return total


class _PrunedVotes:
    def __init__(self, block: Block, statistic: PrunedError) -> None:
        self._block, self._statistic = block, statistic
        self._votes = np.zeros((len(block), len(statistic.grid), statistic.settings.outputs))
        self._voters, self._leaves = np.zeros(len(block)), np.zeros(len(statistic.grid), np.int64)

    def add(self, routed: RoutedTree) -> None:
        tree = routed.tree
        gains = split_gains(tree, routed.settings.scale, self._statistic.entropy)
        lifetime = np.zeros(len(gains), np.uint8)
        for step, alpha in enumerate(self._statistic.grid):
            kept = kept_splits(tree, gains, alpha)
            lifetime += kept
            self._leaves[step] += np.count_nonzero(kept) + 1
        parent = np.append(0, tree.splits.repeat(2)).astype(np.uint32)
        rows, leaves = routed.held_out
        add_pruned_votes(routed.values, parent, lifetime, rows, leaves, self._votes)
        self._voters[rows] += 1

    def result(self) -> AlphaPath:
        block, settings = self._block, self._statistic.settings
        weights = np.minimum(self._voters, 1) * (block.weight if len(block.weight) else 1)
        if settings.scale.classes:
            # Without them the least error would come from pure leaves, which undo the weights.
            weights *= settings.class_weights[block.target.astype(np.int64)]
        errors = []
        for votes in self._votes.swapaxes(0, 1):
            squares = np.zeros(len(block))
            for output in range(settings.outputs):
                truth = block.target == output if settings.scale.classes else block.target
                squares += (votes[:, output] / np.maximum(self._voters, 1) - truth) ** 2
            errors.append(exact_sum(squares * weights) / settings.outputs)
        return AlphaPath(exact_sum(weights), errors, self._leaves)
