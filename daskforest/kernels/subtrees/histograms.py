"""The histograms of a small node's candidates."""

from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.cells import add_to_cell
from daskforest.kernels.layout import BINS, ENTROPY, KernelSettings
from daskforest.kernels.numba.intrinsics import WORDS, scalar, stack_array, tail, trailing_zeros
from daskforest.kernels.numba.jit import flag, i64, inline, routine, u64
from daskforest.kernels.splitting import Workspace, list_occupied
from daskforest.kernels.subtrees import class_screen, pair_screen
from daskforest.kernels.subtrees.buffers import LINE, PLANE, SubtreeBuffers
from daskforest.kernels.subtrees.node_rows import AT_ONCE, in_passes
from daskforest.kernels.subtrees.screening import RANKED_ROWS, Search, rank_rows

# Up to this many rows, marking the rows' bins is cheaper than sweeping all of them.
_SPARSE_ROWS = 96
_MARK_WORDS = BINS // 64
# From this many rows for each class, it pays to count classes apart and then form the cells.
_ROWS_A_PLANE = 40


@inline
def _add_to_cells(
    row: Array,
    size: int,
    first: int,
    entry: Any,
    lanes: int,
    counted: bool,
    sums: Any,
) -> None:
    terms, term_lanes, cells = sums[:3]
    term, width = entry >> u64(32), lanes + counted
    weight, amount, lane = terms[term, 0], terms[term, 1], i64(term_lanes[term])
    for c in range(size):
        at = ((first + c) * BINS + i64(row[c])) * width
        add_to_cell(cells, at, lanes, counted, lane, weight, amount)


@in_passes
@inline
def _add_rows(row: Array, size: int, first: int, entry: Any, _later: Any, sums: Any) -> None:
    lanes, counted = sums[3:]
    if lanes == 2:  # Without a count of rows, it would have been screened.
        _add_to_cells(row, size, first, entry, i64(2), flag(True), sums)
    else:
        _add_to_cells(row, size, first, entry, lanes, counted, sums)


@routine
def _fill_cells(
    picks: Array,
    entries: Array,
    candidates: int,
    terms: Array,
    term_lanes: Array,
    lanes: int,
    width: int,
    cells: Array,
    work: Workspace,
) -> None:
    _add_rows(picks, entries, i64(0), candidates, (terms, term_lanes, cells, lanes, width > lanes))
    marks = stack_array(_MARK_WORDS, np.uint64)
    for c in range(candidates):
        if len(entries) > _SPARSE_ROWS:
            list_occupied(cells, c, width, work)
            continue
        for word in range(_MARK_WORDS):
            marks[word] = 0
        size = 0
        for i in range(len(entries)):
            value = u64(picks[scalar(u64(i)), c])
            marks[value >> u64(6)] |= u64(1) << (value & u64(63))
        for word in range(_MARK_WORDS):
            occupied = marks[word]
            while occupied:
                size += 1
                work.occupied[c, u64(size)] = word * 64 + i64(trailing_zeros(occupied))
                occupied &= occupied - u64(1)
        work.sizes[c] = size


@in_passes
@inline
def _add_to_planes(row: Array, size: int, first: int, entry: Any, _later: Any, sums: Any) -> None:
    (terms, term_lanes, planes), start = sums
    term = entry >> u64(32)
    weight, plane = (
        terms[term, 0],
        tail(planes, u64(term_lanes[term] * PLANE + (first - start) * LINE)),
    )
    for c in range(size):
        plane[u64(c * LINE) + u64(row[c])] += weight


@routine
def _fill_by_class(
    picks: Array,
    entries: Array,
    candidates: int,
    terms: Array,
    term_lanes: Array,
    total: Array,
    all_planes: Array,
    all_cells: Array,
    work: Workspace,
) -> None:
    """One addition for each row and candidate, where a cell would take two."""
    lanes, weights = len(total), stack_array(BINS, np.int64)
    for c in range(candidates):
        if c % AT_ONCE == 0:
            sums = terms, term_lanes, all_planes
            _add_to_planes(picks, entries, c, min(c + AT_ONCE, candidates), (sums, c))
        planes = tail(all_planes, u64(c % AT_ONCE * LINE))
        cells = tail(all_cells, u64(c * BINS * lanes))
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
                plane, lane = tail(planes, u64(label * PLANE)), tail(cells, u64(label))
                source = plane if label else weights
                for value in listed[1 : size + 1]:
                    lane[u64(scalar(i64(value)) * lanes)] = source[value]
                    plane[value] = 0


@inline
def fill_histograms(
    picks: Array,
    entries: Array,
    candidates: Array,
    total: Array,
    weighted: bool,
    settings: KernelSettings,
    buffers: SubtreeBuffers,
) -> None:
    """Fill the candidates' cells, and list those occupied. A screen fills fewer."""
    rows, lanes, count = len(entries), settings.lanes, len(candidates)
    screen, cells, work, terms = buffers.screen, buffers.cells, buffers.work, buffers.terms
    counts_rows = settings.min_rows > 1
    for c in range(count if settings.level_rows else 0):
        counts_rows |= settings.categorical[u64(candidates[c])]
    # Screens do not count rows, but where each weighs 1 they need not.
    may_screen = not counts_rows or total[0] == rows
    light = buffers.plain_classes and not weighted and total[0] <= class_screen.MOST_WEIGHT
    if may_screen and (light or lanes == 2):
        for c in range(count):
            screen.reach[c] = settings.bins[u64(candidates[c])]
            screen.categorical[c] = settings.categorical[u64(candidates[c])]
        if rows <= RANKED_ROWS:
            rank_rows(picks, rows, count, screen.reach, screen.values, screen.slots)
        least, entropy = max(settings.min_weight, settings.min_rows), settings.criterion == ENTROPY
        search = Search(total, lanes, least, entropy, cells, work.occupied, work.sizes)
        if light:
            class_screen.screen_node(picks, entries, count, search, screen)
        else:
            pair_screen.screen_node(picks, entries, count, terms, search, screen)
    elif len(total) == lanes > 2 and rows > _ROWS_A_PLANE * lanes:
        planes = buffers.planes
        _fill_by_class(picks, entries, count, terms, buffers.lanes, total, planes, cells, work)
    else:
        _fill_cells(picks, entries, count, terms, buffers.lanes, lanes, len(total), cells, work)


@inline
def _clear_cells(count: int, width: int, reach: int, cells: Array, work: Workspace) -> None:
    """A constant `reach`, which may pass the end of a cell, spares a call for each."""
    for c in range(count):
        for i in range(work.sizes[c]):
            at = (c * BINS + work.occupied[c, u64(i + 1)]) * width
            for lane in range(reach):
                cells[u64(at + lane)] = 0


@inline
def clear_histograms(count: int, width: int, cells: Array, work: Workspace) -> None:
    if width == 2:
        _clear_cells(count, i64(2), i64(2), cells, work)
    elif width <= WORDS:
        _clear_cells(count, width, i64(WORDS), cells, work)
    else:
        _clear_cells(count, width, width, cells, work)
