"""All randomness, as hashes of the seed and of what is being decided. There is no random state."""

import math
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.jit import i64, inline, kernel, u64

# Streams keep the different uses of one seed apart.
BAG, ORDER, SAMPLE, PERMUTATION = range(4)
DRAWS = 1 << 32
MAX_BAG_COUNT = 15

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)


@inline
def combine(key: Any, value: Any) -> Any:
    """Output number `value` of the SplitMix64 generator that starts at `key`, as int64."""
    x = u64(key) + (u64(value) + u64(1)) * _STEP
    x = (x ^ (x >> u64(30))) * _FIRST
    x = (x ^ (x >> u64(27))) * _SECOND
    return i64(x ^ (x >> u64(31)))


@inline
def stream_key(seed: int, stream: int, tree: int) -> Any:
    return combine(combine(combine(seed, 0), stream), tree)


@inline
def draw(key: Any, value: Any) -> Any:
    """A whole number below DRAWS."""
    return i64(u64(combine(key, value)) >> u64(32))


def bag_thresholds(fraction: float, bootstrap: bool) -> Array:
    """A row's bag count is the number of these that its draw reaches."""
    thresholds = np.full(MAX_BAG_COUNT + 1, DRAWS, np.int64)
    if bootstrap:
        chances = [
            math.exp(-fraction) * fraction**k / math.factorial(k) for k in range(MAX_BAG_COUNT)
        ]
        thresholds[:-1] = np.minimum(np.round(np.cumsum(chances) * DRAWS), DRAWS)
    else:
        thresholds[0] = round((1 - fraction) * DRAWS)
    return thresholds


@inline
def bag_count(value: int, thresholds: Array) -> Any:
    # Counts above 4 are rare, so the loop's branch is well predicted.
    count = i64(value >= thresholds[0]) + i64(value >= thresholds[1])
    count += i64(value >= thresholds[2]) + i64(value >= thresholds[3])
    while value >= thresholds[u64(count)]:
        count += 1
    return count


@kernel
def count_draws(
    seed: int, stream: int, tree: int, first_row: int, thresholds: Array, counts: Array
) -> None:
    """How often each of a run of rows is drawn into a tree's bag, or into the sample."""
    key = stream_key(seed, stream, tree)
    first, second, third, fourth = thresholds[0], thresholds[1], thresholds[2], thresholds[3]
    for i in range(len(counts)):
        value = draw(key, first_row + i)
        counts[i] = i64(value >= first) + (value >= second) + (value >= third) + (value >= fourth)
    for i in range(len(counts) if fourth < DRAWS else 0):
        if counts[i] == 4:
            counts[i] = bag_count(draw(key, first_row + i), thresholds)


def drawn(seed: int, stream: int, tree: int, first_row: int, rows: int, thresholds: Array) -> Array:
    counts = np.empty(rows, np.uint8)
    count_draws(seed, stream, tree, first_row, thresholds, counts)
    return counts


@inline
def next_input(order_key: int, position: int, inputs: Array, swaps: Array) -> Any:
    """One step of a Fisher-Yates shuffle: the input at `position` in a node's order."""
    other = position + ((draw(order_key, position) * (len(inputs) - position)) >> 32)
    swaps[u64(position)] = other
    chosen = inputs[u64(other)]
    inputs[u64(other)] = inputs[u64(position)]
    return i64(chosen)


@inline
def restore_inputs(steps: int, inputs: Array, swaps: Array) -> None:
    """Undo a partial shuffle, so that a node's cost does not depend on the number of inputs."""
    for position in range(steps):
        other = swaps[position]
        inputs[u64(other)] = other
