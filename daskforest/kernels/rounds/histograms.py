"""Counting a block's rows for the candidate inputs of a batch of nodes. See counts.py."""

from typing import Any, NamedTuple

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
from daskforest.kernels.layout import BINS, FixedPoint, KernelSettings, NodePaths, Rows
from daskforest.kernels.numba.intrinsics import (
    flattened,
    read,
    scalar,
    stack_array,
    tail,
    write,
)
from daskforest.kernels.numba.jit import i64, inline, kernel, routine, u64
from daskforest.kernels.rounds.counts import BAG_BITS, Record, copy_bytes, pack_cells
from daskforest.kernels.routing.tiles import TILE, find_in_batch

FOUND = 3 * TILE
# A pair counts rows in the low half of 32 bits, and their draws in the high half. No row has fewer
# than one draw, so neither half overflows if pairs are emptied once their top bit is set.
_HALF = 16


class Tallies(NamedTuple):
    """A thread's counts while it adds rows."""

    listed: Array  # bool[nodes]
    # For a listed node, where its next record goes and where its room ends. For another, its place
    # among the large nodes.
    places: Array  # int64[nodes, 2]
    records: Array  # uint8
    cells: Array  # int64[large nodes, candidates × BINS × (lanes + 1)]
    # Unweighted rows of classes are counted here first, by one addition and in less cache.
    pairs: Array  # uint32[large nodes or none, classes, candidates × BINS]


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


@inline
def _bits(number: float) -> Any:
    return np.float64(number).view(np.int64)


@routine
def _note_values(bins: Array, target: Array, found: Array, count: int, seen: Seen) -> None:
    targets, inputs, words = flattened(seen.targets), flattened(seen.inputs), bins.shape[1] >> 3
    for i in range(count if len(targets) else 0):
        own = tail(targets, u64(2 * found[TILE + i]))
        if not own[0] & own[1]:
            bits = u64(_bits(target[u64(found[i])]))
            own[0] |= bits
            own[1] |= ~bits
    for i in range(count if len(inputs) else 0):
        slot = seen.slots[u64(found[TILE + i])]
        for word in range(words if slot >= 0 else 0):
            own = tail(inputs, u64(2 * slot * words + word))
            bits = read(flattened(bins), u64(8 * (found[i] * words + word)), 8)
            own[0] |= bits
            own[u64(words)] |= ~bits


@routine
def _set_aside(found: Array, count: int, listed: Array, aside: Array) -> int:
    """Move the rows of listed nodes from `found` to `aside`, with no branch, and count them."""
    moved = 0
    for i in range(count):
        row, node, bag = found[i], found[TILE + i], found[2 * TILE + i]
        here, there = tail(found, u64(i - moved)), tail(aside, u64(moved))
        here[0], here[TILE], here[2 * TILE] = row, node, bag
        there[0], there[TILE], there[2 * TILE] = row, node, bag
        moved += i64(listed[u64(node)])
    return moved


@routine
def _list_found(
    block: Rows, found: Array, count: int, chosen: Array, record: Record, out: Tallies
) -> None:
    flat, stride, tried = flattened(block.bins), block.bins.shape[1], chosen.shape[1]
    all_chosen, places = flattened(chosen), flattened(out.places)
    for i in range(count):
        row, node, bag = u64(found[i]), found[TILE + i], found[2 * TILE + i]
        at = places[u64(2 * node)]
        places[u64(2 * node)] = at + record.size
        if at >= places[u64(2 * node + 1)]:  # The caller sees that the node has gained rows.
            continue
        if record.weight > record.target:
            write(out.records, at, bag)
            write(out.records, at + record.target, _bits(block.target[row]))
        else:
            write(out.records, at, i64(block.target[row]) << BAG_BITS | bag)
        if record.bins > record.weight:
            write(out.records, at + record.weight, _bits(block.weight[row]))
        values, features = tail(flat, row * u64(stride)), tail(all_chosen, u64(node * tried))
        bins = tail(out.records, u64(at + record.bins))
        for c in range(tried):
            bins[c] = values[u64(scalar(np.uint32(features[c])))]


