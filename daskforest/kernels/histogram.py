"""Class histograms of candidate inputs: for each node and candidate, a cell for each bin."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import (
    MAX_BAG_COUNT,
    ORDER,
    combine,
    next_input,
    restore_inputs,
    stream_key,
)
from daskforest.kernels.intrinsics import add_pair, flattened, scalar, stack_array, tail
from daskforest.kernels.jit import i64, inline, kernel, u64
from daskforest.kernels.layout import BINS, FixedPoint, KernelSettings, NodePaths, Rows
from daskforest.kernels.routing import TILE, find_in_batch

FOUND = 3 * TILE
# The draws of fewer rows than this fit in the low half of a packed lane.
MAX_PACKED_ROWS = (1 << 32) // (MAX_BAG_COUNT + 1)
_HIGH_BITS = np.uint64(0x8080808080808080)
_LOW_BITS = np.uint64(0x0101010101010101)


class Histograms(NamedTuple):
    cells: Array  # int64[nodes, candidates, BINS, lanes + 1]
    # The OR and the AND of each node's rows, with the target's bits as the last word. They differ
    # exactly where a column varies.
    bits_or: Array  # uint64[nodes, words + 1]
    bits_and: Array  # uint64[nodes, words + 1]


class Watch(NamedTuple):
    find_constants: Array  # bool[nodes]: whether to take the inputs' OR and AND, or the target's
    settled: Array  # bool[nodes], scratch: all that is wanted is known to vary


@inline
def row_terms(fixed: FixedPoint, target: float, weight: float) -> tuple[Any, Any, Any]:
    """What one row adds to a cell: its lane, its weight for lane 0 and its amount for the lane."""
    if len(fixed.class_weights):
        label = i64(target)
        units = max(1, i64(weight * fixed.class_weights[u64(label)] * fixed.weight_scale + 0.5))
        return label, units, units * i64(label > 0)
    units = max(1, i64(weight * fixed.weight_scale + 0.5))
    return 1, units, i64(np.rint((target - fixed.centre) * fixed.target_scale * units))


@inline
def weight_of(weights: Array, row: int) -> Any:
    return weights[u64(row)] if len(weights) else 1.0


@inline
def add_to_cell(
    cells: Array, at: int, lanes: int, counted: bool, lane: int, weight: int, amount: int
) -> None:
    """Add a row to the cell that starts at `at`."""
    if lanes == 2:
        add_pair(cells, at, weight, amount)
    else:
        cells[u64(at)] += weight
        cells[u64(at + lane)] += amount
    if counted:
        cells[u64(at + lanes)] += 1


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
            if not constant[node, feature]:
                candidates[node, found] = feature
                found += 1
        restore_inputs(position, inputs[0], inputs[1])
        for rest in range(found, candidates.shape[1]):
            candidates[node, rest] = -1


@inline
def _all_vary(bits_or: Array, bits_and: Array, node_index: int, padding: Any) -> bool:
    last = bits_or.shape[1] - 2
    for word in range(last + 1):
        differing = bits_or[node_index, word] & ~bits_and[node_index, word]
        if word == last:
            differing |= padding
        if (differing - _LOW_BITS) & ~differing & _HIGH_BITS:  # Some byte is zero.
            return False
    return bool(bits_or[node_index, last + 1] & ~bits_and[node_index, last + 1])


@inline
def _add_found(
    block: Rows,
    fixed: FixedPoint,
    lanes: int,
    found: Array,
    count: int,
    chosen: Array,
    cells: Array,
) -> None:
    flat, stride, tried = flattened(block.bins), block.bins.shape[1], chosen.shape[1]
    all_chosen = flattened(chosen)
    for i in range(count):
        row, node_index, bag = found[i], found[TILE + i], found[2 * TILE + i]
        lane, weight, amount = row_terms(
            fixed, block.target[u64(row)], weight_of(block.weight, row)
        )
        values, features = tail(flat, u64(row * stride)), tail(all_chosen, u64(node_index * tried))
        own = tail(cells, u64(node_index * tried * BINS * (lanes + 1)))
        for c in range(tried):
            at = i64(values[u64(np.uint32(features[c]))]) * (lanes + 1)
            add_to_cell(own, at, lanes, True, lane, weight * bag, amount * bag)
            own = tail(own, u64(BINS * (lanes + 1)))


@inline
def _add_found_packed(block: Rows, found: Array, count: int, chosen: Array, cells: Array) -> None:
    flat, stride, tried = flattened(block.bins), block.bins.shape[1], chosen.shape[1]
    all_chosen, all_cells, width = flattened(chosen), flattened(cells), cells.shape[-1]
    for i in range(count):
        row, node_index, packed = found[i], found[TILE + i], found[2 * TILE + i] + (1 << 32)
        values, features = tail(flat, u64(row * stride)), tail(all_chosen, u64(node_index * tried))
        own = tail(all_cells, u64(node_index * tried * BINS * width + i64(block.target[u64(row)])))
        for c in range(tried):
            own[u64(values[u64(np.uint32(features[c]))] * width)] += packed
            own = tail(own, u64(BINS * width))


@kernel
def unpack_cells(fixed: FixedPoint, cells: Array) -> None:
    """Turn packed cells[cell, lane] into ordinary ones."""
    lanes = cells.shape[1] - 1
    for cell in range(len(cells)):
        weight = rows = 0
        for label in range(lanes):
            rows += scalar(cells[cell, label]) >> 32
        for label in range(lanes if rows else 0):
            cells[cell, label] &= 0xFFFFFFFF
            cells[cell, label] *= row_terms(fixed, float(label), 1.0)[1]
            weight += cells[cell, label]
        if rows:
            cells[cell, 0], cells[cell, lanes] = weight, rows


@inline
def _note_values(
    block: Rows, inputs: int, found: Array, count: int, out: Histograms, watch: Watch
) -> None:
    find_constants, settled = watch
    words, target_bits = block.bins.view(np.uint64), block.target.view(np.uint64)
    last = words.shape[1]
    for i in range(count):
        row, node_index = u64(found[i]), u64(found[TILE + i])
        if not settled[node_index]:
            for word in range(last if find_constants[node_index] else 0):
                bits = scalar(words[row, word])
                out.bits_or[node_index, word] |= bits
                out.bits_and[node_index, word] &= bits
            out.bits_or[node_index, last] |= target_bits[row]
            out.bits_and[node_index, last] &= target_bits[row]
    if count:
        padding = ~(~u64(0) >> u64(8 * (8 * last - inputs)))
        for i in (0, count // 2, count - 1):
            node_index = found[TILE + i]
            settled[node_index] = settled[node_index] or _all_vary(
                out.bits_or, out.bits_and, node_index, padding
            )


@kernel
def add_block(
    paths: NodePaths,
    settings: KernelSettings,
    block: Rows,
    candidates: Array,
    out: Histograms,
    watch: Watch,
    stripe_tiles: int,
    packed: bool,
) -> None:
    """Add a block's in-bag rows to the histograms of a batch of nodes.

    All trees visit a stripe of rows before the next, which keeps it in cache. Unweighted rows of
    classes can be `packed`: one addition counts them and their draws, in their class's lane.
    """
    found = stack_array(FOUND, np.int64)
    cells, stripe = flattened(out.cells), stripe_tiles * TILE
    for start in range(0, len(block.bins), stripe):
        for index in range(len(paths.trees)):
            for first in range(start, min(start + stripe, len(block.bins)), TILE):
                count = find_in_batch(paths, index, settings, block, first, found)
                if packed:
                    _add_found_packed(block, found, count, candidates, out.cells)
                elif settings.lanes == 2:
                    _add_found(block, settings.fixed, i64(2), found, count, candidates, cells)
                else:
                    _add_found(
                        block, settings.fixed, settings.lanes, found, count, candidates, cells
                    )
                _note_values(block, len(settings.categorical), found, count, out, watch)


@kernel
def add_cells(places: Array, values: Array, cells: Array) -> None:
    """cells[places] += values, without NumPy's temporary copies."""
    for i in range(len(places)):
        for lane in range(values.shape[1]):
            cells[places[i], lane] += values[i, lane]
