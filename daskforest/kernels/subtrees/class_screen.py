"""The screen for unweighted classes, under Gini or entropy. See screening.py.

The node's classes are counted in 16 bits each, two to a *plane* of 32-bit slots. Cuts are scored
in float32, and all that come within the rounding error of the best are contenders.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import MAX_BAG_COUNT
from daskforest.kernels.layout import BINS, MISSING
from daskforest.kernels.numba.intrinsics import scalar, tail
from daskforest.kernels.numba.jit import flag, i64, inline, u64
from daskforest.kernels.numba.vectors import (
    VECTOR_BYTES,
    bits,
    filled,
    float_bits,
    floats,
    larger,
    largest,
    load,
    multiply_add,
    repeat_last,
    running_sums,
    store,
    where,
)
from daskforest.kernels.subtrees.node_rows import in_passes
from daskforest.kernels.subtrees.screening import (
    BARRED,
    LEAD,
    LINE,
    RANKED_ROWS,
    Screen,
    Search,
    bin_of,
    list_kept,
)

MOST_WEIGHT = 0xFFFF
_LANES = VECTOR_BYTES // 4
_ASIDE = -2  # where the missing values wait, before slot 0
_ROUNDING = 2.0**-24
# log2(1 + t) for t from 0 to 1, lowest power first, and a bound on its error.
LOG2 = (1.6514671e-05, 1.4414924, -0.70648645, 0.4094703, -0.1874886, 0.043004958)
LOG2_ERROR = 2e-5


class _Lines(NamedTuple):
    """Where a candidate's slots start in each plane."""

    first: int
    planes: int
    step: int


@inline
def _seat_classes(
    total: Array, classes: int, plane_size: int, starts: Array, labels: Array, totals: Array
) -> int:
    """Give each class of the node half a plane. Returns the number of planes."""
    first = total[0]
    for label in range(1, classes):
        first -= scalar(total[label])
    seat = 0
    for label in range(classes):
        units = total[label] if label else first
        starts[label] = 2 * ((seat >> 1) * plane_size + LEAD) + (seat & 1)
        labels[u64(seat)], totals[u64(seat)] = label, units
        seat += i64(units != 0)
    labels[u64(seat)] = totals[u64(seat)] = 0
    return (seat + 1) >> 1


@inline
def _class_and_count(entry: Any) -> tuple[Any, Any]:
    term, counts = entry >> u64(32), u64(MAX_BAG_COUNT + 1)
    return term // counts, term % counts


@in_passes
@inline
def _count_bins(row: Array, size: int, first: int, entry: Any, _later: Any, sums: Any) -> None:
    starts, halves = sums
    label, count = _class_and_count(entry)
    lines = tail(halves, starts[label] + u64(2 * first * LINE))
    for c in range(size):
        lines[u64(2 * c * LINE) + u64(2) * u64(row[c])] += count


@inline
def _count_slots(
    slots: Array, entries: Array, candidates: int, starts: Array, halves: Array
) -> None:
    for i in range(len(entries)):
        label, count = _class_and_count(entries[i])
        lines = tail(halves, starts[label])
        for c in range(candidates):
            lines[u64(2 * (c * LINE + i64(slots[u64(c * RANKED_ROWS + i)])))] += count


@inline
def _accumulate(counts: Array, lines: _Lines, reach: int) -> bool:
    """Turn a candidate's counts into running sums. Returns whether it has missing values."""
    missing = 0
    for plane in range(lines.planes):
        line = lines.first + plane * lines.step
        missing |= counts[u64(line + MISSING)]
        if missing:
            counts[u64(line + _ASIDE)], counts[u64(line + MISSING)] = counts[u64(line + MISSING)], 0
        before = filled(np.int32(0))
        for at in range(line, line + reach, _LANES):
            sums = running_sums(load(counts, at))
            store(counts, at, sums + before)
            before = before + repeat_last(sums)
    return missing != 0


@inline
def rough_log2(number: Any) -> Any:
    """Of a vector of float32. That of 0 is finite."""
    pattern = float_bits(number)
    fraction = floats(pattern & 0x7FFFFF) * 2.0**-23
    value = multiply_add(fraction, LOG2[5], LOG2[4])
    value = multiply_add(multiply_add(value, fraction, LOG2[3]), fraction, LOG2[2])
    value = multiply_add(multiply_add(value, fraction, LOG2[1]), fraction, LOG2[0])
    return value + floats((pattern >> 23) - 127)


@inline
def _add_term(count: Any, entropy: bool, summed: Any) -> Any:
    return multiply_add(count, rough_log2(count) if entropy else count, summed)


@inline
def _score_cuts(
    counts: Array,
    lines: _Lines,
    reach: int,
    side: int,
    totals: Array,
    entropy: bool,
    all_weight: int,
    least: int,
    scores: Array,
) -> Any:
    """Σ count² / weight over both children, or minus their entropies. Returns the best.

    On side 1 the missing values go left, and a slot keeps the better score of its two cuts.
    """
    top = filled(np.float32(BARRED))
    for at in range(0, reach, _LANES):
        weight = left = right = filled(np.float32(0))
        seat = u64(0)
        for plane in range(lines.planes):
            line = lines.first + plane * lines.step
            both = load(counts, line + at)
            if side:
                both = both + counts[u64(line + _ASIDE)]
            first, second = floats(both & MOST_WEIGHT), floats(both >> 16)
            weight = weight + (first + second)
            left = _add_term(first, entropy, _add_term(second, entropy, left))
            first, second = totals[seat] - first, totals[seat + u64(1)] - second
            right = _add_term(first, entropy, _add_term(second, entropy, right))
            seat += u64(2)
        rest = all_weight - weight
        if entropy:
            score = left + right - _add_term(weight, entropy, rest * rough_log2(rest))
        else:
            score = multiply_add(left, rest, right * weight) / (weight * rest)
        score = where((weight >= least) & (rest >= least), score, BARRED)
        if side:
            score = larger(score, load(scores, at))
        store(scores, at, score)
        top = larger(top, score)
    return largest(top)


