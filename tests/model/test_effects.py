"""SHAP values and path effects of trees of any shape, against their definitions and shap's."""

import numpy as np
import pytest

from daskforest.kernels.layout import LEAF, MISSING, MISSING_LEFT
from tests.model.tree_effects import FIVE_CLASSES, METHODS, NUMBERS, chain, explained
from tests.random_trees import TWO_CLASSES, random_bins, random_tree
from tests.reference_effects import PlainTree, shap_of_a_chain_end


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [TWO_CLASSES, NUMBERS, FIVE_CLASSES])
@pytest.mark.parametrize(("inputs", "depth"), [(1, 4), (3, 0), (3, 1), (3, 7), (6, 6)])
def test_effects_meet_their_definitions(method, scale, inputs, depth):
    random = np.random.default_rng(inputs + depth)
    tree, bins = random_tree(random, inputs, depth, True, scale), random_bins(random, 70, inputs)
    votes, effects, base = explained([tree], scale, bins, inputs, method)
    outputs = np.ones(70, int) if scale.classes == 2 else votes.argmax(axis=1)
    plain, close = PlainTree(tree, scale), 1e-14 if scale.classes else 1e-9
    for row in (0, 7, 8, 37, 63, 64, 69):
        expected = getattr(plain, method)(bins[row], inputs)[:, outputs[row]]
        np.testing.assert_allclose(effects[row], expected, rtol=0, atol=close)
    np.testing.assert_allclose(effects.sum(axis=1) + base, votes[range(70), outputs], 0, close)


@pytest.mark.parametrize("inputs", [30, 130])
def test_paths_climb_a_tree_that_is_larger_than_its_summed_top(inputs):
    random = np.random.default_rng(0)
    tree, bins = random_tree(random, inputs, 14, True), random_bins(random, 150, inputs)
    assert len(tree.feature) > 6000
    plain = PlainTree(tree, TWO_CLASSES)
    expected = [plain.path(row, inputs)[:, 1] for row in bins]
    found = explained([tree], TWO_CLASSES, bins, inputs, "path")[1]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14)


def test_the_shap_package_gives_the_same_values_for_the_same_tree():
    shap = pytest.importorskip("shap")
    random, inputs = np.random.default_rng(1), 40
    tree, bins = random_tree(random, inputs, 13), random_bins(random, 20, inputs)
    left = np.where(tree.feature == LEAF, -1, tree.left)
    right = np.where(tree.feature == LEAF, -1, left + 1)
    theirs = {
        "children_left": left,
        "children_right": right,
        "children_default": np.where(tree.rule >= MISSING_LEFT, left, right),
        "features": tree.feature,
        "thresholds": tree.rule % MISSING_LEFT + 0.5,
        "values": tree.sums[:, 1:] / tree.sums[:, :1],
        "node_sample_weight": tree.sums[:, 0].astype(float),
    }
    explainer = shap.TreeExplainer({"trees": [theirs]})
    expected = explainer.shap_values(np.where(bins == MISSING, np.nan, bins))
    _, effects, base = explained([tree], TWO_CLASSES, bins, inputs)
    np.testing.assert_allclose(effects, expected, rtol=0, atol=1e-12)
    np.testing.assert_allclose(base, explainer.expected_value.item(), rtol=1e-12)


@pytest.mark.parametrize("depth", [19, 20, 60, 400])
def test_a_row_that_strays_at_every_split_of_a_deep_tree(depth):
    """The integrand is then (1 − t) to the power of the depth, the worst case for few points."""
    weights = [10_000 + depth - level for level in range(depth + 1)]
    expected = shap_of_a_chain_end(np.divide(weights[1:], weights[:-1]))
    bins = np.zeros((20, -(-depth // 8) * 8), np.uint8)
    _, effects, _ = explained([chain(range(depth), 1, 10_000)], TWO_CLASSES, bins, depth)
    np.testing.assert_allclose(effects, expected, rtol=1e-11)


@pytest.mark.parametrize("method", METHODS)
def test_a_tree_of_thousands_of_levels_adds_up(method):
    random = np.random.default_rng(0)
    tree, bins = chain(random.integers(8, size=5000), 3, 5000), random_bins(random, 70, 8)
    bins[::2] |= 128
    votes, effects, base = explained([tree], TWO_CLASSES, bins, 8, method)
    assert set(votes[:, 1]) == {0, 1}
    np.testing.assert_allclose(effects.sum(axis=1) + base, votes[:, 1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [NUMBERS, FIVE_CLASSES])
def test_a_row_has_the_same_bits_in_any_block_and_place(method, scale):
    random = np.random.default_rng(2)
    trees = [random_tree(random, 9, 9, True, scale) for _ in range(3)]
    bins = random_bins(random, 200, 9)
    whole = explained(trees, scale, bins, 9, method)[1]
    for rows in np.split(random.permutation(200), [1, 3, 12, 77]):
        assert explained(trees, scale, bins[rows], 9, method)[1].tobytes() == whole[rows].tobytes()
