"""Trees of any shape, and the plainest way down them."""

import numpy as np

from daskforest.kernels.layout import LEAF, MISSING, MISSING_LEFT, NUMERIC_RULES, SUBSET_BYTES
from daskforest.model.tree import SumScale, Tree

TWO_CLASSES = SumScale(2, 1.0)


def random_tree(random, inputs, depth, subsets=False, scale=TWO_CLASSES, largest=100):
    """With leaves from the third level down, whose sums are below `largest`."""
    levels, size = [], 1
    for level in range(depth):
        leaf = (random.random(size) < 0.1) & (level > 1)
        levels.append(np.where(leaf, LEAF, random.integers(inputs, size=size)))
        size = 2 * int((~leaf).sum())
    feature = np.concatenate([*levels, np.full(size, LEAF)]).astype(np.int32)
    nodes, split = len(feature), feature != LEAF
    rule = random.integers(MISSING, size=nodes) + MISSING_LEFT * random.integers(2, size=nodes)
    by_subset = np.flatnonzero(split & subsets & (random.random(nodes) < 0.3))
    rule[by_subset] = NUMERIC_RULES + np.arange(len(by_subset))
    masks = random.integers(256, size=(len(by_subset), SUBSET_BYTES), dtype=np.uint8)
    sums = random.integers(1, largest // scale.lanes, size=(nodes // 2 + 1, scale.lanes))
    if scale.classes:
        sums[:, 0] = sums.sum(axis=1)
    else:
        sums[::2, 1] *= -1
    return Tree(feature, (rule * split).astype(np.int32), masks, sums)


def random_bins(random, rows, inputs):
    bins = random.integers(256, size=(rows, -(-inputs // 8) * 8), dtype=np.uint8)
    bins[random.random(bins.shape) < 0.1] = MISSING
    return bins


def walked(tree, bins):
    """The leaf node of each row."""
    left = 2 * np.cumsum(tree.feature != LEAF) - 1
    subsets = np.unpackbits(tree.subsets, axis=1, bitorder="little")
    at = np.zeros(len(bins), int)
    while len(rows := np.flatnonzero(tree.feature[at] != LEAF)):
        rule, value = tree.rule[at[rows]], bins[rows, tree.feature[at[rows]]]
        right = np.where(value == MISSING, rule < MISSING_LEFT, value > rule % MISSING_LEFT)
        listed = rule >= NUMERIC_RULES
        right[listed] = subsets[rule[listed] - NUMERIC_RULES, value[listed]]
        at[rows] = left[at[rows]] + right
    return at
