"""Screening: vector code finds a node's *contenders*, the few cuts that may be its best.

A screen sums a candidate's rows in *slots*, which are its bins or, in a node of few rows, their
ranks. It scores the cut after every slot, and hands on a coarse histogram. That has exact cells
which end at each contender, at the occupied bin after it and at the missing values. Each of its
cuts is a true cut of the node, so `best_split` decides as it would from the whole histogram.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import BINS, MISSING, KernelSettings
from daskforest.kernels.numba.intrinsics import scalar, tail, trailing_zeros
from daskforest.kernels.numba.jit import i64, inline, u64
from daskforest.kernels.numba.vectors import (
    VECTOR_BYTES,
    aligned_array,
    bits,
    filled,
    load,
    store,
    where,
)

# Ranking compares all pairs of rows, which pays up to this many.
RANKED_ROWS = 64
# Each candidate's slots follow some zeros. The last is the sum before slot 0, and the missing
# values are set aside in the others.
LEAD = 16
LINE = LEAD + BINS
# The score of a cut that leaves too little on one side.
BARRED = -1e30


class Search(NamedTuple):
    """What a screen must know of a node, and where its coarse histograms go."""

    total: Array  # int64[width]: the node's cell
    lanes: int
    least: int  # weight of a child
    entropy: bool
    cells: Array
    occupied: Array  # as in splitting.Workspace
    sizes: Array


class Screen(NamedTuple):
    values: Array  # uint8[candidates × RANKED_ROWS]: the bin of each row of a small node
    slots: Array  # uint8[the same]: its slot
    reach: Array  # int64[candidates]: the number of slots, apart from MISSING
    categorical: Array  # bool[candidates]; these are not screened
    counts: Array  # int32[planes × candidates × LINE], all zero between nodes: see class_screen
    halves: Array  # uint16: the same memory
    starts: Array  # uint64[classes]: where a class begins in `halves`
    labels: Array  # uint64[classes + 1]: the classes that the node has
    totals: Array  # float32[classes + 1]: their weights
    rough_scores: Array  # float32[candidates × BINS]
    tops: Array  # float32[candidates]: the best of each
    pairs: Array  # int64[candidates × LINE × 2], all zero between nodes: see pair_screen
    scores: Array  # float64[2 × BINS]: of the best candidate so far, and of the next


def new_screen(settings: KernelSettings) -> Screen:
    candidates, classes = settings.max_features, len(settings.fixed.class_weights)
    counts = aligned_array((classes + 1) // 2 * candidates * LINE, np.int32)
    return Screen(
        aligned_array(candidates * RANKED_ROWS, np.uint8),
        aligned_array(candidates * RANKED_ROWS, np.uint8),
        np.zeros(candidates, np.int64),
        np.zeros(candidates, np.bool_),
        counts,
        counts.view(np.uint16),
        np.zeros(classes, np.uint64),
        np.zeros(classes + 1, np.uint64),
        np.zeros(classes + 1, np.float32),
        aligned_array(candidates * BINS, np.float32),
        np.zeros(candidates, np.float32),
        aligned_array(candidates * LINE * 2 if settings.lanes == 2 else 0, np.int64),
        aligned_array(2 * BINS, np.float64),
    )


@inline
def rank_rows(
    picks: Array, rows: int, count: int, reach: Array, values: Array, slots: Array
) -> None:
    """Set the slots of a small node's rows, and shorten each candidate's reach to them."""
    for c in range(count):
        own = tail(values, u64(c * RANKED_ROWS))
        for i in range(rows):
            own[i] = picks[scalar(u64(i)), c]
    for c in range(count):
        ranked, reach[c] = rows < reach[c], min(rows, reach[c])
        for at in range(c * RANKED_ROWS, c * RANKED_ROWS + rows, VECTOR_BYTES):
            found = some = load(values, at)
            if ranked:
                ranks = filled(np.uint8(0))
                for i in range(rows):
                    ranks = where(some > values[u64(c * RANKED_ROWS + i)], ranks + 1, ranks)
                found = where(some == MISSING, some, ranks)
            store(slots, at, found)


@inline
def bin_of(values: Array, slots: Array, rows: int, candidate: int, slot: int) -> Any:
    """The bin that an occupied slot stands for."""
    if rows > RANKED_ROWS:
        return slot
    at = candidate * RANKED_ROWS
    while True:
        found = bits(load(slots, at) == slot)
        if found:
            return i64(values[u64(at + i64(trailing_zeros(found)))])
        at += VECTOR_BYTES


@inline
def list_kept(
    contenders: Any, empty: Any, owed: Any, at: int, lanes: int, listed: Array, size: int
) -> tuple[Any, int]:
    """Add to `listed` the slots of one vector that the coarse histogram keeps.

    `owed` is 1 while a contender lacks its next occupied slot. Returns that and the list's size.
    """
    contenders &= ~empty
    # The carry of an addition runs through empty slots, and stops at the next occupied one.
    following = (contenders << u64(1) | owed) + empty
    kept = (contenders | following) & ~empty & u64((1 << lanes) - 1)
    while kept:
        size += 1
        listed[u64(size)] = at + i64(trailing_zeros(kept))
        kept &= kept - u64(1)
    return following >> u64(lanes), size
