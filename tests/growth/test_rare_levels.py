"""`min_level_rows`, as a user meets it. test_reference.py holds the kernels to its rule."""

import numpy as np
import pandas as pd
import pytest

import daskforest


def among_codes(seed, rows, levels, codes):
    """The class is whether two numbers agree in sign, and the codes are noise."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.integers(levels, size=(rows, codes)).astype(str)).add_prefix("code")
    a, b = random.normal(size=(2, rows))
    return frame.assign(a=a, b=b, y=a * b > 0)


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize(("rows", "levels", "codes"), [(300, 30, 6), (2000, 200, 16)])
def test_it_restores_the_accuracy_that_rare_levels_cost(rows, levels, codes):
    frame, new = among_codes(0, rows, levels, codes), among_codes(1, 3000, levels, codes)

    def accuracy(**options):
        forest = daskforest.train(frame, "y", n_estimators=40, **options).forest
        return np.mean(forest.predict(new) == new["y"])

    clean = accuracy(features=["a", "b"])
    assert accuracy(max_features="sqrt") < clean - 0.1
    assert accuracy() > clean - 0.02  # The trial of the defaults finds it.
    assert accuracy(min_level_rows=20) > clean - 0.01 > 0.96


def test_tune_finds_it_where_the_levels_are_few_but_rare():
    run = daskforest.train(among_codes(0, 300, 30, 6), "y", n_estimators=30, tune=True)
    new = among_codes(1, 3000, 30, 6)
    assert run.summary["tuned"]["min_level_rows"]
    assert np.mean(run.forest.predict(new) == new["y"]) > 0.95


@pytest.mark.filterwarnings("ignore:.*training never saw")
@pytest.mark.parametrize("local_rows", [None, 0])
def test_rare_levels_share_a_side_whatever_they_weigh(local_rows, cli, tmp_path):
    rows = [("a", 1.0)] * 9 + [("b", 0.0)] * 3 + [("c", 0.0)] * 2 + [("d", 1.0), (None, 0.0)]
    frame = pd.DataFrame(rows, columns=["level", "y"]).assign(w=[1] * 14 + [2, 5])
    exact = {"n_estimators": 1, "max_samples": 1.0, "weight": "w", "task": "regression"}
    exact["smoothing"] = 0
    run = daskforest.train(
        frame, "y", min_level_rows=3, local_rows=local_rows, out=tmp_path, **exact
    )
    asked = pd.DataFrame({"level": ["a", "b", "c", "d", None, "unseen"]})
    assert run.forest.predict(asked) == pytest.approx([1, 0, *[2 / 9] * 4])
    assert 'level in {"c", "d"} or missing' in cli("tree", tmp_path).out


@pytest.mark.filterwarnings("ignore:.*nearly every row has a value")
def test_with_one_row_every_level_stands_alone():
    frame = pd.DataFrame({"code": np.arange(200).astype(str), "y": np.arange(200) % 3 == 0})
    exact = {"n_estimators": 1, "max_samples": 1.0, "max_depth": 1}
    assert daskforest.train(frame, "y", **exact).summary["leaves"] == 1
    forest = daskforest.train(frame, "y", min_level_rows=1, **exact).forest
    assert forest.predict(frame).tolist() == frame["y"].tolist()


def test_without_categories_it_changes_nothing():
    frame = among_codes(0, 300, 1, 0)
    plain, other = (daskforest.train(frame, "y", min_level_rows=rows) for rows in (None, 50))
    assert plain.forest.fingerprint == other.forest.fingerprint


@pytest.mark.parametrize("rows", [0, 2.5, "many"])
def test_it_is_a_count(rows):
    with pytest.raises(daskforest.InputError, match="min_level_rows"):
        daskforest.train(among_codes(0, 30, 3, 1), "y", min_level_rows=rows)
