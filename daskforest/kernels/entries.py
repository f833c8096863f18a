"""How a small node lists its rows, and the space that it grows in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import MAX_BAG_COUNT
from daskforest.kernels.intrinsics import (
    WORDS,
    peek,
    prefetch,
    prefetch_far,
    scalar,
    stack_array,
    tail,
)
from daskforest.kernels.jit import i64, inline, routine, u64
from daskforest.kernels.layout import BINS, MARGIN, KernelSettings
from daskforest.kernels.slots import Screen, new_screen
from daskforest.kernels.splitting import Workspace, workspace

# Up to this many candidates are counted in one pass over the rows, with their inputs in registers.
AT_ONCE = 7
# A plane has one class's weights, in a line for each candidate. Without the padding, the first
# bins of all lines would compete for the same places in the cache.
LINE = BINS + 8
PLANE = AT_ONCE * LINE
_AHEAD = 96
# Of longer rows, the candidates' bins are first copied together, in one visit to each row.
_LONG_ROW = 128


class InputOrder(NamedTuple):
    inputs: Array  # int32[inputs]: see hashing.next_input
    swaps: Array
    candidates: Array  # int32[candidates]
    constant: Array  # bool[inputs]: known to be constant in the current node
    constants: Array  # int32[inputs]: the same inputs, in the order in which they were found


class SubtreeBuffers(NamedTuple):
    # A row's entry is the offset of its bins, and in the high 32 bits the number of its terms.
    # A node owns a range of one half, and its children the same range of the other half.
    entries: Array  # uint64[2, rows and padding]
    # Unweighted rows of one class and bag count share their terms, which then stay in cache.
    terms: Array  # int64[rows or classes × bag counts, 2]: weight and amount
    lanes: Array  # uint16[the same]
    cells: Array  # int64[candidates × BINS × width], all zero between nodes
    planes: Array  # int64[classes × PLANE], likewise
    pending: Array  # int64[rows + 1, 6]: node, start, stop, depth, key, known constants
    order: InputOrder
    copied: Array  # uint8[rows × candidates], for long rows only: see copy_candidates
    copied_entries: Array  # uint64[rows, for long rows only]
    in_order: Array  # int32[candidates]: 0, 1, 2, …
    work: Workspace
    screen: Screen
    plain_classes: bool  # whether class_screen can serve rows that have no weights


def cell_width(settings: KernelSettings) -> int:
    return settings.lanes + (settings.min_rows > 1)


def _plain_classes(settings: KernelSettings) -> bool:
    weights = settings.fixed.class_weights * settings.fixed.weight_scale
    screened = settings.criterion != MARGIN or settings.lanes == 2
    return bool(screened and len(weights) and (weights == 1).all())


def copied_bytes(settings: KernelSettings) -> int:
    """What `copy_candidates` takes for each row; 0 where it would not pay."""
    is_long = len(settings.categorical) > max(_LONG_ROW, 4 * settings.max_features)
    return settings.max_features + 8 if is_long else 0


def subtree_buffers(settings: KernelSettings, rows: int) -> SubtreeBuffers:
    inputs, terms = len(settings.categorical), max(rows, settings.lanes * (MAX_BAG_COUNT + 1))
    copied = rows if copied_bytes(settings) else 0
    return SubtreeBuffers(
        np.empty((2, rows + _AHEAD), np.uint64),
        np.empty((terms, 2), np.int64),
        np.empty(terms, np.uint16),
        np.zeros(settings.max_features * BINS * cell_width(settings) + WORDS, np.int64),
        np.zeros(settings.lanes * PLANE, np.int64),
        np.empty((rows + 1, 6), np.int64),
        InputOrder(
            np.arange(inputs, dtype=np.int32),
            np.arange(inputs, dtype=np.int32),
            np.empty(settings.max_features, np.int32),
            np.zeros(inputs, np.bool_),
            np.empty(inputs, np.int32),
        ),
        np.empty(copied * settings.max_features, np.uint8),
        np.empty(copied + _AHEAD, np.uint64),
        np.arange(settings.max_features, dtype=np.int32),
        workspace(settings, settings.max_features),
        new_screen(settings),
        _plain_classes(settings),
    )


@inline
def offset(entry: Any) -> Any:
    return entry & u64(0xFFFFFFFF)


@inline
def entry_ahead(entries: Array, i: int) -> Any:
    """A later entry, or past the end any number. It is good for a prefetch alone."""
    return peek(entries, i + _AHEAD)


@inline
def entry_at(bins: Array, entries: Array, i: int, ends: tuple[Any, Any]) -> Any:
    """entries[i]. Meanwhile two bytes of a later row start on their way into the cache."""
    ahead = offset(entry_ahead(entries, i))
    prefetch(bins, ahead + ends[0])
    prefetch(bins, ahead + ends[1])
    return entries[u64(i)]


@routine
def copy_candidates(
    bins: Array, entries: Array, candidates: Array, copied: Array, copied_entries: Array
) -> None:
    """Make short rows of the candidates' bins alone, and entries for them."""
    for i in range(len(entries)):
        row, out = tail(bins, offset(entries[i])), tail(copied, u64(i * len(candidates)))
        ahead = offset(entries[u64(min(i + 4, len(entries) - 1))])
        for c in range(len(candidates)):
            feature = scalar(u64(candidates[c]))
            prefetch_far(bins, ahead + feature)
            out[c] = row[feature]
        copied_entries[i] = entries[i] - offset(entries[i]) + u64(i * len(candidates))


def in_passes(add_row: Callable[..., None]) -> Callable[[Array, Array, Array, Any], None]:
    """Make a routine `(bins, entries, columns, sums)` that counts a node's rows.

    It calls `add_row(row, features, size, first, entry, later entry, sums)` for `size` candidates
    from the `first`. Each size has a loop of its own, in which `add_row` is unrolled.
    """

    @inline
    def one_pass(
        bins: Array, entries: Array, columns: Array, size: int, first: int, sums: Any
    ) -> None:
        features = stack_array(AT_ONCE, np.uint64)
        low = high = u64(columns[u64(first)])
        for c in range(size):
            features[c] = scalar(u64(columns[u64(first + c)]))
            low, high = min(low, features[c]), max(high, features[c])
        lows, highs = tail(bins, low), tail(bins, high)
        for i in range(len(entries)):
            later = entry_ahead(entries, i)
            prefetch_far(lows, offset(later))
            prefetch_far(highs, offset(later))
            add_row(tail(bins, offset(entries[i])), features, size, first, entries[i], later, sums)

    @routine
    def passes(bins: Array, entries: Array, columns: Array, sums: Any) -> None:
        first = i64(0)
        while first < len(columns):
            size = len(columns) - first
            size = 6 if size > 8 else 4 if size == 8 else 1 if size == 2 else size
            if size == 7:
                one_pass(bins, entries, columns, i64(7), first, sums)
            elif size == 6:
                one_pass(bins, entries, columns, i64(6), first, sums)
            elif size == 5:
                one_pass(bins, entries, columns, i64(5), first, sums)
            elif size == 4:
                one_pass(bins, entries, columns, i64(4), first, sums)
            elif size == 3:
                one_pass(bins, entries, columns, i64(3), first, sums)
            else:
                one_pass(bins, entries, columns, i64(1), first, sums)
            first += size

    return passes
