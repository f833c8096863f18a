"""Permutation and random branch assignment: a tree's OOB loss when one input is taken away.

A row has one draw for each tree, which stands in for whichever input is disturbed: under each
method, a split on that input sends a span of the draws right. A row is walked once. Wherever a
disturbed choice first leaves that path, a *detour* starts, and only detours are walked again. The
two methods mostly agree, so a detour serves both until they part.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.cells import weight_of
from daskforest.kernels.hashing import PERMUTATION, draw, stream_key
from daskforest.kernels.layout import LEAF, NUMERIC_RULES, Routes, Rows
from daskforest.kernels.numba.intrinsics import (
    choose,
    flattened,
    prefetch,
    scalar,
    stack_array,
    tail,
)
from daskforest.kernels.numba.jit import flag, i64, inline, kernel, routine, u64
from daskforest.kernels.routing.tiles import (
    goes_right,
    has_subsets,
    input_of,
    left_of,
    next_node,
    rule_of,
)
from daskforest.kernels.statistics.losses import summarise_shares

TILE = 128
DRAW_BITS = 26
GUIDE_BITS = 10
PERMUTED, BRANCHED, BOTH = 1, 2, 3
# A detour packs its row in the block, its draw, its methods (2 bits) and its input (16 bits).
_ROW_SHIFT = 18 + DRAW_BITS
MAX_BLOCK_ROWS = 1 << (64 - _ROW_SHIFT)
_DETOURS = 1024
_FORKED = 2 * _DETOURS + 1
_LEVELS_A_SWEEP = 3
_AHEAD = 16


class Permutation(NamedTuple):
    # The first draw that goes right when permuted, how many do, and the first when branched.
    spans: Array  # uint32[nodes, 3]
    # A split by subset instead takes, when permuted, the first bin whose limit exceeds the draw.
    limits: Array  # uint32[inputs, BINS]
    guide: Array  # uint8[inputs, 2 ** GUIDE_BITS]: where that search starts


class _Walks(NamedTuple):
    at: Array  # uint32: their nodes
    detours: Array  # uint64


class Losses(NamedTuple):
    table: Array  # float64[nodes, classes, 2]: Gini and Margin of one row; or [nodes, 1, 1]: means
    class_weights: Array


@kernel
def branch_spans(feature: Array, left: Array, sums: Array, parent: Array, spans: Array) -> None:
    """Divide the draws that reach each split as its children divide its weight.

    Splits on one input subdivide each other's draws, so their choices are independent.
    """
    for node in range(len(feature)):
        if feature[node] == LEAF:
            spans[node, 2] = 1 << DRAW_BITS
            continue
        parent[left[node]] = parent[left[node] + 1] = node
        low, high, below = 0, 1 << DRAW_BITS, node
        while below:
            above = parent[u64(below)]
            if feature[u64(above)] == feature[node]:
                cut = i64(spans[u64(above), 2])
                if below == left[u64(above)]:
                    high = min(high, cut)
                else:
                    low = max(low, cut)
            below = above
        spans[node, 2] = low + i64((high - low) * (sums[left[node], 0] / sums[node, 0]) + 0.5)


@kernel
def fill_class_losses(shares: Array, table: Array) -> None:
    for node in range(len(shares)):
        squares, largest, second = summarise_shares(shares[node])
        for label in range(shares.shape[1]):
            share = shares[node, label]
            table[node, label, 0] = 1 - 2 * share + squares
            table[node, label, 1] = (second if share == largest else largest) - share


@inline
def _going_right(routes: Routes, how: Permutation, at: Any, detour: Any, subsets: bool) -> Any:
    """The methods that take a row to a node's right child."""
    value, span = (
        (detour >> u64(18)) & u64((1 << DRAW_BITS) - 1),
        tail(flattened(how.spans), u64(3) * at),
    )
    permuted = u64(np.uint32(value - span[0]) < span[1])
    if subsets and rule_of(routes, at) >= NUMERIC_RULES:
        feature = input_of(routes, at)
        donated = u64(how.guide[feature, value >> u64(DRAW_BITS - GUIDE_BITS)])
        while how.limits[feature, donated] <= value:
            donated += u64(1)
        permuted = goes_right(routes, rule_of(routes, at), donated)
    return permuted + u64(BRANCHED) * u64(value >= span[2])


@inline
def _row_losses(losses: Losses, leaf: Any, target: float) -> tuple[float, float]:
    if len(losses.class_weights):
        label = u64(i64(target))
        weight = losses.class_weights[label]
        return weight * losses.table[leaf, label, 0], weight * losses.table[leaf, label, 1]
    error = target - losses.table[leaf, 0, 0]
    return error * error, abs(error)


@inline
def _input_of(detour: Any) -> Any:
    return detour & u64(0xFFFF)


@inline
def _methods_of(detour: Any) -> Any:
    return (detour >> u64(16)) & u64(BOTH)


@inline
def _sweep(routes: Routes, bins: Array, walks: _Walks, count: int, subsets: bool) -> None:
    """Go down some levels. A detour waits at a leaf, or at a split on its own input."""
    flat, stride = flattened(bins), u64(bins.shape[1])
    for i in range(count):
        here, detour = scalar(u64(walks.at[i])), walks.detours[i]
        row = tail(flat, (detour >> u64(_ROW_SHIFT)) * stride)
        for _ in range(_LEVELS_A_SWEEP):
            waits = input_of(routes, here) == _input_of(detour)
            here = u64(choose(waits, i64(here), i64(next_node(routes, here, row, subsets))))
        walks.at[i] = here


