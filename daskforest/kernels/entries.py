"""How a small node lists its rows, and the space that it grows in."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import MAX_BAG_COUNT
from daskforest.kernels.intrinsics import WORDS, prefetch
from daskforest.kernels.jit import inline, u64
from daskforest.kernels.layout import BINS, GINI, NARROW_LANES, KernelSettings
from daskforest.kernels.splitting import Workspace, workspace

MARK_WORDS = BINS // 64
# Histograms of this many candidates are filled in one pass, with their inputs in registers.
AT_ONCE = 8
# A plane has one class's weights, in a line for each candidate. Without the padding, the first
# bins of all lines would compete for the same places in the cache.
LINE = BINS + 8
PLANE = AT_ONCE * LINE
_AHEAD = 24


class SubtreeBuffers(NamedTuple):
    # A row's entry is the offset of its bins, and in the high 32 bits the number of its terms.
    # A node owns a range of one half, and its children the same range of the other half.
    entries: Array  # uint64[2, rows]
    # Unweighted rows of one class and bag count share their terms, which then stay in cache.
    terms: Array  # int64[rows or classes × bag counts, 2]: weight and amount
    lanes: Array  # uint16[the same]
    narrow: (
        Array  # int64[classes × bag counts, 2]: shared terms as narrow cells, if those can serve
    )
    cells: Array  # int64[candidates × BINS × width], all zero between nodes
    marks: Array  # uint64[candidates × MARK_WORDS], likewise
    planes: Array  # int64[classes × PLANE], likewise
    pending: Array  # int64[rows + 1, 6]: node, start, stop, depth, key, known constants
    inputs: Array  # int32[2, inputs]: see hashing.next_input
    candidates: Array  # int32[candidates]
    constant: Array  # bool[inputs]: known to be constant in the current node
    constants: Array  # int32[inputs]: the same inputs, in the order in which they were found
    work: Workspace


def cell_width(settings: KernelSettings) -> int:
    return settings.lanes + (settings.min_rows > 1)


def _narrow_terms(settings: KernelSettings) -> Array:
    unweighted = settings.fixed.weight_scale == 1 and (settings.fixed.class_weights == 1).all()
    plain = unweighted and settings.criterion == GINI and settings.min_rows == 1
    classes = settings.lanes if plain and 2 < settings.lanes <= NARROW_LANES else 0
    cells = np.zeros((classes, MAX_BAG_COUNT + 1, NARROW_LANES), "<u2")
    for label in range(classes):
        cells[label, :, 0] = cells[label, :, label] = np.arange(MAX_BAG_COUNT + 1)
    return cells.reshape(-1, NARROW_LANES).view("<i8")


def subtree_buffers(settings: KernelSettings, rows: int) -> SubtreeBuffers:
    inputs, terms = len(settings.categorical), max(rows, settings.lanes * (MAX_BAG_COUNT + 1))
    return SubtreeBuffers(
        np.empty((2, rows), np.uint64),
        np.empty((terms, 2), np.int64),
        np.empty(terms, np.uint16),
        _narrow_terms(settings),
        np.zeros(settings.max_features * BINS * cell_width(settings) + WORDS, np.int64),
        np.zeros(settings.max_features * MARK_WORDS, np.uint64),
        np.zeros(settings.lanes * PLANE, np.int64),
        np.empty((rows + 1, 6), np.int64),
        np.tile(np.arange(inputs, dtype=np.int32), (2, 1)),
        np.empty(settings.max_features, np.int32),
        np.zeros(inputs, np.bool_),
        np.empty(inputs, np.int32),
        workspace(settings, settings.max_features),
    )


@inline
def offset(entry: Any) -> Any:
    return entry & u64(0xFFFFFFFF)


@inline
def entry_at(bins: Array, entries: Array, i: int, ends: tuple[Any, Any]) -> Any:
    """entries[i]. Meanwhile two bytes of a later row start on their way into the cache."""
    ahead = offset(entries[u64(min(i + _AHEAD, len(entries) - 1))])
    prefetch(bins, ahead + ends[0])
    prefetch(bins, ahead + ends[1])
    return entries[u64(i)]
