"""Permutation and random branch assignment of several columns of bins at once, as of a date.

The kernel of permutation.py disturbs one column at a time. That would leave a date's weekday behind
when its value is taken away, so here the rows are routed again for each group of columns.
"""

import numpy as np

from daskforest.arrays import Array
from daskforest.evaluation.statistic import RoutedTree
from daskforest.kernels.binning import add_hashes
from daskforest.kernels.layout import LEAF, SUBSET_BYTES
from daskforest.kernels.routing.tiles import all_masks
from daskforest.kernels.statistics.permutation import DRAW_BITS, Losses, branch_spans


def row_draws(routed: RoutedTree, seed: int) -> Array:
    """For each held-out row, a whole number of DRAW_BITS bits. It follows the row's number."""
    rows, _ = routed.held_out
    hashes = np.zeros(len(rows), np.int64)
    salt = (seed * 1_000_003 + routed.number) % 2**63
    add_hashes((routed.rows.first + rows).astype(np.float64), salt, hashes)
    return hashes & (1 << DRAW_BITS) - 1


def permuted_leaves(routed: RoutedTree, columns: Array, donors: Array, draws: Array) -> Array:
    """The leaf of each held-out row when it takes these columns from one row of `donors`."""
    rows, _ = routed.held_out
    bins = routed.rows.bins.take(rows, axis=0)
    bins[:, columns] = donors.take(draws * len(donors) >> DRAW_BITS, axis=0)
    return routed.tree.route(bins)


def branched_leaves(routed: RoutedTree, group: int, draws: Array) -> Array:
    """The leaf of each held-out row when it takes a random branch at every split on the group."""
    tree = routed.tree
    rows, _ = routed.held_out
    spans = np.zeros((len(tree.feature), 3), np.uint32)
    branch_spans(routed.inputs, tree.left, tree.sums, np.empty_like(tree.left), spans)
    masks = all_masks(tree.subsets)
    nodes = np.zeros(len(rows), np.int64)
    walking = np.flatnonzero(tree.feature[nodes] != LEAF)
    while len(walking):
        at = nodes[walking]
        bins = routed.rows.bins[rows[walking], tree.feature[at]]
        by_rule = masks[tree.rule[at] * SUBSET_BYTES + (bins >> 3)] >> (bins & 7) & 1
        by_draw = draws[walking] >= spans[at, 2]
        at = tree.left[at] + np.where(routed.inputs[at] == group, by_draw, by_rule)
        nodes[walking] = at
        walking = walking[tree.feature[at] != LEAF]
    return nodes


def summed_rises(routed: RoutedTree, losses: Losses, leaves: Array) -> Array:
    """[measure]: the held-out rows' loss in these leaves, less that in their own."""
    rows, own_leaves = routed.held_out
    block = routed.rows
    target = block.target[rows]
    weights = block.weight[rows] if len(block.weight) else np.ones(len(rows))
    if len(losses.class_weights):
        labels = target.astype(np.int64)
        weights = weights * losses.class_weights[labels]
        rises = losses.table[leaves, labels] - losses.table[own_leaves, labels]
    else:
        error = np.abs(target - losses.table[leaves, 0, 0])
        own_error = np.abs(target - losses.table[own_leaves, 0, 0])
        rises = np.column_stack([error**2 - own_error**2, error - own_error])
    summed: Array = weights @ rises
    return summed
