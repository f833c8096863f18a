"""The screen for cells of two lanes: a numeric target, or two weighted classes. See screening.py.

Its scores are those of `criteria` to the last bit, so only the first best candidate contends.
"""

from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import BINS, MISSING
from daskforest.kernels.numba.intrinsics import add_pair, prefetch_far, scalar, tail
from daskforest.kernels.numba.jit import i64, inline, u64
from daskforest.kernels.numba.vectors import (
    VECTOR_BYTES,
    bits,
    filled,
    floats,
    larger,
    largest,
    load,
    repeat_last,
    running_sums,
    store,
    unzip,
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

_LANES = VECTOR_BYTES // 8
_ASIDE = -2  # where the missing values wait, before slot 0


@in_passes
@inline
def _add_bins(row: Array, size: int, first: int, entry: Any, later: Any, sums: Any) -> None:
    terms, pairs = sums
    prefetch_far(terms, u64(2) * (later >> u64(32)))
    weight, amount = terms[entry >> u64(32), 0], terms[entry >> u64(32), 1]
    for c in range(size):
        add_pair(pairs, 2 * ((first + c) * LINE + LEAD + i64(row[c])), weight, amount)


@inline
def _add_slots(slots: Array, entries: Array, candidates: int, terms: Array, pairs: Array) -> None:
    for i in range(len(entries)):
        term = entries[i] >> u64(32)
        weight, amount = terms[term, 0], terms[term, 1]
        for c in range(candidates):
            slot = i64(slots[u64(c * RANKED_ROWS + i)])
            add_pair(pairs, 2 * (c * LINE + LEAD + slot), weight, amount)


@inline
def _score(weight: Any, amount: Any, total: Array, least: int) -> Any:
    rest = total[0] - weight
    left, right = floats(weight), floats(rest)
    gap = floats(amount) * right - floats(total[1] - amount) * left
    return where((weight >= least) & (rest >= least), gap * gap / (left * right), BARRED)


@inline
def _score_cuts(
    pairs: Array, line: int, reach: int, total: Array, least: int, scores: Array
) -> Any:
    """Turn a candidate's pairs into running sums, and score its cuts. Returns the best.

    The sums lie in vectors of weights and of amounts in turn. With missing values, a slot keeps
    the better score of its two cuts.
    """
    missing_weight = pairs[u64(line + 2 * MISSING)]
    missing_amount = pairs[u64(line + 2 * MISSING + 1)]
    if missing_weight:
        add_pair(pairs, line + 2 * MISSING, -missing_weight, -missing_amount)
        add_pair(pairs, line + _ASIDE, missing_weight, missing_amount)
    weight = amount = filled(i64(0))
    top = filled(np.float64(BARRED))
    for slot in range(0, reach, _LANES):
        at = line + 2 * slot
        weights, amounts = unzip(load(pairs, at), load(pairs, at + _LANES))
        weight = repeat_last(weight) + running_sums(weights)
        amount = repeat_last(amount) + running_sums(amounts)
        store(pairs, at, weight)
        store(pairs, at + _LANES, amount)
        score = _score(weight, amount, total, least)
        if missing_weight:
            other = _score(weight + missing_weight, amount + missing_amount, total, least)
            score = larger(score, other)
        store(scores, slot, score)
        top = larger(top, score)
    return largest(top)


@inline
def _write_cells(
    c: int, rows: int, scores: Array, bar: float, search: Search, screen: Screen
) -> None:
    """Write a candidate's coarse histogram. With a `bar` of minus infinity it is whole."""
    width, listed, line = len(search.total), search.occupied[c], 2 * (c * LINE + LEAD)
    pairs, size, owed = screen.pairs, i64(0), u64(0)
    for slot in range(0, screen.reach[c], _LANES):
        contenders = bits(load(scores, slot) >= bar)
        if contenders | owed:
            at = line + 2 * slot
            # The weight before a vector's first lane lies beyond a vector of amounts.
            empty = bits(load(pairs, at) == load(pairs, at - 1)) & ~u64(1)
            empty |= u64(pairs[u64(at)] == pairs[u64(at - _LANES - 1)])
            owed, size = list_kept(contenders, empty, owed, slot, i64(_LANES), listed, size)
    missing = i64(pairs[u64(line + _ASIDE)] != 0)
    weight_before = amount_before = 0
    for k in range(1, size + 1 + missing):
        if k > size:
            weight, amount = pairs[u64(line + _ASIDE)], pairs[u64(line + _ASIDE + 1)]
            value, weight_before, amount_before = MISSING, 0, 0
        else:
            slot = i64(listed[u64(k)])
            at = line + slot + (slot & -_LANES)
            weight, amount = pairs[u64(at)], pairs[u64(at + _LANES)]
            value = bin_of(screen.values, screen.slots, rows, c, slot)
        cell = tail(search.cells, u64((c * BINS + value) * width))
        cell[u64(width - 1)] = cell[0] = weight - weight_before  # The last lane may count rows.
        cell[1] = amount - amount_before
        listed[u64(k)], weight_before, amount_before = value, weight, amount
    search.sizes[c] = size + missing


@inline
def screen_node(
    picks: Array, entries: Array, count: int, terms: Array, search: Search, screen: Screen
) -> None:
    """Write the coarse histograms of a node, and list their cells. Entropy gets whole ones."""
    pairs = screen.pairs
    if len(entries) <= RANKED_ROWS:
        _add_slots(screen.slots, entries, count, terms, pairs)
    else:
        _add_bins(picks, entries, i64(0), count, (terms, pairs))
    best, winner, spare = BARRED, -1, 0
    for c in range(count):
        line, scores = 2 * (c * LINE + LEAD), tail(screen.scores, u64(spare))
        top = _score_cuts(pairs, line, screen.reach[c], search.total, search.least, scores)
        if (top > best) & ~screen.categorical[c]:
            best, winner, spare = top, c, BINS - spare
    scores = tail(screen.scores, u64(BINS - spare))
    for c in range(count):
        whole, search.sizes[c] = search.entropy | screen.categorical[c], 0
        if whole or c == winner:
            _write_cells(c, len(entries), scores, -np.inf if whole else best, search, screen)
        line, used = 2 * (c * LINE + LEAD), (screen.reach[c] + _LANES - 1) & -_LANES
        for at in range(line - _LANES, line + 2 * used, _LANES):
            store(pairs, scalar(at), filled(i64(0)))