@routine
def _follow_detours(
    routes: Routes, how: Permutation, bins: Array, walks: _Walks, count: int, ended: _Walks
) -> int:
    """Walk until all are at leaves. Returns how many there then are, in `ended`."""
    forks = _Walks(stack_array(_FORKED, np.uint32), stack_array(_FORKED, np.uint64))
    done = u64(0)
    while count:
        if has_subsets(routes):
            _sweep(routes, bins, walks, count, flag(True))
        else:
            _sweep(routes, bins, walks, count, flag(False))
        moving = waiting = u64(0)
        for i in range(count):
            here, detour = u64(walks.at[i]), walks.detours[i]
            walks.at[moving] = forks.at[waiting] = here
            walks.detours[moving] = forks.detours[waiting] = detour
            waits = u64(left_of(routes, here) == here) | u64(
                input_of(routes, here) == _input_of(detour)
            )
            waiting += waits
            moving += u64(1) - waits
        splits = u64(0)
        for i in range(i64(waiting)):
            here, detour = u64(forks.at[i]), forks.detours[i]
            forks.at[splits] = ended.at[done] = here
            forks.detours[splits] = ended.detours[done] = detour
            leaf = u64(left_of(routes, here) == here)
            done += leaf
            splits += u64(1) - leaf
        for i in range(i64(splits)):
            here, detour = u64(forks.at[i]), forks.detours[i]
            left, methods = left_of(routes, here), _methods_of(detour)
            right = methods & _going_right(routes, how, here, detour, has_subsets(routes))
            for child, others in (
                (left, right),
                (left + u64(1), methods ^ right),
            ):
                walks.at[moving], walks.detours[moving] = child, detour ^ (others << u64(16))
                moving += u64(others != methods)
        count = i64(moving)
    return int(i64(done))


@routine
def _add_ended(
    losses: Losses, block: Rows, leaves: Array, ended: _Walks, count: int, rises: Array
) -> None:
    table, width = flattened(losses.table), u64(losses.table[0].size)
    for i in range(count):
        prefetch(table, ended.at[u64(min(i + _AHEAD, count - 1))] * width)
        detour = ended.detours[i]
        row = detour >> u64(_ROW_SHIFT)
        first, second = _row_losses(losses, ended.at[i], block.target[row])
        own_first, own_second = _row_losses(losses, leaves[row], block.target[row])
        weight, methods = weight_of(block.weight, row), _methods_of(detour)
        rises[methods, _input_of(detour), 0] += weight * (first - own_first)
        rises[methods, _input_of(detour), 1] += weight * (second - own_second)


@inline
def _step(
    routes: Routes,
    how: Permutation,
    bins: Array,
    rows: _Walks,
    walking: int,
    out: _Walks,
    count: int,
    strayed: Array,
    stamp: int,
    subsets: bool,
) -> tuple[int, int]:
    """Take rows down one level. Returns the new numbers of rows on their way, and of detours."""
    flat, stride, moving = flattened(bins), u64(bins.shape[1]), 0
    for i in range(walking):
        # In place of an input, a row has its place in the tile.
        here, row = u64(rows.at[i]), rows.detours[i]
        child = next_node(routes, here, tail(flat, (row >> u64(_ROW_SHIFT)) * stride), subsets)
        leaving = _going_right(routes, how, here, row, subsets) ^ (left_of(routes, here) - child)
        mark = input_of(routes, here) * u64(TILE) + _input_of(row)
        gone = u64(max(i64(strayed[mark]), stamp))
        leaving &= ~gone & u64(BOTH)
        strayed[mark] = gone | leaving
        out.at[u64(count)] = u64(2) * left_of(routes, here) + u64(1) - child
        out.detours[u64(count)] = row ^ _input_of(row) | input_of(routes, here) | leaving << u64(16)
        count += i64(leaving != 0)
        rows.at[u64(moving)], rows.detours[u64(moving)] = child, row
        moving += i64(child != here)
    return moving, count


@kernel
def add_rises(
    routes: Routes,
    how: Permutation,
    losses: Losses,
    block: Rows,
    leaves: Array,
    rows: Array,
    seed: int,
    tree: int,
    strayed: Array,
    rises: Array,
) -> None:
    """Add the rise in loss of `rows` to rises[methods, input, measure].

    `strayed` is zeroed scratch, uint16[inputs × TILE]: the methods that have left a row's path at
    an input, and above them the number of the tile in which that was.
    """
    key = stream_key(seed, PERMUTATION, tree)
    tile = _Walks(stack_array(TILE, np.uint32), stack_array(TILE, np.uint64))
    out = _Walks(stack_array(_FORKED, np.uint32), stack_array(_FORKED, np.uint64))
    ended = _Walks(stack_array(_FORKED, np.uint32), stack_array(_FORKED, np.uint64))
    count, bins, no, yes = 0, block.bins, flag(False), flag(True)
    for first in range(0, len(rows), TILE):
        size, stamp = min(TILE, len(rows) - first), (BOTH + 1) * (first // TILE)
        for i in range(size):
            row = scalar(rows[u64(first + i)])
            value = draw(key, block.first + row) >> (32 - DRAW_BITS)
            tile.at[i], tile.detours[i] = 0, row << _ROW_SHIFT | value << 18 | i
        while size:
            if has_subsets(routes):
                size, count = _step(routes, how, bins, tile, size, out, count, strayed, stamp, yes)
            else:
                size, count = _step(routes, how, bins, tile, size, out, count, strayed, stamp, no)
            if count >= _DETOURS - TILE or (not size and first + TILE >= len(rows)):
                count = _follow_detours(routes, how, bins, out, count, ended)
                _add_ended(losses, block, leaves, ended, count, rises)
                count = 0
