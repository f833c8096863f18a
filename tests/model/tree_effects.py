"""The effects of trees that are made by hand or at random."""

import hashlib

import numpy as np

from daskforest.binning.schema import Grouping
from daskforest.kernels.layout import LEAF, SUBSET_BYTES
from daskforest.model.effects import Explainer
from daskforest.model.ensemble import Ensemble
from daskforest.model.tree import SumScale, Tree
from tests.random_trees import TWO_CLASSES, random_bins, random_tree

NUMBERS = SumScale(0, 1.0, 1e6, 4.0)
FIVE_CLASSES = SumScale(5, 1.0)
METHODS = ["shap", "path"]


def explained(trees, scale, bins, inputs, method="shap"):
    output = {0: 0, 2: 1}.get(scale.classes)
    return Explainer(method, Ensemble(scale), Grouping.singly(inputs), output).explain(
        lambda: trees, bins
    )


def chain(features, side_weight, end_weight):
    """Each split has a leaf of 0 on its left. The last leaf on the right is 1."""
    feature = np.array([*(node for f in features for node in (f, LEAF)), LEAF], np.int32)
    rule = np.where(feature == LEAF, 0, 100).astype(np.int32)
    sums = np.array([[side_weight, 0]] * len(features) + [[end_weight, end_weight]])
    return Tree(feature, rule, np.empty((0, SUBSET_BYTES), np.uint8), sums)


def effect_digests():
    """Of trees that take every branch of the kernels, for other ways of compiling them."""
    random = np.random.default_rng(0)
    cases = [(chain(random.integers(8, size=2000), 3, 5000), TWO_CLASSES, 8)]
    for scale, inputs, depth in [(NUMBERS, 29, 13), (FIVE_CLASSES, 5, 7), (TWO_CLASSES, 130, 5)]:
        cases.append((random_tree(random, inputs, depth, True, scale), scale, inputs))
    return [
        hashlib.sha256(effects.tobytes()).hexdigest()
        for tree, scale, inputs in cases
        for method in METHODS
        for _, effects, _ in [
            explained([tree], scale, random_bins(random, 70, inputs), inputs, method)
        ]
    ]
