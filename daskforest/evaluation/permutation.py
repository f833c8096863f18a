"""Permutation importance and random branch assignment, for one tree and one block."""

from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import MISSING, MISSING_LEFT, KernelSettings, Rows
from daskforest.kernels.permutation import (
    BOTH,
    BRANCHED,
    DRAW_BITS,
    GUIDE_BITS,
    MAX_BLOCK_ROWS,
    PERMUTED,
    TILE,
    Losses,
    Permutation,
    add_rises,
    branch_spans,
    fill_class_losses,
)
from daskforest.model.tree import Tree

METHODS = ("permutation", "rba")
_DRAWS = 1 << DRAW_BITS


@dataclass(frozen=True)
class BinSampler:
    """Draws an input's bin as a random row of the whole table has it, without fetching the row."""

    limits: Array
    guide: Array

    @classmethod
    def of(cls, bin_counts: Array) -> "BinSampler":
        reached = np.cumsum(bin_counts, axis=1)
        limits = np.round(reached / reached[:, -1:] * _DRAWS).astype(np.uint32)
        starts = np.arange(1 << GUIDE_BITS) * (_DRAWS >> GUIDE_BITS)
        guide = [np.searchsorted(column, starts, side="right") for column in limits]
        return cls(limits, np.array(guide, np.uint8))

    def permutation(self, tree: Tree) -> Permutation:
        spans = np.zeros((len(tree.feature), 3), np.uint32)
        feature, rule = tree.feature.take(tree.splits), tree.rule.take(tree.splits)
        first = self.limits[feature, rule % MISSING_LEFT]
        stop = np.where(rule >= MISSING_LEFT, self.limits[feature, MISSING - 1], _DRAWS)
        spans[tree.splits, 0], spans[tree.splits, 1] = first, stop - first
        branch_spans(tree.feature, tree.left, tree.sums, np.empty_like(tree.left), spans)
        return Permutation(spans, self.limits, self.guide)


def loss_rises(
    sampler: BinSampler,
    rules: KernelSettings,
    tree: Tree,
    index: int,
    values: Array,
    rows: Rows,
    leaves: Array,
    bags: Array,
) -> Array:
    """[METHODS, input, measure]: the rise in the summed loss of the block's out-of-bag rows."""
    assert len(bags) <= MAX_BLOCK_ROWS
    losses = Losses(_loss_table(values), rules.fixed.class_weights)
    held_out, inputs = np.flatnonzero(bags == 0), len(rules.categorical)
    how, strayed = sampler.permutation(tree), np.zeros(inputs * TILE, np.uint16)
    rises = np.zeros((BOTH + 1, inputs, 2))
    add_rises(tree.routes, how, losses, rows, leaves, held_out, rules.seed, index, strayed, rises)
    by_method: Array = rises[[PERMUTED, BRANCHED]] + rises[BOTH]
    return by_method


def _loss_table(values: Array) -> Array:
    if values.shape[1] == 1:
        return values[:, :, None]
    table = np.empty((*values.shape, 2))
    fill_class_losses(values, table)
    return table
