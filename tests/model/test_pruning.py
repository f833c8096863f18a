"""Cost-complexity pruning, against a search of all subtrees and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import daskforest
from tests.helpers import CLASSIC, assert_same_statistics, make_table, reference_trees, train_both
from tests.reference_analysis import best_subtree, shape, subtrees

CART = CLASSIC | {"n_estimators": 1, "max_samples": 1.0, "max_features": "all"}


def weighted_table(classes, rows=200, seed=0):
    weights = np.random.default_rng(seed).choice([0.25, 1, 3], rows)
    return make_table(rows, classes, seed).assign(w=weights)


def all_subtrees(run, reference):
    return [subtrees(reference, *pair) for pair in enumerate(reference_trees(run.forest))]


@pytest.mark.filterwarnings(
    "ignore:.*no better than the baseline", "ignore:With three or more classes"
)
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"class_weight": "balanced"}),
        (3, {"criterion": "entropy", "bootstrap": True}),
        (3, {"criterion": "margin"}),
        (0, {"local_rows": 0}),
    ],
)
def test_the_best_of_all_subtrees(classes, options):
    frame = weighted_table(classes)
    options = {"n_estimators": 3, "max_depth": 4, "weight": "w", **options}
    whole, reference = train_both(frame, **options)
    candidates, sizes = all_subtrees(whole, reference), set()
    for alpha in np.geomspace(0.002, 1, 10):
        run = daskforest.train(frame, "y", ccp_alpha=alpha, **CLASSIC | options)
        expected = [shape(best_subtree(ways, alpha)) for ways in candidates]
        assert [shape(root) for root in reference_trees(run.forest)] == expected
        sizes.add(run.summary["leaves"])
    assert len(sizes) >= 4
    assert min(sizes) == 3


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_the_pruning_path_of_scikit_learn(criterion):
    random = np.random.default_rng(4)
    inputs = pd.DataFrame(random.integers(6, size=(1500, 4)), columns=list("abcd"))
    score = inputs @ [0.5, -0.3, 0.2, 0] + random.normal(size=1500)
    regression = criterion == "squared_error"
    y = score if regression else np.digitize(score, [0.3, 1.5])
    weights = random.uniform(0.5, 2, 1500)  # They leave no two splits tied.
    options = {"criterion": criterion, "max_depth": 4, "min_samples_leaf": 10}
    peer = (DecisionTreeRegressor if regression else DecisionTreeClassifier)(**options)
    steps = peer.cost_complexity_pruning_path(inputs, y, weights).ccp_alphas[1:]
    assert len(steps) >= 10
    frame, method = inputs.assign(y=y, w=weights), "predict" if regression else "predict_proba"
    for alpha in np.outer(steps, [1 - 1e-6, 1 + 1e-6]).ravel():
        peer.set_params(ccp_alpha=alpha).fit(inputs, y, weights)
        run = daskforest.train(frame, "y", weight="w", ccp_alpha=alpha, **CART, **options)
        assert run.summary["leaves"] == peer.get_n_leaves()
        found, expected = (getattr(model, method)(inputs) for model in (run.forest, peer))
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(("alpha", "leaves"), [(0.01, 4), (0.166, 4), (0.167, 1)])
def test_xor_stays_until_its_three_splits_cost_more_than_they_gain(alpha, leaves):
    frame = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]})
    assert daskforest.train(frame, "y", ccp_alpha=alpha, **CART).summary["leaves"] == leaves


def test_a_split_that_only_breaks_even_goes():
    frame = pd.DataFrame({"a": [0, 1], "y": [0, 1]})
    assert daskforest.train(frame, "y", ccp_alpha=0.5, **CART).summary["leaves"] == 1


def out_of_bag_error(reference, roots, classes):
    """Each class has the mean of its rows with two voters, and the weight of all its rows."""
    errors, voters = reference.whole_forest_errors(roots, len(roots))
    rows = pd.DataFrame({"w": reference.rows.weight, "y": reference.rows.y if classes else 0})
    judged = rows[voters > 1]
    means = (judged["w"] * errors[voters > 1]).groupby(judged["y"]).sum()
    means /= judged.groupby("y")["w"].sum()
    return np.average(means, weights=rows.groupby("y")["w"].sum())


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(("rows", "column"), [("oob", "PredOob"), ("validation", "PredValid")])
def test_auto_takes_the_least_error_of_the_path(classes, rows, column):
    frame = weighted_table(classes)
    options = {"n_estimators": 3, "max_depth": 3, "weight": "w"}
    if rows == "validation":
        options["validation"] = weighted_table(classes, seed=1).assign(city=frame["city"])
    whole, reference = train_both(frame, **options)
    run = daskforest.train(frame, "y", ccp_alpha="auto", **CLASSIC | options)
    pruning, candidates = run.summary["pruning"], all_subtrees(whole, reference)
    path = pruning["path"]
    forests = [[best_subtree(ways, alpha) for ways in candidates] for alpha in path["alpha"]]
    expected = pd.DataFrame([reference.fit_statistics(roots).iloc[-1] for roots in forests])
    if rows == "oob":
        expected[column] = [out_of_bag_error(reference, roots, classes) for roots in forests]
    assert path["leaves"] == expected["NLeaves"].tolist()
    assert (path["leaves"][0], path["leaves"][-1]) == (whole.summary["leaves"], 3)
    np.testing.assert_allclose(path["average_square_error"], expected[column], atol=1e-12)
    best = np.flatnonzero(expected[column] <= expected[column].min() + 1e-13)[-1]
    assert (pruning["alpha"], pruning["chosen_on"]) == (path["alpha"][best], rows)
    assert list(map(shape, reference_trees(run.forest))) == list(map(shape, forests[best]))
    assert_same_statistics(run, reference)


def rare_events():
    random = np.random.default_rng(0)
    inputs = pd.DataFrame(random.normal(size=(40_000, 3)), columns=list("abc"))
    chance = 0.002 + 0.15 * (inputs["a"] > 1.75) + 0.02 * (inputs["b"] > 1.3)
    return inputs.assign(y=random.random(40_000) < chance), chance


def test_auto_keeps_the_ranking_of_rare_events():
    frame, chance = rare_events()
    assert frame["y"].mean() == pytest.approx(0.01, abs=0.002)
    training, test = frame[:20_000], frame[20_000:]
    whole, pruned = (
        daskforest.train(training, "y", n_estimators=20, ccp_alpha=alpha) for alpha in (0, "auto")
    )
    before, after = (
        roc_auc_score(test["y"], run.forest.predict_proba(test)[:, 1]) for run in (whole, pruned)
    )
    assert pruned.summary["leaves"] < whole.summary["leaves"] / 4
    assert after >= max(before - 0.01, roc_auc_score(test["y"], chance[20_000:]) - 0.03)


def test_auto_counts_errors_with_the_class_weights():
    frame, _ = rare_events()
    training, test = frame[:20_000], frame[20_000:]
    options = {"class_weight": {"true": 100}, "validation": test, "n_estimators": 10}
    # The path has the errors of the trees before they are smoothed.
    run = daskforest.train(training, "y", ccp_alpha="auto", **CLASSIC | options)
    scores, events = run.forest.predict_proba(test)[:, 1], test["y"]
    error = np.average((scores - events) ** 2, weights=np.where(events, 100, 1))
    assert min(run.summary["pruning"]["path"]["average_square_error"]) == pytest.approx(error)
    assert (scores[events] > 0.5).mean() > 0.6


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_auto_finds_small_gains_beside_a_huge_one():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"flag": random.integers(2, size=6000), "a": random.normal(size=6000)})
    frame["b"] = random.normal(size=6000)
    frame["y"] = 1e5 * frame["flag"] + frame["a"] + random.normal(size=6000)
    run = daskforest.train(frame[:4000], "y", validation=frame[4000:], ccp_alpha="auto", **CART)
    assert run.summary["validation"]["rmse"] < 1.1  # The noise alone gives 1.


def test_auto_needs_rows_that_the_trees_did_not_see():
    with pytest.raises(daskforest.InputError, match="--validation, or lower max_samples"):
        daskforest.train(make_table(), "y", ccp_alpha="auto", max_samples=1.0)
