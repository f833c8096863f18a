"""Sums behind Unbiased and its significance. Trees are in level order.

A split's *contrast* is its left child's in-bag prediction less its right child's. A row *projects*
on it: to the contrast of the row's class, or to the contrast times its centred target.
"""

from daskforest.arrays import Array
from daskforest.kernels.hashing import BUCKET, draw_row, stream_key
from daskforest.kernels.histogram import weight_of
from daskforest.kernels.intrinsics import scalar
from daskforest.kernels.jit import i64, kernel, u64
from daskforest.kernels.layout import LEAF, Rows

BUCKET_BITS = 10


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
    for i in range(len(rows)):
        row, node = rows[i], u64(leaves[i])
        own = buckets[draw_row(key, block, row) >> (32 - BUCKET_BITS)]
        weight, target = weight_of(block.weight, row), block.target[row]
        lane, amount = u64(1), weight * (target - mean)
        if len(class_weights):
            lane = u64(i64(target))
            weight, amount = 0.0, weight * class_weights[lane]
        while node:
            own[above[node, 1]] += weight * factors[node, 0] + amount * factors[node, lane]
            node = u64(above[node, 0])
