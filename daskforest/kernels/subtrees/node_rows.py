"""A small node's rows: their *entries*, and their *picks*.

A row's entry is the offset of its bins, and in the high 32 bits the number of its terms. Its picks
are the bins of the node's candidates alone, and they lie in the order of the entries.

The node's rows lie scattered, so they are visited once, by a loop so short that many cache misses
overlap. Counting and parting then read the picks in sequence. A byte shuffle takes eight picks
from a row at once. The plain loops beside the vector ones give the same results.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import MISSING_LEFT, NUMERIC_RULES
from daskforest.kernels.numba.intrinsics import (
    flattened,
    ones,
    peek,
    prefetch,
    prefetch_far,
    scalar,
    stack_array,
    tail,
    write,
)
from daskforest.kernels.numba.jit import i64, inline, routine, u64
from daskforest.kernels.numba.shuffles import AVAILABLE, RUN, SPAN, pick_eight, rearranged
from daskforest.kernels.numba.vectors import VECTOR_BYTES, bits, load, store

AHEAD = 96  # entries that are on their way to the cache, and so the padding of their array
# Up to this many candidates are counted in one pass over the picks.
AT_ONCE = 7
_WORD = 8
_LONGEST = 4 * SPAN  # of the rows that are shuffled
_NONE = 0x80  # A shuffle gives 0 for this index.
_LANES = VECTOR_BYTES // _WORD
# For each mask of the lanes that go right: the lanes that go left, and then those.
_ORDERS = np.argsort(np.arange(1 << _LANES)[:, None] >> np.arange(_LANES) & 1, kind="stable")
_PARTED = (2 * _ORDERS[..., None] + [0, 1]).astype(np.uint8).ravel()  # in halves of lanes


@inline
def offset(entry: Any) -> Any:
    return entry & u64(0xFFFFFFFF)


@inline
def entry_ahead(entries: Array, i: int) -> Any:
    """A later entry, or past the end any number. It is good for a prefetch alone."""
    return peek(entries, i + AHEAD)


@inline
def entry_at(bins: Array, entries: Array, i: int, ends: tuple[Any, Any]) -> Any:
    """entries[i]. Meanwhile two bytes of a later row start on their way into the cache."""
    ahead = offset(entry_ahead(entries, i))
    prefetch(bins, ahead + ends[0])
    prefetch(bins, ahead + ends[1])
    return entries[u64(i)]


def pick_bytes(candidates: int) -> int:
    return -(-candidates // _WORD) * _WORD


@inline
def _shuffle_rows(
    bins: Array, width: int, entries: Array, indices: Array, spans: int, out: Array, stride: int
) -> None:
    last = u64(len(bins) - spans * SPAN)
    ends = tail(bins, u64(width - 1))
    for i in range(len(entries)):
        later, at = offset(entry_ahead(entries, i)), offset(entries[i])
        prefetch_far(bins, later)
        if spans > 1:
            prefetch_far(ends, later)
        picked = 0
        if at <= last:
            picked = pick_eight(bins, at, indices, spans)
        else:  # The spans would reach beyond the table.
            for place in range(spans * SPAN):
                if scalar(indices[place]) != _NONE:
                    value = bins[at + u64(place & -RUN) + u64(indices[place])]
                    picked |= i64(value) << 8 * (place % RUN)
        write(out, i * stride, picked)


@inline
def _copy_picks(bins: Array, entries: Array, candidates: Array, out: Array, stride: int) -> None:
    for i in range(len(entries)):
        row, own = tail(bins, offset(entries[i])), tail(out, u64(i * stride))
        ahead = offset(entries[u64(min(i + 4, len(entries) - 1))])
        for c in range(len(candidates)):
            feature = scalar(u64(candidates[c]))
            prefetch_far(bins, ahead + feature)
            own[c] = row[feature]


@routine
def pick_bins(bins: Array, entries: Array, candidates: Array, picks: Array) -> None:
    """Set picks[i, c] to the bin of candidate c in the row of entry i."""
    flat, width, out, stride = flattened(bins), bins.shape[1], flattened(picks), picks.shape[1]
    if not AVAILABLE or width > _LONGEST or len(flat) < _LONGEST:
        _copy_picks(flat, entries, candidates, out, stride)
        return
    indices = stack_array(_LONGEST, np.uint8)
    for first in range(0, len(candidates), _WORD):
        for place in range(_LONGEST):
            indices[place] = _NONE
        for c in range(min(_WORD, len(candidates) - first)):
            feature = scalar(u64(candidates[u64(first + c)]))
            indices[(feature & ~u64(RUN - 1)) + u64(c)] = feature % u64(RUN)
        own = tail(out, u64(first))
        if width <= SPAN:
            _shuffle_rows(flat, width, entries, indices, 1, own, stride)
        elif width <= 2 * SPAN:
            _shuffle_rows(flat, width, entries, indices, 2, own, stride)
        else:
            _shuffle_rows(flat, width, entries, indices, 4, own, stride)


def in_passes(add_row: Callable[..., None]) -> Callable[[Array, Array, int, int, Any], None]:
    """Make a routine `(picks, entries, first, stop, sums)` that counts a range of candidates.

    It calls `add_row(bins, size, first, entry, later entry, sums)` with the bins of `size`
    candidates from the `first`. Each size has a loop of its own, in which `add_row` is unrolled.
    """

    @inline
    def one_pass(picks: Array, entries: Array, size: int, first: int, sums: Any) -> None:
        row, stride = tail(flattened(picks), u64(first)), u64(picks.shape[1])
        for i in range(len(entries)):
            add_row(row, size, first, entries[i], entry_ahead(entries, i), sums)
            row = tail(row, stride)

    @routine
    def passes(picks: Array, entries: Array, first: int, stop: int, sums: Any) -> None:
        while first < stop:
            size = stop - first
            size = 6 if size > 8 else 4 if size == 8 else 1 if size == 2 else size
            if size == 7:
                one_pass(picks, entries, i64(7), first, sums)
            elif size == 6:
                one_pass(picks, entries, i64(6), first, sums)
            elif size == 5:
                one_pass(picks, entries, i64(5), first, sums)
            elif size == 4:
                one_pass(picks, entries, i64(4), first, sums)
            elif size == 3:
                one_pass(picks, entries, i64(3), first, sums)
            else:
                one_pass(picks, entries, i64(1), first, sums)
            first += size

    return passes


@routine
def partition(picks: Array, c: int, rule: int, subset: Array, entries: Array, out: Array) -> Any:
    """Copy the left child's entries to the front of `out` and the right's to its back."""
    # Adding 1 to a byte wraps MISSING round to 0, and so to the left.
    shift = np.uint8(rule >= MISSING_LEFT)
    threshold = np.uint8(rule + shift)
    # Writing to both ends spares a choice. The wrong copies are overwritten later.
    front, done, size = u64(0), i64(0), len(entries)
    if AVAILABLE and picks.shape[1] == _WORD and rule < NUMERIC_RULES:
        words = flattened(picks).view(np.int64)
        while done + 2 * _LANES <= size:
            right = bits(((load(words, done) >> 8 * c) + shift) & 0xFF > threshold)
            parted = rearranged(load(entries, done), _PARTED, right * u64(2 * _LANES))
            store(out, i64(front), parted)
            store(out, size - done + i64(front) - _LANES, parted)
            front, done = front + u64(_LANES) - ones(right), done + _LANES
    column = tail(flattened(picks), u64(c))
    for i in range(done, size):
        value = column[u64(i * picks.shape[1])]
        out[front] = out[u64(size - 1 - i) + front] = entries[u64(i)]
        if rule >= NUMERIC_RULES:
            front += u64(~subset[u64(value >> 3)] >> (value & 7) & 1)
        else:
            front += u64(np.uint8(value + shift) <= threshold)
    return i64(front)
