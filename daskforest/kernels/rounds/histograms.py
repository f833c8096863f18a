"""Counting a block's rows for the candidate inputs of a batch of nodes. See counts.py."""

from typing import NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.cells import add_to_cell, row_terms, weight_of
from daskforest.kernels.hashing import (
    ORDER,
    combine,
    next_input,
    restore_inputs,
    stream_key,
)
from daskforest.kernels.layout import BINS, FixedPoint, KernelSettings, Rows
from daskforest.kernels.numba.intrinsics import (
    apart,
    flattened,
    read,
    scalar,
    tail,
)
from daskforest.kernels.numba.jit import i64, inline, kernel, routine, u64
from daskforest.kernels.rounds.counts import (
    Record,
    copy_bytes,
    float_bits,
    pack_cells,
    write_outcome,
)
from daskforest.kernels.rounds.tops import NodePaths, Tile, list_rows, reached_node

# A pair counts rows in the low half of 32 bits, and their draws in the high half. No row has fewer
# than one draw, so neither half overflows while the draws do not.
_HALF = 16
_MOST_DRAWS = (1 << _HALF) - 1
# Without this many more pairs, the same bins of all classes would compete for places in the cache.
PLANE_PADDING = 16
_AT_ONCE = 5  # candidates in one pass over a node's rows, whose columns stay in registers


class Tallies(NamedTuple):
    """A thread's counts while it adds rows."""

    listed: Array  # bool[nodes]
    # For a listed node, where its next record goes and where its room ends. For another, its place
    # among the large nodes.
    places: Array  # int64[nodes, 2]
    records: Array  # uint8
    cells: Array  # int64[large nodes, candidates × BINS × (lanes + 1)]
    # Unweighted rows of classes are counted here first, by one addition and in less cache.
    pairs: Array  # uint32[large nodes or none, classes, candidates × BINS and padding]
    safe_rows: Array  # int64[large nodes]: how many more are sure to overflow none of its pairs
    most_draws: int  # of one row


class Terms(NamedTuple):
    """What each row of a tile adds to a cell, which is the same in every tree."""

    lanes: Array  # uint16[rows]
    sums: Array  # int64[rows, 2]: weight and amount; no rows if pairs are counted


class Seen(NamedTuple):
    """The bits that were 1 in some row of a node, and those that were 0. If both, it varies."""

    targets: Array  # uint64[nodes, 2]; empty for classes, whose sums show as much
    inputs: Array  # uint64[nodes that look for constant inputs, 2, words]
    slots: Array  # int32[nodes]: a node's place in `inputs`, or -1


@kernel
def draw_candidates(
    seed: int, trees: Array, keys: Array, constant: Array, inputs: Array, candidates: Array
) -> None:
    """Each node's first inputs that are not known to be constant, padded with -1.

    `inputs` is scratch space of shape (2, inputs) whose first row counts from 0.
    """
    for node in range(len(keys)):
        key = combine(stream_key(seed, ORDER, trees[node]), keys[node])
        found = position = 0
        while found < candidates.shape[1] and position < inputs.shape[1]:
            feature = next_input(key, position, inputs[0], inputs[1])
            position += 1
            if not (constant[node, u64(feature >> 3)] >> (feature & 7)) & 1:
                candidates[node, found] = feature
                found += 1
        restore_inputs(position, inputs[0], inputs[1])
        for rest in range(found, candidates.shape[1]):
            candidates[node, rest] = -1


