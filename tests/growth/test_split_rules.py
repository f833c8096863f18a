"""Known values and stated rules, on tables small enough to work out on paper."""

import itertools

import numpy as np
import pandas as pd
import pytest

import daskforest
from tests.helpers import CLASSIC, make_table, reference_trees, train_both
from tests.reference import class_loss


@pytest.fixture(params=[None, 0], ids=["local", "histograms"])
def grow(request):
    """Train one tree on every row and input."""

    def train(columns, **options):
        exact = CLASSIC | {"n_estimators": 1, "max_samples": 1.0, "max_features": "all"}
        frame = pd.DataFrame(columns)
        return daskforest.train(frame, "y", local_rows=request.param, **exact | options)

    return train


@pytest.mark.parametrize("criterion", ["gini", "entropy", "margin", "squared_error"])
def test_a_split_of_zero_gain_is_taken_so_xor_is_learnt(grow, criterion):
    xor = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    task = "regression" if criterion == "squared_error" else None
    assert list(grow(xor, criterion=criterion, task=task).forest.predict(xor)) == [0, 1, 1, 0]


def test_a_negative_margin_gain_is_taken_with_a_warning(grow):
    with pytest.warns(UserWarning, match="margin criterion"):
        run = grow({"x": [0, 0, 1, 1, 1], "y": list("bcacc")}, criterion="margin")
    found = run.importance.iloc[0]
    assert found["NRules"] == 1
    assert 5 * found["Margin"] == pytest.approx(-1 / 15)
    assert 5 * found["Gini"] == pytest.approx(7 / 15)


def test_two_classes_make_the_margin_twice_gini():
    table = daskforest.train(make_table(), "y", n_estimators=5).importance
    assert table["Gini"].sum() > 0.3
    np.testing.assert_allclose(table["Margin"], 2 * table["Gini"], atol=1e-12)
    assert table["Unbiased"].is_monotonic_decreasing


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("local_rows", [None, 0])
def test_a_tie_goes_to_the_first_candidate(local_rows):
    frame = make_table(60)
    copies = frame[["y"]].assign(a=frame["x"], b=frame["x"], c=frame["x"])
    run, reference = train_both(copies, local_rows, n_estimators=3, max_features="all")
    for tree, root in enumerate(reference_trees(run.forest)):
        bag = np.flatnonzero(reference.bag(tree))
        for node, key, _, rows in reference.walk(root, reference.rows, bag):
            if node.children:
                assert node.feature == reference.candidates(tree, key, rows)[0]


def test_a_tie_goes_to_the_lowest_cut_and_an_edge_falls_below(grow):
    forest = grow({"x": [0, 2, 4], "y": list("aba")}, max_depth=1).forest
    shares = forest.predict_proba(pd.DataFrame({"x": [-np.inf, 1, 1.001, np.inf, np.nan]}))
    assert shares[:, 1].tolist() == [0, 0, 0.5, 0.5, 0.5]


@pytest.mark.filterwarnings("ignore:.*constant or empty")
def test_a_tie_of_classes_predicts_the_first_in_sorted_order(grow):
    forest = grow({"x": [0, 0], "y": [10, 9]}).forest
    assert forest.classes.tolist() == [9, 10]
    assert forest.predict(pd.DataFrame({"x": [0]})).tolist() == [9]


@pytest.mark.parametrize("seed", range(3))
def test_two_classes_get_the_best_of_all_subsets(grow, seed):
    random = np.random.default_rng(seed)
    levels = random.integers(7, size=200)
    y = (random.random(200) < random.random(7)[levels]).astype(int)

    def loss(rows):
        return class_loss("gini", np.bincount(y[rows], minlength=2))

    subsets = [s for size in range(1, 4) for s in itertools.combinations(range(7), size)]
    least = min(loss(np.isin(levels, s)) + loss(~np.isin(levels, s)) for s in subsets)
    run = grow({"level": levels, "y": y}, categorical="level", max_depth=1)
    assert 200 * run.importance["Gini"][0] == pytest.approx(loss(levels >= 0) - least, abs=1e-9)


def test_dates_are_inputs_in_their_order(grow):
    days = pd.date_range("2020-01-01", periods=10)
    forest = grow({"day": days, "y": days >= "2020-01-05"}, max_depth=1).forest
    asked = pd.DataFrame({"day": pd.to_datetime(["1999-01-01", "2020-01-04", "2020-01-05"])})
    assert forest.predict(asked).tolist() == [False, False, True]


def test_a_target_offset_by_a_billion_keeps_its_detail(grow):
    frame = make_table(classes=0)
    options = {"n_estimators": 5, "max_samples": 0.6}
    plain, offset = (grow(frame.assign(y=frame["y"] + shift), **options) for shift in (0, 1e9))
    np.testing.assert_allclose(
        offset.forest.predict(frame) - 1e9, plain.forest.predict(frame), rtol=0, atol=1e-6
    )
    pd.testing.assert_frame_equal(offset.importance, plain.importance, atol=1e-6)
    pd.testing.assert_frame_equal(offset.fit_statistics, plain.fit_statistics, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_an_outlier_of_a_billion_does_not_blur_the_rest(grow):
    x = np.arange(2000) % 200
    y = np.where(x < 77, 0.1, 0.3)
    frame = pd.DataFrame({"x": [*x, 1000], "y": [*y, 1e9]})
    # One split sets the outlier apart, which leaves one to find the step.
    predicted = grow(frame, max_depth=2).forest.predict(frame)
    np.testing.assert_allclose(predicted, frame["y"], rtol=1e-12, atol=1e-6)


def test_rows_of_negligible_weight_do_not_overflow_the_sums(grow):
    frame = pd.DataFrame({"x": range(4), "y": [0.5, 7.25, -3.5, 9.0], "w": [1, *[1e-40] * 3]})
    run = grow(frame, weight="w", min_weight_fraction_leaf=0)
    np.testing.assert_allclose(run.forest.predict(frame), frame["y"], rtol=1e-9)
