"""Values to bins."""

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import combine
from daskforest.kernels.intrinsics import scalar
from daskforest.kernels.jit import i64, kernel, u64
from daskforest.kernels.layout import MISSING, Rows


@kernel
def bin_numbers(values: Array, edges: Array, bins: Array, column: int) -> None:
    """A value's bin is the number of edges below it. `edges` is padded to 256 with infinity."""
    for i in range(len(values)):
        value = values[i]
        low = 0
        for step in (128, 64, 32, 16, 8, 4, 2, 1):
            low += step * scalar(i64(edges[u64(low + step - 1)] < value))
        bins[i, u64(column)] = low if value == value else MISSING


@kernel
def count_bins(bins: Array, counts: Array) -> None:
    """Add to counts[input, bin]."""
    for i in range(len(bins)):
        for column in range(len(counts)):
            counts[column, bins[i, column]] += 1


@kernel
def checksum(block: Rows) -> int:
    """A sum of hashes of numbered rows, so that of a table is the sum of its blocks' (mod 2⁶⁴)."""
    words = block.bins.view(np.int64)
    target, weight = block.target.view(np.int64), block.weight.view(np.int64)
    total = 0
    for i in range(len(words)):
        key = combine(combine(block.first + i, 0), target[i])
        if len(weight):
            key = combine(key, weight[i])
        if len(block.keys):
            key = combine(key, block.keys[i])
        for word in range(words.shape[1]):
            key = combine(key, words[i, word])
        total += key
    return total