@inline
def _add_found(
    block: Rows,
    fixed: FixedPoint,
    lanes: int,
    found: Array,
    count: int,
    chosen: Array,
    out: Tallies,
) -> None:
    flat, stride, tried = flattened(block.bins), block.bins.shape[1], chosen.shape[1]
    all_chosen, places = flattened(chosen), flattened(out.places)
    for i in range(count):
        row, node, bag = found[i], found[TILE + i], found[2 * TILE + i]
        lane, weight, amount = row_terms(
            fixed, block.target[u64(row)], weight_of(block.weight, row)
        )
        values, features = tail(flat, u64(row * stride)), tail(all_chosen, u64(node * tried))
        own = tail(flattened(out.cells), u64(places[u64(2 * node)] * out.cells.shape[1]))
        for c in range(tried):
            at = i64(values[u64(np.uint32(features[c]))]) * (lanes + 1)
            add_to_cell(own, at, lanes, True, lane, weight * bag, amount * bag)
            own = tail(own, u64(BINS * (lanes + 1)))


@routine
def _empty_pairs(fixed: FixedPoint, slot: int, out: Tallies) -> None:
    """Move one node's pairs to its cells."""
    pairs, cells, lanes = out.pairs[slot], out.cells[slot], out.pairs.shape[1]
    for label in range(lanes):
        units = row_terms(fixed, float(label), 1.0)[1]
        for cell in range(pairs.shape[1]):
            pair, at = i64(scalar(pairs[label, cell])), cell * (lanes + 1)
            pairs[label, cell], weight = 0, (pair >> _HALF) * units
            cells[u64(at)] += weight
            cells[u64(at + label)] += weight * i64(label > 0)
            cells[u64(at + lanes)] += pair & ((1 << _HALF) - 1)


@routine
def _pair_found(
    block: Rows, fixed: FixedPoint, found: Array, count: int, chosen: Array, out: Tallies
) -> None:
    flat, stride, tried = flattened(block.bins), block.bins.shape[1], chosen.shape[1]
    all_chosen, places, pairs = flattened(chosen), flattened(out.places), flattened(out.pairs)
    for i in range(count):
        row, node, pair = found[i], found[TILE + i], found[2 * TILE + i] << _HALF | 1
        values, features = tail(flat, u64(row * stride)), tail(all_chosen, u64(node * tried))
        slot, bits = places[u64(2 * node)], np.uint32(0)
        plane = slot * out.pairs.shape[1] + i64(block.target[u64(row)])
        own = tail(pairs, u64(plane * tried * BINS))
        for c in range(tried):
            value = values[u64(np.uint32(features[c]))]
            own[value] = total = np.uint32(own[value] + pair)
            own, bits = tail(own, u64(BINS)), np.uint32(bits | total)
        if np.int32(bits) < 0:
            _empty_pairs(fixed, slot, out)


@kernel
def add_block(
    paths: NodePaths,
    settings: KernelSettings,
    block: Rows,
    candidates: Array,
    record: Record,
    out: Tallies,
    seen: Seen,
    stripe_tiles: int,
) -> None:
    """Add a block's in-bag rows to the counts of a batch of nodes.

    All trees visit a stripe of rows before the next, which keeps it in cache.
    """
    found, aside = stack_array(FOUND, np.int64), stack_array(FOUND, np.int64)
    stripe = stripe_tiles * TILE
    for start in range(0, len(block.bins), stripe):
        for index in range(len(paths.trees)):
            for first in range(start, min(start + stripe, len(block.bins)), TILE):
                count = find_in_batch(paths, index, settings, block, first, found)
                _note_values(block.bins, block.target, found, count, seen)
                if len(out.records):
                    moved = _set_aside(found, count, out.listed, aside)
                    _list_found(block, aside, moved, candidates, record, out)
                    count -= moved
                if len(out.pairs):
                    _pair_found(block, settings.fixed, found, count, candidates, out)
                elif settings.lanes == 2:
                    _add_found(block, settings.fixed, i64(2), found, count, candidates, out)
                else:
                    _add_found(block, settings.fixed, settings.lanes, found, count, candidates, out)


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
