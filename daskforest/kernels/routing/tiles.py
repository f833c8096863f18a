"""Rows down trees, a tile of rows a level at a time, so that no branch depends on the data."""

from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import (
    ALL_LEFT,
    LEAF,
    MISSING,
    NUMERIC_MASKS,
    NUMERIC_RULES,
    SUBSET_BYTES,
    Routes,
)
from daskforest.kernels.numba.intrinsics import choose, flattened, read, stack_array, tail
from daskforest.kernels.numba.jit import flag, i64, inline, kernel, routine, u64

TILE = 256
# A packed node has 8 bytes: its rule's lowest, 3 for its left child, 2 for its input, and the
# rule's other 2.
MAX_NODES = (1 << 24) - 1024
MAX_INPUTS = (1 << 16) - 1
_LEVELS_A_SWEEP = 2
TOGETHER = 4  # rows in one turn of the innermost loop; it divides TILE


def all_masks(subsets: Array) -> Array:
    return (np.concatenate([NUMERIC_MASKS, subsets]) if len(subsets) else NUMERIC_MASKS).ravel()


@kernel
def pack_level_order(feature: Array, rule: Array, subsets: bool, nodes: Array) -> None:
    """Pack a tree whose nodes are in level order. A leaf leads to itself, so steps are alike."""
    child = 1
    for node in range(len(feature)):
        leaf = feature[node] == LEAF
        own = choose(leaf, ALL_LEFT, rule[node])
        if not subsets:
            # Missing values go left by adding 1 to the byte, which wraps MISSING round to 0.
            shift = own >> 8
            own = shift << 8 | max(MISSING - (own & 0xFF) - shift, 0)
        left = choose(leaf, node, child)
        nodes[node] = own >> 8 << 48 | max(feature[node], 0) << 32 | left << 8 | own & 0xFF
        child += 2 * i64(not leaf)


@inline
def input_of(routes: Routes, at: Any) -> Any:
    return read(routes.nodes, u64(8) * at + u64(4), 2)


@inline
def left_of(routes: Routes, at: Any) -> Any:
    return read(routes.nodes, u64(8) * at, 4) >> u64(8)


@inline
def has_subsets(routes: Routes) -> bool:
    return len(routes.masks) > NUMERIC_RULES * SUBSET_BYTES


@inline
def rule_of(routes: Routes, at: Any) -> Any:
    """Only in a tree that has subsets."""
    high = read(routes.nodes, u64(8) * at + u64(6), 2)
    return high << u64(8) | u64(routes.nodes[u64(8) * at])


@inline
def goes_right(routes: Routes, rule: Any, value: Any) -> Any:
    bits = u64(routes.masks[rule * u64(SUBSET_BYTES) + (u64(value) >> u64(3))])
    return (bits >> (u64(value) & u64(7))) & u64(1)


@inline
def next_node(routes: Routes, at: Any, row: Array, subsets: bool) -> Any:
    value = row[input_of(routes, at)]
    if subsets:
        return left_of(routes, at) + goes_right(routes, rule_of(routes, at), value)
    # The lowest byte is the threshold's complement, so a larger value carries into the child.
    shifted = np.uint8(value + routes.nodes[u64(8) * at + u64(6)])
    return u64(np.uint32(read(routes.nodes, u64(8) * at, 4) + shifted) >> u64(8))


@inline
def _step(
    routes: Routes, flat: Array, start: Array, at: Array, count: int, levels: int, subsets: bool
) -> None:
    for _ in range(levels):
        for group in range((count + TOGETHER - 1) // TOGETHER):
            for member in range(TOGETHER):
                i = u64(TOGETHER * group + member)
                at[i] = next_node(routes, u64(at[i]), tail(flat, start[i]), subsets)


@routine
def finish(
    routes: Routes, flat: Array, start: Array, at: Array, count: int, levels: int, ends: Array
) -> None:
    """Take rows from the nodes `at` to their leaves. `levels` pass before any is looked for."""
    place = stack_array(TILE, np.uint32)
    for i in range(count):
        place[i] = i
    while count:
        for i in range(count, count + -count % TOGETHER):
            at[u64(i)], start[u64(i)] = at[0], start[0]
        if has_subsets(routes):
            _step(routes, flat, start, at, count, levels, flag(True))
        else:
            _step(routes, flat, start, at, count, levels, flag(False))
        levels, moving = _LEVELS_A_SWEEP, u64(0)
        for i in range(count):
            here, origin = at[i], place[i]
            ends[origin] = here
            at[moving], place[moving], start[moving] = here, origin, start[i]
            moving += u64(left_of(routes, u64(here)) != here)
        count = i64(moving)


@kernel
def find_leaves(routes: Routes, bins: Array, leaves: Array) -> None:
    at, start = stack_array(TILE, np.uint32), stack_array(TILE, np.uint64)
    for first in range(0, len(bins), TILE):
        count = min(TILE, len(bins) - first)
        for i in range(count):
            at[i], start[i] = 0, (first + i) * bins.shape[1]
        finish(routes, flattened(bins), start, at, count, routes.sweep, tail(leaves, u64(first)))
