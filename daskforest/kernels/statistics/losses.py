"""Sums behind the loss-reduction table, for one tree and one block.

Rows fall in two *sets*: 0 holds the in-bag rows and 1 the others, whose bag count is 0.
Rows of classes may also be PASSED_OVER, and are then in neither.
"""

from typing import NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.cells import weight_of
from daskforest.kernels.hashing import PASSED_OVER
from daskforest.kernels.layout import LEAF, Rows
from daskforest.kernels.numba.intrinsics import flattened, prefetch, stack_array, tail
from daskforest.kernels.numba.jit import inline, kernel, u64

_AHEAD = 16


class Ordering(NamedTuple):
    """Scratch space for `number_losses`."""

    ranges: Array  # int32[nodes, set, 2]: where a node's rows start, and how many there are
    places: Array  # uint32[rows]
    ordered: Array  # float64[rows and padding, 2]: centred target and weight


def ordering(nodes: int, rows: int) -> Ordering:
    ordered = np.empty((rows + 8, 2))
    ordered[rows:] = 0
    ranges = np.zeros((nodes, 2, 2), np.int32)
    return Ordering(ranges, np.empty(rows, np.uint32), ordered)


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
def _absolute_error(pairs: Array, count: int, mean: float) -> float:
    """Of `count` pairs of value and weight. Eight separate sums can be vectors."""
    sums = stack_array(8, np.float64)
    for k in range(8):
        sums[k] = 0.0
    for first in range(0, count & -8, 8):
        some = tail(pairs, u64(2 * first))
        for k in range(8):
            sums[k] += some[2 * k + 1] * abs(some[2 * k] - mean)
    some = tail(pairs, u64(2 * (count & -8)))
    for k in range(8):
        sums[k] += some[2 * k + 1] * abs(some[2 * k] - mean) * (k < count & 7)
    for k in range(4):
        sums[k] += sums[k + 4]
    return float((sums[0] + sums[2]) + (sums[1] + sums[3]))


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
    scratch: Ordering,
    losses: Array,
) -> None:
    """losses[node, set]: MSE and AAE. The first lacks Σ y², which every reduction cancels.

    `means` are centred on `mean`. Rows are put in the order of the leaves, so that those of any
    node lie together.
    """
    ranges, places, ordered = scratch
    for i in range(len(leaves)):
        ranges[leaves[i], u64(bags[i] == 0), 1] += 1
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] != LEAF:
            for which in range(2):
                child = left[node]
                ranges[node, which, 1] = ranges[child, which, 1] + ranges[child + 1, which, 1]
    ranges[0, 1, 0] = ranges[0, 0, 1]
    for node in range(len(feature)):
        for which in range(2):
            start = ranges[node, which, 0]
            if feature[node] == LEAF:
                ranges[node, which, 1] = 0  # Counted again as its rows are placed.
            else:
                ranges[left[node], which, 0] = start
                ranges[left[node] + 1, which, 0] = start + ranges[left[node], which, 1]
    for i in range(len(leaves)):
        leaf, oob = leaves[i], u64(bags[i] == 0)
        places[i] = ranges[leaf, oob, 0] + ranges[leaf, oob, 1]
        ranges[leaf, oob, 1] += 1
    flat = flattened(ordered)
    for i in range(len(leaves)):
        prefetch(flat, u64(2 * places[u64(min(i + _AHEAD, len(leaves) - 1))]))
        ordered[places[i], 0] = block.target[i] - mean
        ordered[places[i], 1] = weight_of(block.weight, i) * max(bags[i], 1)
    for node in range(len(feature)):
        for which in range(2):
            rows = tail(flat, u64(2 * ranges[node, which, 0]))
            m, weight, summed = means[node], tally[node, which, 0], tally[node, which, 1]
            losses[node, which, 0] = m * (m * weight - 2 * summed)
            losses[node, which, 1] = _absolute_error(rows, ranges[node, which, 1], m)


@kernel
def add_reductions(feature: Array, left: Array, losses: Array, reductions: Array) -> None:
    """Add each split's fall in losses[node, measure] to reductions[input, measure]."""
    for node in range(len(feature)):
        if feature[node] != LEAF:
            child = u64(left[node])
            for k in range(losses.shape[1]):
                fall = losses[node, k] - losses[child, k] - losses[child + u64(1), k]
                reductions[u64(feature[node]), k] += fall
