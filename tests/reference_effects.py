"""SHAP values and path effects by their definitions, from a tree's leaves alone."""

import itertools
import math
from fractions import Fraction

import numpy as np

from daskforest.kernels.layout import LEAF
from tests.helpers import reference_node


class PlainTree:
    def __init__(self, tree, scale, smoothing=None):
        self.root, self.weights, self.means = reference_node(tree, 0), {}, {}
        level, sums = [self.root], iter(tree.leaf_sums.astype(float))
        nodes = []
        while level:
            nodes += level
            level = [child for node in level for child in node.children]
        for node, feature in zip(nodes, tree.feature, strict=True):
            if feature == LEAF:
                weight, *lanes = next(sums)
                if scale.classes:
                    mean = np.array([weight - sum(lanes), *lanes]) / weight
                else:
                    mean = np.array(lanes) / weight / scale.target_scale + scale.centre
                self.weights[id(node)], self.means[id(node)] = weight, mean
        for node in reversed(nodes):
            if node.children:
                self.weights[id(node)] = sum(self.weights[id(child)] for child in node.children)
                self.means[id(node)] = self._averaged(node, lambda child: self.means[id(child)])
        if smoothing is not None and smoothing.strength:
            self._smooth(nodes, smoothing)

    def _smooth(self, nodes, smoothing):
        values = {id(self.root): self.means[id(self.root)]}
        for node in nodes:
            rows = self.weights[id(node)] / smoothing.row_weight
            for child in node.children:
                change = self.means[id(child)] - self.means[id(node)]
                values[id(child)] = values[id(node)] + change * rows / (rows + smoothing.strength)
        self.means = values

    def _averaged(self, node, value):
        total = sum(self.weights[id(child)] * value(child) for child in node.children)
        return total / self.weights[id(node)]

    def expected(self, row, known, node=None):
        """The prediction when splits on other inputs go both ways, by the in-bag weights."""
        node = node or self.root
        if not node.children:
            return self.means[id(node)]
        if node.feature in known:
            return self.expected(row, known, node.children[int(node.goes_right[row[node.feature]])])
        return self._averaged(node, lambda child: self.expected(row, known, child))

    def shap(self, row, inputs):
        """[inputs, outputs]: the sum over all subsets."""
        sets = [s for n in range(inputs + 1) for s in itertools.combinations(range(inputs), n)]
        worth = {frozenset(known): self.expected(row, known) for known in sets}
        effects = np.zeros((inputs, len(worth[frozenset()])))
        for known, value in worth.items():
            for new in set(range(inputs)) - known:
                orders = inputs * math.comb(inputs - 1, len(known))
                effects[new] += (worth[known | {new}] - value) / orders
        return effects

    def path(self, row, inputs):
        node, effects = self.root, np.zeros((inputs, len(self.means[id(self.root)])))
        while node.children:
            child = node.children[int(node.goes_right[row[node.feature]])]
            effects[node.feature] += self.means[id(child)] - self.means[id(node)]
            node = child
        return effects


def by_definition(forest, bins, method):
    """[rows, inputs, outputs]"""
    trees = [PlainTree(tree, forest.scale, forest.smoothing) for tree in forest.trees.decoded()]
    inputs = len(forest.schema.inputs)
    return np.mean([[getattr(t, method)(row, inputs) for row in bins] for t in trees], axis=0)


def shap_of_a_chain_end(shares):
    """Exactly, in a chain on distinct inputs whose last leaf is 1 and all others 0.

    The row leaves the chain at every split, so a set of known inputs is worth nothing unless it is
    empty. All inputs are alike in that, and share the loss of the base.
    """
    return float(-math.prod(map(Fraction, shares)) / len(shares))