@routine
def _note_values(block: Rows, first: int, node: int, rows: Array, seen: Seen) -> None:
    for row in rows[: len(rows) if len(seen.targets) else 0]:
        if seen.targets[node, 0] & seen.targets[node, 1]:
            break
        bits = u64(float_bits(block.target[u64(first + row)]))
        seen.targets[node, 0] |= bits
        seen.targets[node, 1] |= ~bits
    slot = seen.slots[node]
    for row in rows[: len(rows) if slot >= 0 else 0]:
        values = block.bins[u64(first + row)]
        for word in range(len(values) // 8):
            bits = read(values, u64(8 * word), 8)
            seen.inputs[u64(slot), 0, word] |= bits
            seen.inputs[u64(slot), 1, word] |= ~bits


@routine
def _write_list(
    block: Rows,
    first: int,
    tile: Tile,
    rows: Array,
    candidates: Array,
    record: Record,
    out: Array,
) -> None:
    for i in range(len(rows)):
        row = rows[i]
        write_outcome(out, i * record.size, record, block, first + row, i64(tile.bags[row]))
    for c in range(len(candidates)):
        column = tail(tile.columns, tile.starts[candidates[c]])
        for i in range(len(rows)):
            out[u64(i * record.size + record.bins + c)] = scalar(column[rows[i]])


@inline
def _next_columns(tile: Tile, candidates: Array) -> tuple[Array, ...]:
    """The columns of the first _AT_ONCE candidates. The last stands in for any that are lacking."""
    last = len(candidates) - 1
    return (
        tail(tile.columns, tile.starts[candidates[0]]),
        tail(tile.columns, tile.starts[candidates[min(1, last)]]),
        tail(tile.columns, tile.starts[candidates[min(2, last)]]),
        tail(tile.columns, tile.starts[candidates[min(3, last)]]),
        tail(tile.columns, tile.starts[candidates[min(4, last)]]),
    )


@inline
def _add_to_cells(
    tile: Tile, terms: Terms, rows: Array, candidates: Array, lanes: int, cells: Array
) -> None:
    """Add rows to the cells of the first _AT_ONCE candidates."""
    columns = _next_columns(tile, candidates)
    sums = flattened(terms.sums)
    width = lanes + 1
    for i in range(len(rows)):
        row = u64(rows[i])
        bag = i64(tile.bags[row])
        weight = sums[u64(2) * row] * bag
        amount = sums[u64(2) * row + u64(1)] * bag
        lane = i64(terms.lanes[row])
        for c in range(_AT_ONCE):
            if c < len(candidates):
                at = (c * BINS + i64(columns[c][row])) * width
                add_to_cell(cells, at, lanes, True, lane, weight, amount)


@routine
def _count_in_cells(
    tile: Tile, terms: Terms, rows: Array, candidates: Array, lanes: int, cells: Array
) -> None:
    apart()
    if lanes == 2:
        _add_to_cells(tile, terms, rows, candidates, i64(2), cells)
    else:
        _add_to_cells(tile, terms, rows, candidates, lanes, cells)


@inline
def _add_to_pairs(
    tile: Tile, labels: Array, rows: Array, candidates: Array, count: int, plane: int, pairs: Array
) -> None:
    columns = _next_columns(tile, candidates)
    for i in range(len(rows)):
        row = u64(rows[i])
        pair = np.uint32(tile.bags[row] << _HALF | 1)
        of_class = tail(pairs, u64(labels[row] * plane))
        for c in range(_AT_ONCE):
            if c < count:
                of_class[u64(c * BINS) + u64(columns[c][row])] += pair


@routine
def _count_in_pairs(
    tile: Tile, labels: Array, rows: Array, candidates: Array, plane: int, pairs: Array
) -> None:
    """Add rows to the pairs of the first _AT_ONCE candidates."""
    apart()
    if len(candidates) >= _AT_ONCE:
        _add_to_pairs(tile, labels, rows, candidates, i64(_AT_ONCE), plane, pairs)
    else:
        _add_to_pairs(tile, labels, rows, candidates, len(candidates), plane, pairs)


@routine
def _empty_pairs(fixed: FixedPoint, slot: int, out: Tallies) -> None:
    """Move one node's pairs to its cells."""
    pairs, cells, lanes = out.pairs[slot], out.cells[slot], out.pairs.shape[1]
    for label in range(lanes):
        units = row_terms(fixed, float(label), 1.0)[1]
        for cell in range(pairs.shape[1] - PLANE_PADDING):
            pair, at = i64(scalar(pairs[label, cell])), cell * (lanes + 1)
            pairs[label, cell], weight = 0, (pair >> _HALF) * units
            cells[u64(at)] += weight
            cells[u64(at + label)] += weight * i64(label > 0)
            cells[u64(at + lanes)] += pair & ((1 << _HALF) - 1)


@routine
def _make_room(fixed: FixedPoint, slot: int, out: Tallies) -> int:
    """Empty a node's pairs if one is half full. Returns how many more rows they are safe for."""
    largest = np.uint32(0)
    pairs = flattened(out.pairs[slot])
    for i in range(len(pairs)):
        largest = max(largest, pairs[i])
    draws = i64(largest >> _HALF)
    if 2 * draws > _MOST_DRAWS:
        _empty_pairs(fixed, slot, out)
        draws = 0
    return (_MOST_DRAWS - draws) // out.most_draws  # type: ignore[no-any-return]


@inline
def _count_rows(
    settings: KernelSettings,
    tile: Tile,
    terms: Terms,
    rows: Array,
    candidates: Array,
    slot: int,
    out: Tallies,
) -> None:
    """Add rows to the histograms of one large node."""
    if not len(out.pairs):
        for c in range(0, len(candidates), _AT_ONCE):
            cells = out.cells[slot][c * BINS * (settings.lanes + 1) :]
            _count_in_cells(tile, terms, rows, candidates[c:], settings.lanes, cells)
        return
    while len(rows):
        if not out.safe_rows[slot]:
            out.safe_rows[slot] = _make_room(settings.fixed, slot, out)
        some = rows[: out.safe_rows[slot]]
        for c in range(0, len(candidates), _AT_ONCE):
            pairs = flattened(out.pairs[slot])[c * BINS :]
            _count_in_pairs(tile, terms.lanes, some, candidates[c:], out.pairs.shape[2], pairs)
        out.safe_rows[slot] -= len(some)
        rows = rows[len(some) :]


@routine
def _fill_terms(fixed: FixedPoint, block: Rows, first: int, rows: int, terms: Terms) -> None:
    for row in range(rows):
        target = block.target[u64(first + row)]
        if len(terms.sums):
            lane, weight, amount = row_terms(fixed, target, weight_of(block.weight, first + row))
            terms.lanes[row] = lane
            terms.sums[row, 0] = weight
            terms.sums[row, 1] = amount
        else:
            terms.lanes[row] = np.int32(target)


@kernel
def count_tile(
    paths: NodePaths,
    settings: KernelSettings,
    block: Rows,
    first: int,
    tile: Tile,
    terms: Terms,
    candidates: Array,
    record: Record,
    out: Tallies,
    seen: Seen,
) -> None:
    """Add a tile's in-bag rows to the counts of a batch of nodes.

    It counts one node at a time, so that the node's histograms stay in cache.
    """
    _fill_terms(settings.fixed, block, first, min(tile.rows, len(block.bins) - first), terms)
    for index in range(len(paths.trees)):
        for place in range(list_rows(paths, index, settings, block, first, tile)):
            node, rows = reached_node(tile, place)
            _note_values(block, first, node, rows, seen)
            at = out.places[node, 0]
            if not out.listed[node]:
                _count_rows(settings, tile, terms, rows, candidates[node], at, out)
                continue
            out.places[node, 0] += len(rows) * record.size
            # Otherwise the caller sees that the node has gained rows.
            if out.places[node, 0] <= out.places[node, 1]:
                _write_list(block, first, tile, rows, candidates[node], record, out.records[at:])


@kernel
def pack_counts(
    fixed: FixedPoint,
    tallies: Tallies,
    firsts: Array,
    tried: int,
    width: int,
    out: Array,
    starts: Array,
) -> None:
    """Put the nodes' counts end to end. `firsts` says where each list began."""
    for node in range(len(firsts)):
        at, place = starts[node], tallies.places[node, 0]
        if tallies.listed[node]:
            starts[node + 1] = copy_bytes(tallies.records, firsts[node], place, out, at)
            continue
        if len(tallies.pairs):
            _empty_pairs(fixed, place, tallies)
        starts[node + 1] = pack_cells(tallies.cells[place], tried, width, out, at)
