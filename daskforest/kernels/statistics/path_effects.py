"""Each split's change of value, credited to its input, for rows whose leaves are known.

Rows climb from their leaves, a tile of them a level at a time, so that no branch depends on the
data. All rows share the first few nodes, so those have their whole path summed beforehand.

A *link* is a word with a node's parent in its low half, and above that the parent's input in two
bytes. While a row climbs, the last two bytes have its place in the tile.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import LEAF
from daskforest.kernels.numba.intrinsics import flattened, prefetch, scalar, stack_array, tail
from daskforest.kernels.numba.jit import i64, inline, kernel, u64
from daskforest.kernels.numba.vectors import VECTOR_BYTES, load, store

LANES = VECTOR_BYTES // 8  # Rows of effects are padded to a multiple of this.
_TILE = 64
_LINE = 8  # numbers in a cache line
_AHEAD = 8


class Climb(NamedTuple):
    """A tree as it is seen from below."""

    changes: Array  # float64[nodes, 1 + outputs]: after the link, the value less the parent's
    links: Array  # the same memory, as uint64
    tops: Array  # float64[first nodes, outputs, padded inputs]: the effects of their paths


@kernel
def fill_climb(feature: Array, values: Array, climb: Climb) -> None:
    """Of a tree in level order. The root's row of `tops` must be zero."""
    changes, links, tops = climb
    child = u64(1)
    for node in range(len(feature)):
        if feature[node] == LEAF:
            continue
        for _ in range(2):
            links[child, 0] = i64(feature[node]) << 32 | node
            for output in range(values.shape[1]):
                changes[child, 1 + output] = values[child, scalar(output)] - values[node, output]
                if child < len(tops):
                    for at in range(0, tops.shape[2], LANES):
                        store(tops[child, output], at, load(tops[node, output], at))
                    tops[child, output, feature[node]] += changes[child, 1 + output]
            child += u64(1)


@inline
def _credit(link: Any, change: float, effects: Array, width: int, ends: Array, top: int) -> Any:
    """Returns 1 if the row must climb on."""
    row, parent = link >> u64(48), np.uint32(link)
    effects[row * u64(width) + u64(np.uint16(link >> u64(32)))] += change
    ends[row] = parent
    return u64(parent >= top)


@inline
def _climb(climb: Climb, outputs: Array, size: int, effects: Array, ends: Array) -> None:
    """Take a tile's rows from the nodes `ends` to the tops.

    A level's nodes are fetched before any is credited. Otherwise each load would follow a store
    whose address waits for memory.
    """
    changes, links = flattened(climb.changes), flattened(climb.links)
    stride, top, width = u64(climb.changes.shape[1]), len(climb.tops), climb.tops.shape[2]
    queue, found = stack_array(_TILE, np.uint64), stack_array(_TILE, np.float64)
    count = u64(0)
    for row in range(size):
        queue[count] = u64(row) << u64(48) | u64(ends[row])
        count += u64(ends[row] >= top)
    while count:
        climbing, count = i64(count), u64(0)
        for turn in range(climbing):
            place, at = queue[turn] >> u64(48), scalar(np.uint32(queue[turn]) * stride)
            queue[turn] = links[at] | place << u64(48)
            found[turn] = changes[at + u64(1) + u64(outputs[place])]
        for group in range(climbing >> 2):
            at = u64(4 * group)
            four = queue[at], queue[at + u64(1)], queue[at + u64(2)], queue[at + u64(3)]
            for member in range(4):
                queue[count] = four[member]
                prefetch(links, np.uint32(four[member]) * stride)
                count += _credit(four[member], found[at + u64(member)], effects, width, ends, top)
        for turn in range(climbing & ~3, climbing):
            link = queue[count] = queue[turn]
            count += _credit(link, found[turn], effects, width, ends, top)


@kernel
def add_path_effects(climb: Climb, leaves: Array, outputs: Array, effects: Array) -> None:
    """Add to effects[row, padded input], for each row's own output."""
    tops, width, ends = flattened(climb.tops), effects.shape[1], stack_array(_TILE, np.uint32)
    for first in range(0, len(leaves), _TILE):
        size = min(_TILE, len(leaves) - first)
        own, asked = tail(flattened(effects), u64(first * width)), tail(outputs, u64(first))
        for row in range(size):
            ends[row] = leaves[u64(first + row)]
            leaf = leaves[u64(min(first + _TILE + row, len(leaves) - 1))]
            prefetch(flattened(climb.links), u64(leaf * climb.links.shape[1]))
        _climb(climb, asked, size, own, ends)
        for row in range(size if len(climb.tops) > 1 else 0):
            later = u64(min(row + _AHEAD, size - 1))
            start = (ends[row] * climb.tops.shape[1] + asked[row]) * width
            coming = (ends[later] * climb.tops.shape[1] + asked[later]) * width
            for at in range(0, width, _LINE):
                prefetch(own, u64((_TILE + row) * width + at))
                prefetch(tops, u64(coming + at))
            for at in range(0, width, LANES):
                store(own, row * width + at, load(own, row * width + at) + load(tops, start + at))
