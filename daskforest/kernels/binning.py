"""Values to bins."""

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import combine
from daskforest.kernels.layout import MISSING, Rows
from daskforest.kernels.numba.intrinsics import FAN, count_below, stack_array
from daskforest.kernels.numba.jit import i64, kernel, u64


@kernel
def bin_numbers(values: Array, edges: Array, bins: Array, column: int) -> None:
    """A value's bin is the number of edges below it. `edges` is padded to 256 with infinity."""
    last_of_run = stack_array(FAN, np.float64)
    for run in range(FAN):
        last_of_run[run] = edges[FAN * run + FAN - 1]
    for i in range(len(values)):
        value = values[i]
        low = FAN * count_below(last_of_run, 0, value)
        low += count_below(edges, low, value)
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


@kernel
def add_hashes(values: Array, salt: int, hashes: Array) -> None:
    """Add a hash of each number. All NaNs are one value, and so are both zeros."""
    bits, key = values.view(np.int64), combine(salt, 0)
    for i in range(len(values)):
        hashes[i] += combine(key, bits[i] * (values[i] != 0) if values[i] == values[i] else -1)


@kernel
def hash_texts(offsets: Array, data: Array, hashes: Array) -> None:
    """Of the strings of an Arrow array."""
    for i in range(len(hashes)):
        key, word = offsets[i + 1] - offsets[i], 0
        for at in range(offsets[i], offsets[i + 1]):
            word = word << 8 | i64(data[u64(at)])
            if (at - offsets[i]) & 7 == 7:
                key, word = combine(key, word), 0
        hashes[i] = combine(key, word)
