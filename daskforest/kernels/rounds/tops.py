"""Rows down the tops of trees, to the nodes of a batch.

A sweep takes a *tile* of rows at a time, and turns the inputs that it needs into columns. A tree's
bag becomes a *mask*, with a bit for each row, and goes down depth first, so that a numeric split is
one comparison for a vector of rows. At a node of the batch, at a split by subset, and where few
rows are left, the mask becomes a *list* of rows. Nothing is kept between sweeps, so any of them can
be repeated.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import BAG, draw_rows, stream_key
from daskforest.kernels.layout import LEAF, NUMERIC_RULES, KernelSettings, Rows
from daskforest.kernels.numba.intrinsics import flattened, ones, scalar, tail, trailing_zeros
from daskforest.kernels.numba.jit import i64, inline, kernel, routine, u64
from daskforest.kernels.numba.shuffles import RUN, transpose
from daskforest.kernels.numba.vectors import (
    VECTOR_BYTES,
    aligned_array,
    bits,
    load,
    load_lanes,
    store,
)

_WORD = 64  # rows in one word of a mask
_MOST_TILE_ROWS = 1 << 16  # A list numbers them in 16 bits.
_MOST_TILE_BYTES = 16 << 20
_MASKS = 32  # A node that finds more on the stack takes a list, so depth costs no memory.
_MASKED_SHARE = 64  # So does a node with less than one in so many of the tile's rows.
_NO_LIST = -1
_CLEAR_BITS = ~np.arange(256)[:, None] >> np.arange(8) & 1
# For each byte, the places of its set bits, and then others.
_SET_BITS = np.argsort(_CLEAR_BITS, kind="stable").astype(np.uint16).ravel()


class NodePaths(NamedTuple):
    """The tops of some trees, cut down to the ways to a batch of nodes. Roots come first."""

    trees: Array  # int64[trees]: their numbers in the forest
    feature: Array  # int32[nodes]: these three are as in layout.Nodes
    rule: Array
    left: Array
    goes_right: Array  # bits[rules, BINS]
    node_indices: Array  # int32[nodes]: a node's index in the batch, or -1
    depth: int  # of the deepest node


class Tile(NamedTuple):
    """The space in which a tile's rows go down one tree after another."""

    rows: int  # the most
    runs: Array  # int64: the first of each RUN inputs that are turned into columns
    starts: Array  # uint64[inputs]: where the column of such an input begins
    columns: Array  # uint8[runs × RUN × pitch]
    pitch: int  # a column's rows and padding
    bags: Array  # uint8[rows]: how often each row is in the tree's bag
    pending: Array  # int64[depth + 1, 3]: a stack of node, rows, and list's start or _NO_LIST
    masks: Array  # uint64[_MASKS, words]: for the same places of the stack
    # A node's list is a range of one half, and its children's lists the same range of the other.
    lists: Array  # uint16[2, rows and padding]
    reached: Array  # int64[nodes, 3]: index in the batch, rows, and list's start


