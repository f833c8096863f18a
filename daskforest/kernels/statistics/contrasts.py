"""Sums behind Unbiased and its significance. Trees are in level order.

A split's *contrast* is its left child's in-bag prediction less its right child's. A row *projects*
on it: to the contrast of the row's class, or to the contrast times its centred target.
"""

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.cells import weight_of
from daskforest.kernels.hashing import BUCKET, draw_row, stream_key
from daskforest.kernels.layout import LEAF, Rows
from daskforest.kernels.numba.intrinsics import flattened, prefetch, scalar, stack_array
from daskforest.kernels.numba.jit import i64, kernel, u64

BUCKET_BITS = 10
_TILE = 128


@kernel
def tally_children(
    feature: Array, values: Array, sums: Array, tallies: Array, earned: Array
) -> None:
    """tallies[split, child]: the weight of its held-out rows, and the sum of their projections.

    sums[node] are the held-out ones of losses.tally_leaves. Each split adds to earned[its input].
    """
    classes, split = values.shape[1] > 1, 0
    for node in range(len(feature)):
        if feature[node] == LEAF:
            continue
        left, own = 2 * split + 1, tallies[split]
        split += 1
        for child in range(2):
            weight, projected = 0.0 if classes else sums[left + child, 0], 0.0
            for output in range(values.shape[1]):
                amount = scalar(sums[left + child, output if classes else 1])
                weight += amount if classes else 0.0
                projected += amount * (values[left, output] - values[left + 1, output])
            own[child, 0], own[child, 1] = weight, projected
        if own[0, 0] and own[1, 0]:
            balance = own[1, 0] * own[0, 1] - own[0, 0] * own[1, 1]
            earned[u64(feature[node])] += balance / (own[0, 0] + own[1, 0])


@kernel
def fill_factors(
    feature: Array, values: Array, tallies: Array, columns: Array, above: Array, factors: Array
) -> None:
    """What add_scores takes, from the tallies of tally_children. columns[input] is its column."""
    classes, split = values.shape[1] > 1, 0
    size = tallies[0, 0, 0] + tallies[0, 1, 0]
    for node in range(len(feature)):
        if feature[node] == LEAF:
            continue
        left, own = 2 * split + 1, tallies[split]
        split += 1
        both = own[0, 0] + own[1, 0] if own[0, 0] and own[1, 0] else np.inf
        parent = (own[0, 1] + own[1, 1]) / both
        for child in range(2):
            above[left + child, 0], above[left + child, 1] = node, columns[u64(feature[node])]
            balance = (-own[0, 0] if child else own[1, 0]) / both / size
            for output in range(values.shape[1]):
                contrast = values[left, output] - values[left + 1, output]
                if classes:
                    factors[left + child, output] = (contrast - parent) * balance
                else:
                    factors[left + child, 0] = -parent * balance
                    factors[left + child, 1] = contrast * balance


@kernel
def add_scores(
    above: Array,
    factors: Array,
    block: Rows,
    rows: Array,
    leaves: Array,
    class_weights: Array,
    mean: float,
    buckets: Array,
) -> None:
    """Add each row's score at every split on its path to buckets[the row's bucket, column].

    above[node] is its parent and the column of the parent's input. A row of weight 1 that enters
    the node scores factors[node, class], or factors[node, 0] + factors[node, 1] × (target − mean).
    """
    key = stream_key(0, BUCKET, 0)
    flat, width = flattened(buckets), buckets.shape[1]
    nodes, starts = stack_array(_TILE, np.uint64), stack_array(_TILE, np.uint64)
    lanes, moving = stack_array(_TILE, np.uint64), stack_array(_TILE, np.uint64)
    weights, amounts = stack_array(_TILE, np.float64), stack_array(_TILE, np.float64)
    for first in range(0, len(rows), _TILE):
        count = min(_TILE, len(rows) - first)
        for i in range(count):
            row = rows[u64(first + i)]
            nodes[i], moving[i] = leaves[u64(first + i)], i
            starts[i] = (draw_row(key, block, row) >> (32 - BUCKET_BITS)) * width
            weight, target = weight_of(block.weight, row), block.target[row]
            lanes[i], weights[i], amounts[i] = 1, weight, weight * (target - mean)
            if len(class_weights):
                lanes[i], weights[i] = i64(target), 0.0
                amounts[i] = weight * class_weights[lanes[i]]
        # A level at a time, so that the rows' cache misses overlap.
        while count:
            kept = u64(0)
            for k in range(count):
                i = moving[k]
                node = nodes[i]
                score = weights[i] * factors[node, 0] + amounts[i] * factors[node, lanes[i]]
                flat[starts[i] + above[node, 1]] += score
                nodes[i] = parent = u64(above[node, 0])
                prefetch(flattened(above), u64(2) * parent)
                prefetch(flattened(factors), parent * u64(factors.shape[1]))
                moving[kept] = i
                kept += u64(parent != 0)
            count = i64(kept)
