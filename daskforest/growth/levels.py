"""One round of level-wise growth: count histograms, sum them, and choose the splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.schema import padded_width
from daskforest.growth.frontier import Decisions, Wanted
from daskforest.kernels.histogram import (
    MAX_PACKED_ROWS,
    Histograms,
    Watch,
    add_block,
    add_cells,
    draw_candidates,
    unpack_cells,
)
from daskforest.kernels.layout import BINS, LEAF, SUBSET_BYTES, Rules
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
    ones: Array
    common: Array


def histogram_bytes(rules: Rules) -> int:
    """For one node."""
    return _most_candidates(rules) * BINS * (rules.lanes + 1) * 8 + 4 * len(rules.categorical)


def _most_candidates(rules: Rules) -> int:
    return min(len(rules.categorical), rules.max_features + rules.max_features // 4 + 1)


def count_histograms(blocks: Iterable[Block], wanted: Wanted, rules: Rules) -> Counts:
    words = padded_width(len(rules.categorical)) // 8 + 1
    ones = np.zeros((len(wanted), words), np.uint64)
    # Padding counts input 0, which nobody reads.
    candidates = np.maximum(_candidates(wanted, rules), 0)
    cells = np.zeros((*candidates.shape, BINS, rules.lanes + 1), np.int64)
    ones[~wanted.thorough, :-1] = ~np.uint64(0)  # Taken to vary, unless a histogram shows not.
    histograms = Histograms(cells, ones, ~ones)
    watch = Watch(wanted.thorough, np.zeros(len(wanted), np.bool_))
    nodes_a_tree = len(wanted) // len(wanted.search.trees)
    stripe = max(_STRIPE_BYTES // (words * 8), nodes_a_tree * _STRIPE_ROWS_A_NODE) // TILE
    packed = len(rules.fixed.class_weights) > 0 and int(wanted.rows.max()) < MAX_PACKED_ROWS
    for block in blocks:
        packed &= not len(block.weight)
        add_block(wanted.search, rules, block.rows(), candidates, histograms, watch, stripe, packed)
    if packed:
        unpack_cells(rules.fixed, cells.reshape(-1, rules.lanes + 1))
    return _sparse(histograms)


def merge_counts(parts: Sequence[Counts]) -> Counts:
    return _sparse(_summed(parts))


def decide(parts: Sequence[Counts], wanted: Wanted, rules: Rules) -> Decisions:
    cells, ones, common = _summed(parts)
    differing = ones & ~common
    constant = differing.view(np.uint8)[:, : len(rules.categorical)] == 0
    constant |= _known_constant(wanted, rules)
    pure = differing[:, -1] == 0
    counted = _candidates(wanted, rules)
    useful = (counted >= 0) & (np.count_nonzero(cells[..., 0], axis=2) > 1)
    node, place = np.nonzero((counted >= 0) & ~useful)
    constant[node, counted[node, place]] = True
    counted[np.cumsum(useful, axis=1) > rules.max_features] = -1
    needed = np.minimum((~constant).sum(axis=1), rules.max_features)
    nodes, width = len(wanted), rules.lanes + 1
    splits = Splits(
        np.empty(nodes, np.int32),
        np.empty(nodes, np.int32),
        np.empty((nodes, SUBSET_BYTES), np.uint8),
        np.zeros((nodes, width), np.int64),
        np.empty((nodes, width), np.int64),
        np.empty((nodes, 2), np.int64),
        np.empty((nodes, 2), np.bool_),
    )
    work = workspace(rules, counted.shape[1])
    choose_splits(cells, counted, wanted.keys, wanted.depths, rules, work, splits)
    splits.feature[pure] = LEAF
    return Decisions(splits, np.packbits(constant, axis=1), ~pure & (useful.sum(axis=1) < needed))


def _known_constant(wanted: Wanted, rules: Rules) -> Array:
    return np.unpackbits(wanted.constant, axis=1, count=len(rules.categorical)).view(np.bool_)


def _candidates(wanted: Wanted, rules: Rules) -> Array:
    """Where some inputs have proved constant more will, so spares are counted to save a round."""
    count = _most_candidates(rules) if wanted.constant.any() else rules.max_features
    constant = _known_constant(wanted, rules)
    candidates = np.empty((len(wanted), count), np.int32)
    inputs = np.tile(np.arange(len(rules.categorical), dtype=np.int32), (2, 1))
    draw_candidates(rules.seed, wanted.trees, wanted.keys, constant, inputs, candidates)
    return candidates


def _sparse(histograms: Histograms) -> Counts:
    cells = histograms.cells.reshape(-1, histograms.cells.shape[-1])
    places = np.flatnonzero(cells[:, 0] != 0)
    filled = cells.take(places, axis=0)
    shape = histograms.cells.shape
    return Counts(shape, places.astype(np.uint32), filled, histograms.ones, histograms.common)


def _summed(parts: Sequence[Counts]) -> Histograms:
    # Integer sums do not depend on the order of reduction, so neither does the forest.
    cells = np.zeros(parts[0].shape, np.int64)
    for part in parts:
        add_cells(part.places, part.cells, cells.reshape(-1, cells.shape[-1]))
    ones = np.bitwise_or.reduce([part.ones for part in parts])
    return Histograms(cells, ones, np.bitwise_and.reduce([part.common for part in parts]))