def new_tile(paths: NodePaths, block: Rows, others: Array) -> Tile:
    """A tile for a block. It has columns for the splits of `paths` and for the inputs `others`."""
    width = block.bins.shape[1]
    needed = np.zeros(-(-width // RUN), np.bool_)
    needed[paths.feature[paths.feature != LEAF] // RUN] = True
    needed[others // RUN] = True
    runs = RUN * np.flatnonzero(needed)
    rows = min(len(block.bins), _MOST_TILE_ROWS, _MOST_TILE_BYTES // (RUN * max(len(runs), 1)))
    words = max(1, -(-rows // _WORD))
    rows = words * _WORD
    # An odd number of cache lines keeps the columns from competing for the same places in it.
    pitch = (words | 1) * _WORD
    inputs = np.arange(width)
    column_numbers = (needed.cumsum()[inputs // RUN] - 1) * RUN + inputs % RUN
    return Tile(
        rows=rows,
        runs=runs,
        starts=(column_numbers * pitch).astype(np.uint64),
        columns=aligned_array(len(runs) * RUN * pitch, np.uint8, np.empty),
        pitch=pitch,
        bags=aligned_array(rows, np.uint8),
        pending=np.empty((paths.depth + 1, 3), np.int64),
        masks=np.empty((min(_MASKS, paths.depth + 1), words), np.uint64),
        lists=np.empty((2, rows + _WORD), np.uint16),
        reached=np.empty((min(rows, len(paths.feature)), 3), np.int64),
    )


def fill_in_turn(tile: Tile, block: Rows) -> Iterator[int]:
    """Fill the tile with each part of the block in turn, and yield that part's first row."""
    for first in range(0, len(block.bins), tile.rows):
        _fill_columns(block.bins, first, tile.rows, tile.runs, tile.pitch, tile.columns)
        yield first


@kernel
def _fill_columns(bins: Array, first: int, rows: int, runs: Array, pitch: int, out: Array) -> None:
    """Turn up to so many rows, from the `first`, into a tile's columns."""
    flat = tail(flattened(bins), u64(first * bins.shape[1]))
    width = bins.shape[1]
    rows = min(rows, len(bins) - first)
    # A run may end within the next row, which the block's last row does not have.
    in_vectors = min(rows, len(bins) - first - 1) & -VECTOR_BYTES
    for row in range(0, in_vectors, VECTOR_BYTES):
        for run in range(len(runs)):
            transpose(flat, row * width + runs[run], width, out, run * RUN * pitch + row, pitch)
    for row in range(in_vectors, rows):
        for run in range(len(runs)):
            for column in range(min(RUN, width - runs[run])):
                value = scalar(flat[u64(row * width + runs[run] + column)])
                out[u64((run * RUN + column) * pitch + row)] = value


@inline
def _above(values: Array, word: int, shift: int, limit: int) -> int:
    """A word of a mask: which bytes exceed `limit`, once `shift` is added to them."""
    mask = u64(0)
    for part in range(0, _WORD, VECTOR_BYTES):
        mask |= bits(load(values, word * _WORD + part) + shift > limit) << u64(part)
    return mask  # type: ignore[no-any-return]


@routine
def _mask_bag(bags: Array, rows: int, mask: Array) -> int:
    """Fill the mask of the rows that are in the bag, and return their number."""
    count = 0
    for word in range(len(mask)):
        mask[word] = _above(bags, word, i64(0), i64(0))
    mask[-1] &= ~u64(0) >> u64(-rows % _WORD)
    for word in range(len(mask)):
        count += i64(ones(mask[word]))
    return count


@routine
def _split_mask(column: Array, rule: int, mask: Array, right: Array) -> int:
    """Move the bits of the rows that go right from `mask` to `right`, and return their number."""
    # Adding 1 to a byte wraps MISSING round to 0, and so to the left.
    shift = rule >> 8
    count = 0
    for word in range(len(mask)):
        gone = mask[word] & _above(column, word, shift, rule + shift)
        mask[word] ^= gone
        right[word] = gone
        count += i64(ones(gone))
    return count


@routine
def _split_list(column: Array, goes_right: Array, rows: Array, out: Array) -> int:
    """Copy left rows to the front of `out` and right ones to its back, and count the latter."""
    # Writing to both ends spares a choice. The wrong copies are overwritten later.
    count = u64(0)
    for i in range(len(rows)):
        row = rows[i]
        out[u64(i) - count] = row
        out[u64(len(rows) - 1) - count] = row
        value = u64(column[row])
        count += u64(goes_right[value >> u64(3)]) >> (value & u64(7)) & u64(1)
    return i64(count)  # type: ignore[no-any-return]


@inline
def _list_sparse_mask(mask: Array, out: Array, at_once: int) -> None:
    """Always writes `at_once` rows of a word, so that the loop's branch is seldom mispredicted."""
    listed = u64(0)
    for word in range(len(mask)):
        rest = mask[word]
        at = listed
        listed += ones(rest)
        while True:
            for i in range(at_once):
                out[at + u64(i)] = scalar(u64(word * _WORD) + trailing_zeros(rest))
                rest &= rest - u64(1)
            if not rest:
                break
            at += u64(at_once)


@routine
def _list_mask(mask: Array, rows: int, out: Array) -> None:
    """List the mask's rows. Up to 8 more places of `out` are overwritten."""
    if rows > 6 * len(mask):
        listed = 0
        for word in range(len(mask)):
            for start in range(0, _WORD, 8):
                byte = mask[word] >> u64(start) & u64(0xFF)
                store(out, listed, load_lanes(_SET_BITS, i64(byte) * 8, 8) + (word * _WORD + start))
                listed += i64(ones(byte))
    elif 2 * rows > 3 * len(mask):
        _list_sparse_mask(mask, out, i64(8))
    else:
        _list_sparse_mask(mask, out, i64(4))


@inline
def _put(table: Array, place: int, node: int, rows: int, start: int) -> None:
    table[place, 0] = node
    table[place, 1] = rows
    table[place, 2] = start


@routine
def list_rows(
    paths: NodePaths, index: int, settings: KernelSettings, block: Rows, first: int, tile: Tile
) -> int:
    """List the tile's in-bag rows for each node of the batch that they reach in tree `index`.

    The tile begins at the block's row `first`. Returns how many rows of `tile.reached` are filled.
    """
    size = min(tile.rows, len(block.bins) - first)
    words = (size + _WORD - 1) // _WORD
    lists = flattened(tile.lists)
    half = tile.lists.shape[1]
    key = stream_key(settings.seed, BAG, paths.trees[index])
    draw_rows(key, settings.bag, block, first, tile.bags[:size])
    bagged = _mask_bag(tile.bags, size, tile.masks[0][:words])
    _put(tile.pending, i64(0), index, bagged, i64(_NO_LIST))
    top = listed = reached = i64(0)
    while top >= 0:
        node, rows, start = tile.pending[top, 0], tile.pending[top, 1], tile.pending[top, 2]
        feature = i64(paths.feature[node])
        rule = i64(paths.rule[node])
        if rows == 0 or (feature == LEAF and paths.node_indices[node] < 0):
            top -= 1
            continue
        by_mask = feature != LEAF and rule < NUMERIC_RULES and rows * _MASKED_SHARE >= size
        if start == _NO_LIST and not (by_mask and top + 1 < len(tile.masks)):
            start = listed
            listed += rows
            _list_mask(tile.masks[top][:words], rows, lists[start:])
        if feature == LEAF:
            _put(tile.reached, reached, i64(paths.node_indices[node]), rows, start)
            reached += 1
            top -= 1
            continue
        column = tail(tile.columns, tile.starts[feature])
        if start == _NO_LIST:
            right_rows = _split_mask(column, rule, tile.masks[top][:words], tile.masks[top + 1])
            right_start = start
        else:
            parent = lists[start : start + rows]
            start += half if start < half else -half
            right_rows = _split_list(column, paths.goes_right[rule], parent, lists[start:])
            right_start = start + rows - right_rows
        # The left child takes its parent's place, and so its mask.
        left = i64(paths.left[node])
        _put(tile.pending, top, left, rows - right_rows, start)
        top += 1
        _put(tile.pending, top, left + 1, right_rows, right_start)
    return reached  # type: ignore[no-any-return]


@inline
def reached_node(tile: Tile, place: int) -> tuple[int, Array]:
    """The index in the batch and the list of one node that `list_rows` has reached."""
    start = tile.reached[place, 2]
    return tile.reached[place, 0], flattened(tile.lists)[start : start + tile.reached[place, 1]]
