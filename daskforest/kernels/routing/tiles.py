"""Rows down trees, a tile of rows a level at a time, so that no branch depends on the data."""

from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import BAG, draw_rows, stream_key
from daskforest.kernels.layout import (
    ALL_LEFT,
    LEAF,
    MISSING,
    NUMERIC_MASKS,
    NUMERIC_RULES,
    SUBSET_BYTES,
    KernelSettings,
    NodePaths,
    Routes,
    Rows,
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


def pack(feature: Array, rule: Array, left: Array, subsets: Array, sweep: int) -> Routes:
    """A leaf leads to itself, so that one kind of step serves all nodes."""
    # Not a kernel, so that the driver need not wait for Numba to load one.
    leaf = feature == LEAF
    rule = np.where(leaf, ALL_LEFT, rule)
    if not len(subsets):
        # Missing values go left by adding 1 to the byte, which wraps MISSING round to 0.
        shift = rule >> 8
        rule = shift << 8 | np.maximum(MISSING - (rule & 0xFF) - shift, 0)
    left = np.where(leaf, np.arange(len(leaf), dtype=np.int32), left)
    nodes = np.empty((len(leaf), 2), np.int32)
    nodes[:, 0], nodes[:, 1] = left << 8 | rule & 0xFF, rule >> 8 << 16 | np.maximum(feature, 0)
    return Routes(nodes.view(np.uint8).ravel(), all_masks(subsets), sweep)


def all_masks(subsets: Array) -> Array:
    return (np.concatenate([NUMERIC_MASKS, subsets]) if len(subsets) else NUMERIC_MASKS).ravel()


@kernel
def pack_level_order(feature: Array, rule: Array, subsets: bool, nodes: Array) -> None:
    """The words of `pack`, for a tree whose nodes are in level order."""
    child = 1
    for node in range(len(feature)):
        leaf = feature[node] == LEAF
        own = choose(leaf, ALL_LEFT, rule[node])
        if not subsets:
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


@routine
def descend(routes: Routes, root: int, bins: Array, rows: Array, count: int, ends: Array) -> None:
    """Set ends[i] to the leaf that rows[i] reaches, for up to TILE rows."""
    at, start = stack_array(TILE, np.uint32), stack_array(TILE, np.uint64)
    for i in range(count):
        at[i], start[i] = root, rows[i] * bins.shape[1]
    finish(routes, flattened(bins), start, at, count, routes.sweep, ends)


@kernel
def find_leaves(routes: Routes, bins: Array, leaves: Array) -> None:
    at, start = stack_array(TILE, np.uint32), stack_array(TILE, np.uint64)
    for first in range(0, len(bins), TILE):
        count = min(TILE, len(bins) - first)
        for i in range(count):
            at[i], start[i] = 0, (first + i) * bins.shape[1]
        finish(routes, flattened(bins), start, at, count, routes.sweep, tail(leaves, u64(first)))


@routine
def find_in_batch(
    paths: NodePaths, index: int, settings: KernelSettings, block: Rows, first: int, found: Array
) -> int:
    """The in-bag rows of one tile that reach a node of the batch in tree `index` of `paths`.

    Returns their number, and puts their rows, node indices and bag counts in `found`'s thirds.
    """
    size = min(TILE, len(block.bins) - first)
    bags, ends = stack_array(TILE, np.uint8), stack_array(TILE, np.uint32)
    key = stream_key(settings.seed, BAG, paths.trees[index])
    draw_rows(key, settings.bag, block, first, bags[:size])
    bagged = 0
    for i in range(size):
        found[u64(bagged)] = first + i
        bagged += i64(bags[i] != 0)
    root = paths.roots[index]
    if paths.node_indices[root] < 0:
        descend(paths.routes, root, block.bins, found, bagged, ends)
    else:
        for i in range(bagged):
            ends[i] = root
    count = 0
    for i in range(bagged):
        node_index = paths.node_indices[ends[i]]
        found[u64(count)], found[u64(TILE + count)] = found[i], node_index
        count += i64(node_index >= 0)
    for i in range(count):
        found[u64(2 * TILE + i)] = bags[u64(found[i] - first)]
    return count
