"""Permutation importance and random branch assignment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.profile import Profile
from daskforest.evaluation.importance.joint_permutation import (
    branched_leaves,
    permuted_leaves,
    row_draws,
    summed_rises,
)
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
    def from_bin_counts(cls, bin_counts: Array) -> "BinSampler":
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
        self, settings: EvaluationSettings, asked: Sequence[str], profile: Profile, seed: int
    ) -> None:
        methods = [METHODS[name] for name in METHODS if name in asked]
        self.settings = settings
        self.columns = [title + name for title, _ in methods for name in measures(settings)]
        self._sampler = BinSampler.from_bin_counts(profile.bin_counts)
        self._seed = seed
        self._methods = [code for _, code in methods]
        # The sampled rows come in an order that depends on the partitions, so they are sorted.
        self._donors = {}
        for group, columns in settings.grouping.joint.items():
            bins = profile.probe_bins[:, columns]
            self._donors[group] = bins[np.lexsort(bins.T)]

    def of_tree(self, routed: RoutedTree) -> tuple[Array, Array]:
        assert len(routed.bags) <= MAX_BLOCK_ROWS
        tree = routed.tree
        grouping = self.settings.grouping
        width = len(grouping.of_column)
        losses = Losses(_loss_table(tree.means(self.settings.scale)), self.settings.class_weights)
        how = self._sampler.permutation(tree)
        strayed = np.zeros(width * TILE, np.uint16)
        rows = routed.rows, routed.leaves, routed.held_out[0]
        rises = np.zeros((BOTH + 1, width, 2))
        add_rises(tree.routes, how, losses, *rows, self._seed, routed.number, strayed, rises)
        sums = grouping.summed(np.hstack(rises[self._methods] + rises[BOTH]).T).T
        for group in grouping.joint:
            sums[group] = self._joint_rises(routed, losses, group)
        return sums, np.full(len(self.columns), routed.sizes[HELD_OUT])

    def _joint_rises(self, routed: RoutedTree, losses: Losses, group: int) -> Array:
        """[column of the table]: the rises when all of a group's columns of bins are taken away."""
        draws = row_draws(routed, self._seed)
        rises = []
        for method in self._methods:
            if method == PERMUTED:
                columns = self.settings.grouping.joint[group]
                leaves = permuted_leaves(routed, columns, self._donors[group], draws)
            else:
                leaves = branched_leaves(routed, group, draws)
            rises.append(summed_rises(routed, losses, leaves))
        return np.concatenate(rises)


def _loss_table(values: Array) -> Array:
    if values.shape[1] == 1:
        return values[:, :, None]
    table = np.empty((*values.shape, 2))
    fill_class_losses(values, table)
    return table
