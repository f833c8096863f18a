"""Sums behind the loss-reduction table, for one tree and one block.

Rows fall in two *sets*: 0 holds the in-bag rows and 1 the others, whose bag count is 0.
Rows of classes may also be PASSED_OVER, and are then in neither.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.cells import weight_of
from daskforest.kernels.hashing import PASSED_OVER
from daskforest.kernels.layout import LEAF, Rows
from daskforest.kernels.numba.intrinsics import (
    choose,
    flattened,
    prefetch,
    scalar,
    stack_array,
)
from daskforest.kernels.numba.jit import i64, inline, kernel, u64
from daskforest.kernels.numba.vectors import larger, load_lanes, store, where

_AHEAD = 16
_LANES = 8  # on every processor, so that sums round alike
_LANE_NUMBERS = np.arange(_LANES, dtype=np.float64)


class Ordering(NamedTuple):
    """Scratch space for `number_losses`, in which the rows of any node lie together."""

    sizes: Array  # uint32[nodes]
    starts: Array  # uint32[nodes]
    rows: Array  # uint32[rows]: their numbers in the block
    targets: Array  # float64[rows and padding]: centred
    weights: Array  # the same; negative for a row that is not in the bag


def ordering(nodes: int, rows: int) -> Ordering:
    targets, weights = np.empty((2, rows + _LANES))
    targets[rows:] = weights[rows:] = 0
    sizes, starts = np.zeros((2, nodes), np.uint32)
    return Ordering(sizes, starts, np.empty(rows, np.uint32), targets, weights)


@kernel
def tally_leaves(
    leaves: Array,
    bags: Array,
    block: Rows,
    class_weights: Array,
    mean: float,
    pivots: Array,
    tally: Array,
) -> None:
    """Add to tally[leaf, set]: each class's weight, or the weight and the centred target.

    Adding a pivot and taking it off rounds an amount to a grid, on which its sums are exact.
    """
    of_weights, of_targets = pivots[0], pivots[1]
    flat, width = flattened(tally), tally.shape[2]
    for i in range(len(leaves)):
        later = u64(min(i + _AHEAD, len(leaves) - 1))
        prefetch(flat, u64((2 * leaves[later] + (bags[later] == 0)) * width + width // 2))
        weight = weight_of(block.weight, i) * (max(bags[i], 1) & (PASSED_OVER - 1))
        leaf, which = leaves[i], u64(bags[i] == 0)
        if len(class_weights):
            label = u64(block.target[i])
            tally[leaf, which, label] += weight * class_weights[label] + of_weights - of_weights
        else:
            tally[leaf, which, 0] += weight + of_weights - of_weights
            tally[leaf, which, 1] += weight * (block.target[i] - mean) + of_targets - of_targets


@inline
def summarise_shares(shares: Array) -> tuple[float, float, float]:
    """The sum of squares of a node's class proportions, and the largest two."""
    squares = largest = second = 0.0
    for share in shares:
        squares += share * share
        second = max(second, min(largest, share))
        largest = max(largest, share)
    return squares, largest, second


@kernel
def class_losses(tally: Array, shares: Array, losses: Array) -> None:
    """losses[node, set]: Gini and Margin, of tally[node, set] under the in-bag shares."""
    for node in range(len(tally)):
        squares, largest, second = summarise_shares(shares[node])
        for which in range(tally.shape[1]):
            total = agreement = rivals = 0.0
            for label in range(shares.shape[1]):
                count, share = tally[node, which, label], shares[node, label]
                total += count
                agreement += count * share
                rivals += count * (second if share == largest else largest)
            losses[node, which, 0] = total * (1 + squares) - 2 * agreement
            losses[node, which, 1] = rivals - agreement


@inline
def _order_rows(feature: Array, left: Array, leaves: Array, order: Ordering) -> None:
    sizes, starts = order.sizes, order.starts
    for i in range(len(leaves)):
        sizes[leaves[i]] += 1
    for node in range(len(feature) - 1, -1, -1):
        child = u64(left[u64(node)])
        below = sizes[child] + sizes[child + u64(child > 0)]
        sizes[u64(node)] = choose(feature[u64(node)] == LEAF, sizes[u64(node)], below)
    # A leaf is filled from its end, so `starts` has its end until then.
    starts[0] = len(leaves) * (feature[0] == LEAF)
    for node in range(len(feature)):
        if feature[node] != LEAF:
            child = u64(left[node])
            other = child + u64(1)
            middle = starts[node] + sizes[child]
            starts[child] = choose(feature[child] == LEAF, middle, starts[node])
            starts[other] = choose(feature[other] == LEAF, middle + sizes[other], middle)
    for i in range(len(leaves)):
        starts[leaves[i]] -= 1
        order.rows[starts[leaves[i]]] = i


@inline
def _lane_sum(vector: Any) -> float:
    lanes = stack_array(_LANES, np.float64)
    store(lanes, 0, vector)
    for k in range(4):
        lanes[k] += lanes[k + 4]
    return float((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]))


@inline
def _absolute_errors(order: Ordering, node: int, mean: float) -> tuple[float, float]:
    """Those of a node's two sets."""
    start, size = i64(order.starts[node]), i64(order.sizes[node])
    lane_numbers = load_lanes(_LANE_NUMBERS, 0, _LANES)
    in_bag = others = zero = lane_numbers - lane_numbers
    for done in range(0, size, _LANES):
        gap = load_lanes(order.targets, start + done, _LANES) - mean
        error = larger(gap, zero - gap) * load_lanes(order.weights, start + done, _LANES)
        error = where(size - done > lane_numbers, error, zero)
        in_bag = in_bag + larger(error, zero)
        others = others + larger(zero - error, zero)
    return _lane_sum(in_bag), _lane_sum(others)


@kernel
def number_losses(
    feature: Array,
    left: Array,
    means: Array,
    tally: Array,
    leaves: Array,
    bags: Array,
    block: Rows,
    mean: float,
    order: Ordering,
    losses: Array,
) -> None:
    """losses[node, set]: MSE and AAE. The first lacks Σ y², which every reduction cancels.

    `means` are centred on `mean`.
    """
    _order_rows(feature, left, leaves, order)
    for i in range(len(leaves)):
        prefetch(block.target, u64(order.rows[u64(min(i + _AHEAD, len(leaves) - 1))]))
        row = scalar(order.rows[i])
        draws = choose(bags[row] == 0, -1, bags[row])
        order.targets[i] = block.target[row] - mean
        order.weights[i] = weight_of(block.weight, row) * draws
    for node in range(len(feature)):
        node_mean = means[node]
        for which in range(2):
            weight, summed = tally[node, which, 0], tally[node, which, 1]
            losses[node, which, 0] = node_mean * (node_mean * weight - 2 * summed)
        losses[node, 0, 1], losses[node, 1, 1] = _absolute_errors(order, node, node_mean)


@kernel
def add_reductions(feature: Array, left: Array, losses: Array, reductions: Array) -> None:
    """Add each split's fall in losses[node, measure] to reductions[input, measure]."""
    for node in range(len(feature)):
        if feature[node] != LEAF:
            child = u64(left[node])
            for k in range(losses.shape[1]):
                fall = losses[node, k] - losses[child, k] - losses[child + u64(1), k]
                reductions[u64(feature[node]), k] += fall
