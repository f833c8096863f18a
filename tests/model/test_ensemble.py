"""Smoothing, against its formula."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.model.ensemble import Ensemble, Smoothing
from daskforest.model.tree import SumScale, Tree
from tests.helpers import assert_same_statistics, make_table, reference_trees, train_both

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than")


def test_the_worked_value():
    """The path (n, mean) = (100, 0.2), (20, 0.6), (4, 1.0), with a strength of 20."""
    feature = np.array([0, -1, 0, -1, -1], np.int32)
    leaf_sums = np.array([[80, 8], [16, 8], [4, 4]])
    tree = Tree(feature, np.zeros(5, np.int32), np.empty((0, 32), np.uint8), leaf_sums)
    values = Ensemble(SumScale(2, 1.0), Smoothing(20)).node_values(tree)
    event = 0.2 + 0.4 * 5 / 6 + 0.4 * 1 / 2
    assert values[-1] == pytest.approx([1 - event, event])


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (0, {"weight": "w"}),
        (2, {"bootstrap": True}),
        (3, {"weight": "w", "class_weight": {"c0": 3}}),
    ],
)
def test_predictions_are_smoothed_and_importances_are_not(classes, options):
    frame = make_table(200, classes).assign(w=np.arange(200) % 3 + 0.5)
    run, reference = train_both(frame, n_estimators=3, max_depth=5, smoothing=7, **options)
    assert_same_statistics(run, reference)
    expected = reference.votes(reference_trees(run.forest), reference.rows).mean(axis=0)
    predict = run.forest.predict_proba if classes else run.forest.predict
    np.testing.assert_allclose(predict(frame).reshape(200, -1), expected, atol=1e-12)
    np.testing.assert_array_equal(predict(frame[:5]), predict(frame)[:5])

    plain, _ = train_both(frame, n_estimators=3, max_depth=5, **options)
    pd.testing.assert_frame_equal(run.importance, plain.importance)
    assert run.forest.trees.digests == plain.forest.trees.digests
    assert run.forest.fingerprint != plain.forest.fingerprint


def test_a_class_that_every_bag_lacks_still_has_a_chance():
    frame = make_table(200)
    frame.loc[0, "y"] = "lone"
    forests = (daskforest.train(frame, "y", n_estimators=1, random_state=seed) for seed in range(9))
    forest = next(r.forest for r in forests if not next(r.forest.trees.decoded()).sums[0, 2])
    chances = forest.predict_proba(frame)
    assert chances.min() > 0
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-15)


def test_an_offset_costs_smoothing_no_digits():
    frame = make_table(300, 0)
    near, far = (
        daskforest.train(frame.assign(y=frame["y"] + offset), "y", n_estimators=5, smoothing=8)
        for offset in (0, 2**30)
    )
    np.testing.assert_allclose(
        far.forest.predict(frame) - 2**30, near.forest.predict(frame), atol=1e-6
    )


def test_weights_and_repeated_rows_smooth_apart_and_so_have_other_fingerprints():
    frame = make_table(100, 0)[["x", "y"]]
    exact = {"n_estimators": 1, "max_samples": 1.0, "max_depth": 2, "smoothing": 50}
    weighted = daskforest.train(frame.assign(w=2), "y", weight="w", **exact).forest
    once = daskforest.train(frame, "y", **exact).forest
    repeated = daskforest.train(pd.concat([frame, frame]), "y", **exact).forest
    np.testing.assert_allclose(weighted.predict(frame), once.predict(frame))
    assert weighted.trees.digests == repeated.trees.digests
    assert weighted.fingerprint != repeated.fingerprint
