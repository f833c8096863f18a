"""The histograms of a small node's candidates."""

from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.entries import (
    AT_ONCE,
    LINE,
    MARK_WORDS,
    PLANE,
    SubtreeBuffers,
    entry_at,
    offset,
)
from daskforest.kernels.histogram import add_to_cell
from daskforest.kernels.intrinsics import (
    WORDS,
    flattened,
    is_last,
    scalar,
    stack_array,
    tail,
    trailing_zeros,
)
from daskforest.kernels.jit import flag, i64, inline, routine, u64
from daskforest.kernels.layout import BINS, NARROW_MOST, KernelSettings, Rows
from daskforest.kernels.splitting import list_occupied

# Up to this many rows, marking bins as they fill is cheaper than sweeping all of them.
_SPARSE_ROWS = 96
# From this many rows for each class, it pays to count classes apart and then form the cells.
_ROWS_A_PLANE = 40
# Narrow cells scan faster than planes but fill more slowly, so they serve up to this weight.
_NARROW_WEIGHT = min(4000, NARROW_MOST)


@inline
def _add_rows(
    bins: Array,
    entries: Array,
    terms: Array,
    first: int,
    count: int,
    lanes: int,
    counted: bool,
    mark: bool,
    buffers: SubtreeBuffers,
) -> None:
    """Fill the histograms of `count` candidates, a constant, from the `first`."""
    width = lanes + counted
    features = stack_array(AT_ONCE, np.uint64)
    for c in range(count):
        features[c] = buffers.candidates[u64(first + c)]
    cells, marks = buffers.cells[first * BINS * width :], buffers.marks[first * MARK_WORDS :]
    for i in range(len(entries)):
        entry = entries[i] if mark else entry_at(bins, entries, i, (features[0], features[0]))
        term = entry >> u64(32)
        weight, amount = terms[term, 0], terms[term, 1]
        lane, row = i64(buffers.lanes[term]), tail(bins, offset(entry))
        for c in range(count):
            value = i64(row[features[c]])
            add_to_cell(cells, (c * BINS + value) * width, lanes, counted, lane, weight, amount)
            if mark:
                marks[u64(c * MARK_WORDS + (value >> 6))] |= u64(1) << u64(value & 63)


@inline
def _add_in_passes(
    bins: Array,
    entries: Array,
    terms: Array,
    count: int,
    lanes: int,
    counted: bool,
    mark: bool,
    buffers: SubtreeBuffers,
) -> None:
    first = 0
    while first < count:
        step = count - first if count - first <= 6 else 4
        # The size of each pass must be a constant.
        if step == 6:
            _add_rows(bins, entries, terms, first, i64(6), lanes, counted, mark, buffers)
        elif step == 5:
            _add_rows(bins, entries, terms, first, i64(5), lanes, counted, mark, buffers)
        elif step == 4:
            _add_rows(bins, entries, terms, first, i64(4), lanes, counted, mark, buffers)
        elif step == 3:
            _add_rows(bins, entries, terms, first, i64(3), lanes, counted, mark, buffers)
        else:
            step = 1
            _add_rows(bins, entries, terms, first, i64(1), lanes, counted, mark, buffers)
        first += step


@inline
def _ends(features: Array) -> tuple[Any, Any]:
    low = high = features[0]
    for feature in features:
        low, high = min(low, feature), max(high, feature)
    return u64(low), u64(high)


@inline
def _add_to_planes(
    bins: Array, entries: Array, first: int, count: int, buffers: SubtreeBuffers
) -> None:
    features = stack_array(AT_ONCE, np.uint64)
    for c in range(AT_ONCE):
        features[c] = scalar(u64(buffers.candidates[u64(min(first + c, count - 1))]))
    ends = _ends(buffers.candidates[first:count])
    for i in range(len(entries)):
        entry = entry_at(bins, entries, i, ends)
        term = entry >> u64(32)
        weight, row = buffers.terms[term, 0], tail(bins, offset(entry))
        plane = tail(buffers.planes, u64(buffers.lanes[term] * PLANE))
        for c in range(AT_ONCE):
            plane[u64(c * LINE) + u64(row[features[c]])] += weight
            if is_last(c, count - first):
                break