@inline
def _score_candidates(
    count: int, planes: int, entropy: bool, weight: int, least: int, screen: Screen
) -> Any:
    counts, top = screen.counts, np.float32(BARRED / 2)
    for c in range(count):
        lines, reach = _Lines(c * LINE + LEAD, planes, len(screen.reach) * LINE), screen.reach[c]
        sides, scores = (
            1 + _accumulate(counts, lines, reach),
            tail(screen.rough_scores, u64(c * BINS)),
        )
        for side in range(0 if screen.categorical[c] else sides):
            screen.tops[c] = _score_cuts(
                counts, lines, reach, side, screen.totals, entropy, weight, least, scores
            )
            top = max(top, screen.tops[c])
    return top


@inline
def slack(weight: int, classes: int, entropy: bool) -> float:
    """Twice the most by which a rough score can be wrong.

    A Gini score is at most the weight, and is rounded once for each class and a few times more.
    The counts whose logarithms make up an entropy add up to twice the weight, and none of those
    logarithms is above 16.
    """
    if entropy:
        return 2 * weight * (2 * LOG2_ERROR + 16 * (2 * classes + 8) * _ROUNDING)
    return 2 * weight * (classes + 8) * _ROUNDING


@inline
def _list_slots(
    counts: Array, lines: _Lines, reach: int, scores: Array, bar: Any, listed: Array
) -> Any:
    size, owed = i64(0), u64(0)
    for at in range(0, reach, _LANES):
        contenders = bits(load(scores, at) >= bar)
        if contenders | owed:
            empty = ~u64(0)
            for plane in range(lines.planes):
                line = lines.first + plane * lines.step
                empty &= bits(load(counts, line + at) == load(counts, line + at - 1))
            owed, size = list_kept(contenders, empty, owed, at, i64(_LANES), listed, size)
    return size


@inline
def _write_cells(
    c: int, lines: _Lines, rows: int, bar: Any, search: Search, screen: Screen
) -> None:
    """Write a candidate's coarse histogram. With a `bar` of minus infinity it is whole."""
    listed, counts, width = search.occupied[c], screen.counts, len(search.total)
    scores = tail(screen.rough_scores, u64(c * BINS))
    size = _list_slots(counts, lines, screen.reach[c], scores, bar, listed)
    missing, before = 0, -1
    for plane in range(lines.planes):
        line = lines.first + plane * lines.step
        missing |= i64(counts[u64(line + _ASIDE)] != 0)
    for k in range(1, size + 1 + missing):
        if k > size:
            slot, before, value = _ASIDE, -1, MISSING
        else:
            slot = i64(listed[u64(k)])
            value = bin_of(screen.values, screen.slots, rows, c, slot)
        cell = tail(search.cells, u64((c * BINS + value) * width))
        weight, seat = 0, u64(0)
        for plane in range(lines.planes):
            line = lines.first + plane * lines.step
            both = counts[u64(line + slot)] - counts[u64(line + before)]
            first, second = both & MOST_WEIGHT, (both >> 16) & MOST_WEIGHT
            cell[screen.labels[seat]], cell[screen.labels[seat + u64(1)]] = first, second
            weight += first + second
            seat += u64(2)
        cell[0] = weight
        if width > search.lanes:
            cell[u64(search.lanes)] = weight
        listed[u64(k)], before = value, slot
    search.sizes[c] = size + missing


@inline
def screen_node(picks: Array, entries: Array, count: int, search: Search, screen: Screen) -> None:
    """Write the coarse histograms of a node of at most MOST_WEIGHT, and list their cells."""
    counts, plane_size, weight = screen.counts, len(screen.reach) * LINE, search.total[0]
    planes = _seat_classes(
        search.total, search.lanes, plane_size, screen.starts, screen.labels, screen.totals
    )
    if len(entries) <= RANKED_ROWS:
        _count_slots(screen.slots, entries, count, screen.starts, screen.halves)
    else:
        _count_bins(picks, entries, i64(0), count, (screen.starts, screen.halves))
    if planes == 1 and not search.entropy:  # The commonest case gets code of its own.
        top = _score_candidates(count, i64(1), flag(False), weight, search.least, screen)
    else:
        top = _score_candidates(count, planes, search.entropy, weight, search.least, screen)
    bar = np.float32(top - slack(weight, 2 * planes, search.entropy))
    for c in range(count):
        lines, search.sizes[c] = _Lines(c * LINE + LEAD, planes, plane_size), 0
        if screen.categorical[c] or screen.tops[c] >= bar:
            own_bar = np.float32(-np.inf) if screen.categorical[c] else bar
            _write_cells(c, lines, len(entries), own_bar, search, screen)
        for plane in range(lines.planes):
            line = lines.first + plane * lines.step
            counts[u64(line + _ASIDE)] = 0
            for at in range(line, line + screen.reach[c], _LANES):
                store(counts, scalar(at), filled(np.int32(0)))
