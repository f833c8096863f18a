"""PROC HPFOREST's importances: the fall in loss at each input's splits."""

import numpy as np

from daskforest.arrays import Array
from daskforest.evaluation.importance.tables import Importance, measures
from daskforest.evaluation.statistic import HELD_OUT, IN_BAG, EvaluationSettings, RoutedTree
from daskforest.kernels.statistics.losses import (
    add_reductions,
    class_losses,
    number_losses,
    ordering,
)


class LossReduction(Importance):
    def __init__(self, settings: EvaluationSettings) -> None:
        sets = {"": IN_BAG, "OOB": HELD_OUT} if settings.bags else {"Valid": HELD_OUT}
        places = {
            name + ending: (rows, measure)
            for measure, name in enumerate(measures(settings))
            for ending, rows in sets.items()
        }
        self.settings, self.columns = settings, list(places)
        self._sets, self._measures = np.array(list(places.values())).T

    def of_tree(self, routed: RoutedTree) -> tuple[Array, Array]:
        sums = self.reductions(routed.inputs, routed.tree.left, self._node_losses(routed))
        return sums, routed.sizes[self._sets]

    def reductions(self, feature: Array, left: Array, losses: Array) -> Array:
        """sums[input, column], from losses[node, set, measure]."""
        falls = np.zeros((self.settings.inputs, *losses.shape[1:]))
        add_reductions(
            feature, left, losses.reshape(len(losses), -1), falls.reshape(len(falls), -1)
        )
        return falls[:, self._sets, self._measures]

    def _node_losses(self, routed: RoutedTree) -> Array:
        tree, scale, mean = routed.tree, self.settings.scale, self.settings.mean
        losses = np.empty((len(tree.feature), 2, 2))
        if scale.classes:
            class_losses(routed.sums, routed.means, losses)
        else:
            nodes = tree.feature, tree.left, routed.means.ravel(), routed.sums
            buffers = ordering(len(losses), len(routed.leaves))
            number_losses(*nodes, routed.leaves, routed.bags, routed.rows, mean, buffers, losses)
        return losses