@routine
def _fill_by_class(
    bins: Array, entries: Array, count: int, total: Array, buffers: SubtreeBuffers
) -> None:
    """One addition for each row and candidate, where a cell would take two."""
    work, lanes = buffers.work, len(total)
    weights = stack_array(BINS, np.int64)
    for first in range(0, count, AT_ONCE):
        _add_to_planes(bins, entries, first, count, buffers)
        for c in range(first, min(first + AT_ONCE, count)):
            planes, cells = buffers.planes[(c - first) * LINE :], buffers.cells[c * BINS * lanes :]
            for value in range(BINS):
                weights[value] = 0
            for label in range(lanes):
                if total[label]:
                    for value in range(BINS):
                        weights[value] += planes[u64(label * PLANE + value)]
            listed, size = work.occupied[c], 0
            for start in range(0, BINS, 32):
                some = 0
                for value in range(32):
                    some |= weights[u64(start + value)]
                if some:
                    for value in range(start, start + 32):
                        listed[u64(size + 1)] = value
                        size += i64(weights[u64(value)] != 0)
            work.sizes[c] = size
            for label in range(lanes):
                if total[label]:
                    plane, lane = planes[label * PLANE :], cells[label:]
                    source = plane if label else weights
                    for value in listed[1 : size + 1]:
                        lane[u64(scalar(i64(value)) * lanes)] = source[value]
                        plane[value] = 0


@routine
def _fill_cells(
    bins: Array,
    entries: Array,
    terms: Array,
    count: int,
    lanes: int,
    counted: bool,
    buffers: SubtreeBuffers,
) -> None:
    work, sparse = buffers.work, len(entries) <= _SPARSE_ROWS
    no, yes = flag(False), flag(True)
    if lanes == 2 and not counted:
        if sparse:
            _add_in_passes(bins, entries, terms, count, i64(2), no, yes, buffers)
        else:
            _add_in_passes(bins, entries, terms, count, i64(2), no, no, buffers)
    else:
        _add_in_passes(bins, entries, terms, count, lanes, counted, sparse, buffers)
    if not sparse:
        for c in range(count):
            list_occupied(buffers.cells, c, lanes + counted, work)
        return
    for c in range(count):
        size = 0
        for word in range(MARK_WORDS):
            marks = buffers.marks[c * MARK_WORDS + word]
            buffers.marks[c * MARK_WORDS + word] = 0
            while marks:
                size += 1
                work.occupied[c, u64(size)] = word * 64 + i64(trailing_zeros(marks))
                marks &= marks - u64(1)
        work.sizes[c] = size


@inline
def _clear_cells(count: int, width: int, reach: int, buffers: SubtreeBuffers) -> None:
    """A constant `reach`, which may pass the end of a cell, spares a call for each."""
    for c in range(count):
        for i in range(buffers.work.sizes[c]):
            at = (c * BINS + buffers.work.occupied[c, u64(i + 1)]) * width
            for lane in range(reach):
                buffers.cells[u64(at + lane)] = 0


@inline
def _can_be_narrow(
    settings: KernelSettings, count: int, total: Array, buffers: SubtreeBuffers
) -> bool:
    narrow = len(buffers.narrow) > 0 and total[0] <= _NARROW_WEIGHT
    for c in range(count if narrow else 0):
        narrow &= not settings.categorical[buffers.candidates[c]]
    return narrow


@inline
def fill_histograms(
    rows: Rows,
    entries: Array,
    count: int,
    settings: KernelSettings,
    total: Array,
    buffers: SubtreeBuffers,
) -> int:
    """Fill the cells of `count` candidates, and list those occupied. Returns a cell's width."""
    bins, lanes = flattened(rows.bins), settings.lanes
    if len(rows.weight) == 0 and _can_be_narrow(settings, count, total, buffers):
        _fill_cells(bins, entries, buffers.narrow, count, i64(2), flag(False), buffers)
        return 2
    if len(total) == lanes > 2 and len(entries) > _ROWS_A_PLANE * lanes:
        _fill_by_class(bins, entries, count, total, buffers)
    else:
        _fill_cells(bins, entries, buffers.terms, count, lanes, len(total) > lanes, buffers)
    return len(total)


@inline
def clear_histograms(count: int, width: int, buffers: SubtreeBuffers) -> None:
    if width == 2:
        _clear_cells(count, i64(2), i64(2), buffers)
    elif width <= WORDS:
        _clear_cells(count, width, i64(WORDS), buffers)
    else:
        _clear_cells(count, width, width, buffers)
