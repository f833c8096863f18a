"""Permutation importance and random branch assignment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.evaluation.importance.tables import Importance, measures
from daskforest.evaluation.statistic import HELD_OUT, EvaluationSettings, RoutedTree
from daskforest.kernels.layout import MISSING, MISSING_LEFT
from daskforest.kernels.statistics.permutation import (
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

METHODS = {"permutation": ("Permutation", PERMUTED), "rba": ("RBA", BRANCHED)}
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


class LossRise(Importance):
    """The rise in the loss of a tree's out-of-bag rows when an input is taken away."""

    def __init__(
        self, settings: EvaluationSettings, asked: Sequence[str], bin_counts: Array, seed: int
    ) -> None:
        methods = [METHODS[name] for name in METHODS if name in asked]
        self.settings, self._sampler, self._seed = settings, BinSampler.of(bin_counts), seed
        self.columns = [title + name for title, _ in methods for name in measures(settings)]
        self._methods = [code for _, code in methods]

    def of_tree(self, routed: RoutedTree) -> tuple[Array, Array]:
        assert len(routed.bags) <= MAX_BLOCK_ROWS
        tree, inputs = routed.tree, self.settings.inputs
        losses = Losses(_loss_table(tree.means(self.settings.scale)), self.settings.class_weights)
        how, strayed = self._sampler.permutation(tree), np.zeros(inputs * TILE, np.uint16)
        rows = routed.rows, routed.leaves, routed.held_out[0]
        rises = np.zeros((BOTH + 1, inputs, 2))
        add_rises(tree.routes, how, losses, *rows, self._seed, routed.number, strayed, rises)
        sums = np.hstack(rises[self._methods] + rises[BOTH])
        return sums, np.full(len(self.columns), routed.sizes[HELD_OUT])


def _loss_table(values: Array) -> Array:
    if values.shape[1] == 1:
        return values[:, :, None]
    table = np.empty((*values.shape, 2))
    fill_class_losses(values, table)
    return table
