"""One round of level-wise growth: count histograms, sum them, and choose the splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.schema import padded_width
from daskforest.growth.frontier import Decisions, NodeBatch
from daskforest.kernels.histogram import (
    MAX_PACKED_ROWS,
    Histograms,
    Watch,
    add_block,
    add_cells,
    draw_candidates,
    unpack_cells,
)
from daskforest.kernels.layout import BINS, LEAF, SUBSET_BYTES, KernelSettings
from daskforest.kernels.routing import TILE
from daskforest.kernels.splitting import Splits, choose_splits, workspace

# A stripe of rows should stay in cache across trees, yet bring each node enough rows to be worth
# loading its histograms.
_STRIPE_BYTES = 1 << 19
_STRIPE_ROWS_A_NODE = 4096


@dataclass(frozen=True)
class Counts:
    """Histograms without their empty cells, which is how they travel."""

    shape: tuple[int, ...]
    places: Array
    cells: Array
    bits_or: Array
    bits_and: Array


def histogram_bytes(settings: KernelSettings) -> int:
    """For one node."""
    return _most_candidates(settings) * BINS * (settings.lanes + 1) * 8 + 4 * len(
        settings.categorical
    )


def _most_candidates(settings: KernelSettings) -> int:
    return min(len(settings.categorical), settings.max_features + settings.max_features // 4 + 1)


def count_histograms(blocks: Iterable[Block], batch: NodeBatch, settings: KernelSettings) -> Counts:
    words = padded_width(len(settings.categorical)) // 8 + 1
    bits_or = np.zeros((len(batch), words), np.uint64)
    # Padding counts input 0, which nobody reads.
    candidates = np.maximum(_candidates(batch, settings), 0)
    cells = np.zeros((*candidates.shape, BINS, settings.lanes + 1), np.int64)
    bits_or[~batch.find_constants, :-1] = ~np.uint64(
        0
    )  # Taken to vary, unless a histogram shows not.
    histograms = Histograms(cells, bits_or, ~bits_or)
    watch = Watch(batch.find_constants, np.zeros(len(batch), np.bool_))
    nodes_a_tree = len(batch) // len(batch.paths.trees)
    stripe = max(_STRIPE_BYTES // (words * 8), nodes_a_tree * _STRIPE_ROWS_A_NODE) // TILE
    packed = len(settings.fixed.class_weights) > 0 and int(batch.rows.max()) < MAX_PACKED_ROWS
    for block in blocks:
        packed &= not len(block.weight)
        add_block(
            batch.paths, settings, block.rows(), candidates, histograms, watch, stripe, packed
        )
    if packed:
        unpack_cells(settings.fixed, cells.reshape(-1, settings.lanes + 1))
    return _sparse(histograms)


def merge_counts(parts: Sequence[Counts]) -> Counts:
    return _sparse(_summed(parts))


def decide(parts: Sequence[Counts], batch: NodeBatch, settings: KernelSettings) -> Decisions:
    cells, bits_or, bits_and = _summed(parts)
    differing = bits_or & ~bits_and
    constant = differing.view(np.uint8)[:, : len(settings.categorical)] == 0
    constant |= _known_constant(batch, settings)
    pure = differing[:, -1] == 0
    counted = _candidates(batch, settings)
    useful = (counted >= 0) & (np.count_nonzero(cells[..., 0], axis=2) > 1)
    node, place = np.nonzero((counted >= 0) & ~useful)
    constant[node, counted[node, place]] = True
    counted[np.cumsum(useful, axis=1) > settings.max_features] = -1
    needed = np.minimum((~constant).sum(axis=1), settings.max_features)
    nodes, width = len(batch), settings.lanes + 1
    splits = Splits(
        np.empty(nodes, np.int32),
        np.empty(nodes, np.int32),
        np.empty((nodes, SUBSET_BYTES), np.uint8),
        np.zeros((nodes, width), np.int64),
        np.empty((nodes, width), np.int64),
        np.empty((nodes, 2), np.int64),
        np.empty((nodes, 2), np.bool_),
    )
    work = workspace(settings, counted.shape[1])
    choose_splits(cells, counted, batch.keys, batch.depths, settings, work, splits)
    splits.feature[pure] = LEAF
    return Decisions(splits, np.packbits(constant, axis=1), ~pure & (useful.sum(axis=1) < needed))


def _known_constant(batch: NodeBatch, settings: KernelSettings) -> Array:
    return np.unpackbits(batch.constant, axis=1, count=len(settings.categorical)).view(np.bool_)


def _candidates(batch: NodeBatch, settings: KernelSettings) -> Array:
    """Where some inputs have proved constant more will, so spares are counted to save a round."""
    count = _most_candidates(settings) if batch.constant.any() else settings.max_features
    constant = _known_constant(batch, settings)
    candidates = np.empty((len(batch), count), np.int32)
    inputs = np.tile(np.arange(len(settings.categorical), dtype=np.int32), (2, 1))
    draw_candidates(settings.seed, batch.trees, batch.keys, constant, inputs, candidates)
    return candidates


def _sparse(histograms: Histograms) -> Counts:
    cells = histograms.cells.reshape(-1, histograms.cells.shape[-1])
    places = np.flatnonzero(cells[:, 0] != 0)
    filled = cells.take(places, axis=0)
    shape = histograms.cells.shape
    return Counts(shape, places.astype(np.uint32), filled, histograms.bits_or, histograms.bits_and)


def _summed(parts: Sequence[Counts]) -> Histograms:
    # Integer sums do not depend on the order of reduction, so neither does the forest.
    cells = np.zeros(parts[0].shape, np.int64)
    for part in parts:
        add_cells(part.places, part.cells, cells.reshape(-1, cells.shape[-1]))
    bits_or = np.bitwise_or.reduce([part.bits_or for part in parts])
    return Histograms(cells, bits_or, np.bitwise_and.reduce([part.bits_and for part in parts]))
