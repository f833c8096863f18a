"""Cost-complexity pruning: the smallest subtree that minimises loss + α × leaves."""

import math
from collections.abc import Iterable

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import LEAF
from daskforest.kernels.trees import mark_worth
from daskforest.model.tree import SumScale, Tree

_GRID_POINTS = 64


def split_gains(tree: Tree, scale: SumScale, entropy: bool) -> Array:
    """Each node's fall in Gini, entropy or squared error, over the root's weight; 0 for leaves."""
    weights = tree.sums[:, 0] / tree.sums[0, 0]
    values = scale.values(tree.sums, scale.centre)
    left = tree.left[tree.splits]
    gains = np.zeros(len(weights))
    if entropy:
        losses = -weights * (values * np.log2(np.where(values > 0, values, 1))).sum(axis=1)
        gains[tree.splits] = losses[tree.splits] - losses[left] - losses[left + 1]
    else:
        distances = ((values[left] - values[left + 1]) ** 2).sum(axis=1)
        gains[tree.splits] = weights[left] * weights[left + 1] / weights[tree.splits] * distances
    return gains


def kept_splits(tree: Tree, gains: Array, alpha: float) -> Array:
    """Which nodes are still splits after pruning. An α of 0 prunes nothing."""
    if alpha == 0:
        splits: Array = tree.feature != LEAF
        return splits
    worth = np.empty(len(gains))
    mark_worth(tree.feature, tree.left, gains, alpha, worth)
    return worth > 0


def prune(tree: Tree, scale: SumScale, entropy: bool, alpha: float) -> Tree:
    if alpha == 0:
        return tree
    kept = kept_splits(tree, split_gains(tree, scale, entropy), alpha)
    return Tree.from_nodes(tree.nodes._replace(feature=np.where(kept, tree.feature, LEAF)))


def gain_range(tree: Tree, scale: SumScale, entropy: bool) -> tuple[float, float] | None:
    """Without the weakest tenth, which can be almost as small as any number."""
    gains = split_gains(tree, scale, entropy)
    gains = np.sort(gains[gains > 0])
    return (float(gains[len(gains) // 10]), float(gains[-1])) if len(gains) else None


def alpha_grid(ranges: Iterable[tuple[float, float] | None]) -> Array:
    """0, then rising powers of √2 up to an α that leaves only roots."""
    gains = [gain for pair in ranges if pair for gain in pair]
    if not gains:
        return np.zeros(1)
    low, high = math.frexp(min(gains))[1] - 1, math.frexp(max(gains))[1]
    # Square roots and powers of two are exact, so every machine gets the same grid.
    grid = [math.ldexp(step, power) for power in range(low, high + 1) for step in (1, math.sqrt(2))]
    stride = math.ceil(len(grid) / _GRID_POINTS)
    return np.array([0.0, *reversed(grid[-2::-stride])])
