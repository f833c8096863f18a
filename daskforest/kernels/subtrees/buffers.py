"""The space that a small node grows in."""

from typing import NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import MAX_BAG_COUNT
from daskforest.kernels.layout import BINS, MARGIN, KernelSettings
from daskforest.kernels.numba.intrinsics import WORDS
from daskforest.kernels.numba.vectors import aligned_array
from daskforest.kernels.splitting import Workspace, workspace
from daskforest.kernels.subtrees.candidates import InputOrder
from daskforest.kernels.subtrees.node_rows import AHEAD, AT_ONCE, pick_bytes
from daskforest.kernels.subtrees.screening import Screen, new_screen

# A plane has one class's weights, in a line for each candidate. Without the padding, the first
# bins of all lines would compete for the same places in the cache.
LINE = BINS + 8
PLANE = AT_ONCE * LINE


class SubtreeBuffers(NamedTuple):
    # A node owns a range of one half, and its children the same range of the other half.
    entries: Array  # uint64[2, rows and padding]
    # Unweighted rows of one class and bag count share their terms, which then stay in cache.
    terms: Array  # int64[rows or classes × bag counts, 2]: weight and amount
    lanes: Array  # uint16[the same]
    cells: Array  # int64[candidates × BINS × width], all zero between nodes
    planes: Array  # int64[classes × PLANE], likewise
    pending: Array  # int64[rows + 1, 6]: node, start, stop, depth, key, known constants
    order: InputOrder
    picks: Array  # uint8[rows, padded candidates]
    work: Workspace
    screen: Screen
    plain_classes: bool  # whether class_screen can serve rows that have no weights


def cell_width(settings: KernelSettings) -> int:
    return settings.lanes + (settings.min_rows > 1 or settings.level_rows > 0)


def _plain_classes(settings: KernelSettings) -> bool:
    weights = settings.fixed.class_weights * settings.fixed.weight_scale
    screened = settings.criterion != MARGIN or settings.lanes == 2
    return bool(screened and len(weights) and (weights == 1).all())


def subtree_buffers(settings: KernelSettings, rows: int) -> SubtreeBuffers:
    inputs, terms = len(settings.categorical), max(rows, settings.lanes * (MAX_BAG_COUNT + 1))
    stride = pick_bytes(settings.max_features)
    return SubtreeBuffers(
        np.empty((2, rows + AHEAD), np.uint64),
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
        aligned_array(rows * stride, np.uint8, np.empty).reshape(rows, stride),
        workspace(settings, settings.max_features),
        new_screen(settings),
        _plain_classes(settings),
    )
