"""The importance measures find what is known to matter."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from tests.helpers import CLASSIC, make_table, reference_trees, train_both, write_parts
from tests.reference import Reference
from tests.reference_analysis import loss_rises

METHODS = {"permutation": "Permutation", "rba": "RBA"}


def test_unbiased_ranks_signal_above_noise_of_any_cardinality():
    random, rows = np.random.default_rng(0), 5000
    a, b = random.integers(2, size=rows), random.normal(size=rows)
    noise = {
        "binary": random.integers(2, size=rows),
        "twenty": random.integers(20, size=rows),
        "normal": random.normal(size=rows),
        "code": random.integers(1000, size=rows).astype(str),
    }
    y = random.random(rows) < 1 / (1 + np.exp(-0.8 * (a - 0.5) - 0.5 * b))
    table = daskforest.train(pd.DataFrame({"a": a, "b": b, **noise, "y": y}), "y").importance
    assert set(table["Variable"][:2]) == {"a", "b"}
    table = table.set_index("Variable")
    assert table.loc[list(noise), "Unbiased"].abs().max() < 0.005
    assert table.loc[["a", "b"], "Unbiased"].min() > 0.01
    # The columns that it stands beside are misled, each in its own direction.
    assert table.loc["normal", "Gini"] > table.loc["a", "Gini"]
    assert table.loc["b", "GiniOOB"] < table.loc["binary", "GiniOOB"]


@pytest.fixture(scope="module")
def correlated():
    """y = x1 + x2 + 2 x3 + x5 + x6 + 2 x7, where x5 to x8 are correlated at 0.9."""
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 8))
    x[:, 4:] = 0.9**0.5 * random.normal(size=(1500, 1)) + 0.1**0.5 * x[:, 4:]
    frame = pd.DataFrame(np.round(x * 8) / 8, columns=[f"x{i}" for i in range(1, 9)])
    return frame.assign(y=frame @ [1, 1, 2, 0, 1, 1, 2, 0])


def assert_plain_rises(run, reference, methods):
    """Both sides disturb the same trees with draws of their own, so they differ only by chance."""
    random, roots = np.random.default_rng(1), reference_trees(run.forest)
    measures = ("Gini", "Margin") if reference.classes else ("MSE", "AAE")
    for method in methods:
        plain = np.array(
            [loss_rises(reference, *pair, method, random) for pair in enumerate(roots)]
        )
        columns = [METHODS[method] + measure for measure in measures]
        gaps = run.tree_importance[columns].to_numpy().reshape(plain.shape) - plain
        error = gaps.std(axis=0, ddof=1) / len(roots) ** 0.5
        assert (np.abs(gaps.mean(axis=0)) <= 4 * error + 1e-12).all(), method
        # Otherwise the comparison would be too blunt to notice a fault.
        assert (error.max(axis=0) < 0.05 * plain.mean(axis=0).max(axis=0)).all(), method


def test_permutation_and_rba_on_correlated_inputs(correlated):
    options = {"n_estimators": 25, "max_depth": 6}
    run = daskforest.train(correlated, "y", extra_importance=list(METHODS), **options)
    assert_plain_rises(run, Reference(correlated, "y", "regression", **options), METHODS)
    for column in ("PermutationMSE", "RBAMSE"):
        rises = run.importance.set_index("Variable")[column]
        assert abs(rises["x4"]) < 0.02 * rises["x3"]
        assert rises["x3"] > rises[["x1", "x2"]].max()
        assert rises[["x1", "x2"]].min() > 5 * abs(rises["x4"])


def test_permutation_and_rba_with_classes_weights_levels_and_gaps():
    frame = make_table(3000, 3).assign(w=np.random.default_rng(0).choice([0.5, 1, 2], 3000))
    options = {"n_estimators": 25, "max_depth": 5, "weight": "w", "class_weight": {"c0": 3}}
    options |= {"max_features": 4}
    plain, reference = train_both(frame, **options)
    run = daskforest.train(frame, "y", extra_importance=list(METHODS), **CLASSIC | options)
    assert run.forest.fingerprint == plain.forest.fingerprint
    assert_plain_rises(run, reference, METHODS)


def test_permutation_when_the_files_are_sorted_by_the_input(correlated, tmp_path, scheduler):
    frame = correlated.sort_values("x3", ignore_index=True)
    files = write_parts(frame, tmp_path / "sorted", range(250, 1500, 250))
    options = {"n_estimators": 25, "max_depth": 6}
    cluster = {"scheduler": scheduler, "partition_rows": 250}
    run = daskforest.train(files, "y", extra_importance="permutation", **cluster, **options)
    assert_plain_rises(run, Reference(frame, "y", "regression", **options), ["permutation"])
    assert run.importance.set_index("Variable").loc["x3", "PermutationMSE"] > 2


def test_partial_dependence_is_the_mean_prediction_with_one_input_set():
    frame = make_table(200, 3).drop(columns=["constant", "flag"])
    run = daskforest.train(frame, "y", n_estimators=5)
    records = run.summary["partial_dependence"]
    assert [record["name"] for record in records] == run.importance["Variable"].tolist()
    for record in records:
        name, values = record["name"], record["values"]
        assert (None in values) == frame[name].isna().any()
        for value, found in zip(values, record["predictions"], strict=True):
            expected = run.forest.predict_proba(frame.assign(**{name: value})).mean(axis=0)
            np.testing.assert_allclose(found, expected, atol=1e-12)


def test_partial_dependence_tries_values_of_the_data_and_sees_past_a_common_one():
    random, rows = np.random.default_rng(0), 20_000
    frame = pd.DataFrame({"uneven": random.choice([0, 10, 100, np.inf], rows)})
    frame["gain"] = np.where(random.random(rows) < 0.99, 0, random.uniform(1, 100, rows))
    frame["y"] = 30.0 * (frame["gain"] > 50) + (frame["uneven"] == 10) + random.normal(size=rows)
    run = daskforest.train(frame, "y", n_estimators=5, max_features="all")
    found = {record["name"]: record for record in run.summary["partial_dependence"]}
    assert found["uneven"]["values"] == [0, 10, 100]
    values, means = np.array(found["gain"]["values"]), np.ravel(found["gain"]["predictions"])
    assert (len(values), values[0]) == (16, 0)
    assert np.isin(values, frame["gain"]).all()
    np.testing.assert_allclose(means, 30 * (values > 50), atol=3)
