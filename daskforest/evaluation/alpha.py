"""The forest's held-out error at each α of a grid, in exact sums, since it decides the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.exact import exact_sum
from daskforest.evaluation.tally import EvaluationSettings
from daskforest.kernels.layout import ENTROPY
from daskforest.kernels.trees import add_pruned_votes
from daskforest.model.pruning import kept_splits, split_gains
from daskforest.model.tree import Tree


@dataclass(frozen=True)
class AlphaPath:
    weight: Fraction
    errors: list[Fraction]
    leaves: Array

    @property
    def best(self) -> int:
        """The step of least error. A tie takes the larger α."""
        return min(reversed(range(len(self.errors))), key=self.errors.__getitem__)


def try_alphas(
    blocks: Iterable[Block],
    trees: Callable[[], Iterable[Tree]],
    survey: EvaluationSettings,
    grid: Array,
    budget: int,
) -> AlphaPath:
    outputs = survey.scale.classes or 1
    step = max(256, budget // (16 * len(grid) * outputs))
    paths = (
        _try_block(block.slice(start, start + step), trees(), survey, grid)
        for block in blocks
        for start in range(0, len(block), step)
    )
    return merge_paths(
        [AlphaPath(Fraction(0), [Fraction(0)] * len(grid), np.zeros(1, int)), *paths]
    )


def _try_block(
    block: Block, trees: Iterable[Tree], survey: EvaluationSettings, grid: Array
) -> AlphaPath:
    scale, outputs = survey.scale, survey.scale.classes or 1
    votes, voters = np.zeros((len(block), len(grid), outputs)), np.zeros(len(block))
    leaves = np.zeros(len(grid), np.int64)
    for index, tree in enumerate(trees):
        gains = split_gains(tree, scale, survey.rules.criterion == ENTROPY)
        lifetime = np.zeros(len(gains), np.uint8)
        for step, alpha in enumerate(grid):
            kept = kept_splits(tree, gains, alpha)
            lifetime += kept
            leaves[step] += np.count_nonzero(kept) + 1
        parent = np.append(0, tree.splits.repeat(2)).astype(np.uint32)
        rows = np.flatnonzero(survey.bags(index, block) == 0)
        reached = tree.route(block.bins.take(rows, axis=0))
        add_pruned_votes(tree.values(scale), parent, lifetime, rows, reached, votes)
        voters[rows] += 1
    weights = np.minimum(voters, 1) * (block.weight if len(block.weight) else 1)
    if scale.classes:
        # Without them the least error would come from pure leaves, which undo the weights.
        weights *= survey.rules.fixed.class_weights[block.target.astype(np.int64)]
    errors = []
    for step in range(len(grid)):
        squares = np.zeros(len(block))
        for output in range(outputs):
            truth = block.target == output if scale.classes else block.target
            squares += (votes[:, step, output] / np.maximum(voters, 1) - truth) ** 2
        errors.append(exact_sum(squares * weights) / outputs)
    return AlphaPath(exact_sum(weights), errors, leaves)


def merge_paths(parts: Sequence[AlphaPath]) -> AlphaPath:
    errors = [sum(step, Fraction(0)) for step in zip(*(part.errors for part in parts), strict=True)]
    leaves = max((part.leaves for part in parts), key=np.sum)
    return AlphaPath(sum((part.weight for part in parts), Fraction(0)), errors, leaves)
