"""Prediction intervals, against the plain method, known distributions and new rows."""

import io
import math
import pickle
from dataclasses import replace
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import daskforest
from daskforest import InputError
from daskforest.model import ready_trees
from daskforest.model.storage import read_model, write_model
from daskforest.prediction.forest import Forest
from tests.helpers import shared_data, write_parts
from tests.prediction.noisy_numbers import ENDS, table, train

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fare much worse",
    "ignore:.*no better than the baseline",
    "ignore:The target .* is constant",
)

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"
LEVELS = [0, 1e-6, 0.001, 0.05, 0.25, 0.4999, 0.5, 0.5001, 0.75, 0.95, 0.999, 1]


def covered(forest, frame, ends=ENDS, target="y"):
    lower, upper = forest.predict_quantiles(frame, ends).T
    return ((lower <= frame[target]) & (frame[target] <= upper)).to_numpy()


def assert_covers_as_promised(forest, frame, target):
    inside = covered(forest, frame, target=target)
    assert 0.885 <= inside.mean() <= 0.93
    fifths = np.array_split(inside[np.argsort(forest.predict(frame))], 5)
    assert min(fifth.mean() for fifth in fifths) >= 0.86


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("intervals") / "run"


@pytest.fixture(scope="module")
def run(folder):
    return train(table(8000), n_estimators=100, out=folder)


@pytest.fixture(scope="module")
def new():
    return table(10_000, seed=1)


def test_intervals_cover_where_the_noise_grows_with_the_mean(run, new):
    assert_covers_as_promised(run.forest, new, "y")
    true_widths = 2 * norm.ppf(0.95) * 0.2 * (1 + 6 * new["a"] + 3 * new["b"])
    widths = np.diff(run.forest.predict_quantiles(new, ENDS))[:, 0]
    assert 1 < widths.mean() / true_widths.mean() < 1.2
    assert np.corrcoef(widths, true_widths)[0, 1] > 0.7


def test_intervals_cover_california_housing():
    frame = pd.read_parquet(shared_data("tables/california_housing.parquet"))
    frame, target = frame.sample(frac=1, random_state=0), "median_house_value"
    forest = daskforest.train(frame[:16_512], target).forest
    assert_covers_as_promised(forest, frame[16_512:], target)


def test_quantiles_are_those_of_split_conformal_prediction(new):
    rows, held_out = table(500), table(900, seed=2)
    forest = train(rows, validation=held_out, n_estimators=8).forest

    def measured(frame):
        alone = (replace(forest, trees=type(forest.trees)()) for _ in forest.trees)
        votes = []
        for one, tree in zip(alone, forest.trees, strict=True):
            one.trees.extend([tree])
            votes.append(one.predict(frame))
        floor = 3 / 8 * rows["y"].std()
        return np.mean(votes, axis=0), np.std(votes, axis=0, ddof=1) + floor

    mean, spread = measured(held_out)
    scaled = np.sort((held_out["y"] - mean) / spread)
    factors = scaled[[math.floor(0.1 * 901) - 1, math.ceil(0.9 * 901) - 1]]
    mean, spread = measured(new)
    expected = mean[:, None] + spread[:, None] * factors
    found = forest.predict_quantiles(new, [0.1, 0.9])
    uncut = (expected > rows["y"].min()) & (expected < rows["y"].max())
    ratios = ((found - mean[:, None]) / (expected - mean[:, None]))[uncut]
    assert uncut.mean() > 0.9 and ratios.min() > 0.98 and ratios.max() < 1.05


def test_each_level_holds_its_share_and_none_cross(run, new):
    found = run.forest.predict_quantiles(new, LEVELS)
    assert (np.diff(found) >= 0).all() and np.isfinite(found).all()
    below = (new[["y"]].to_numpy() < found).mean(axis=0)
    np.testing.assert_allclose(below, LEVELS, atol=0.02)
    assert below[2] <= 0.002 and below[-2] >= 0.998
    assert np.median(found[:, -2] - found[:, 2]) < 0.7 * np.median(found[:, -1] - found[:, 0])
    assert (run.forest.predict_quantiles(new, LEVELS[::-1]) == found[:, ::-1]).all()


def test_every_way_gives_the_same_bits(run, folder, new, tmp_path, cli, scheduler, monkeypatch):
    forest, names = run.forest, ["Q_y0.05", "Q_y0.95"]
    expected = forest.predict_quantiles(new, ENDS)
    assert (forest.predict_quantiles(new.iloc[0].to_dict(), ENDS) == expected[:1]).all()
    assert (forest.predict_quantiles(new[:7].to_dict("records"), 0.95) == expected[:7, 1:]).all()
    assert forest.predict_quantiles(new[:0], ENDS).shape == (0, 2)
    lazy = forest.predict_quantiles(dd.from_pandas(new, 3), ENDS).compute(scheduler="sync")
    assert list(lazy) == names and (lazy.to_numpy() == expected).all()
    for copy in (daskforest.load(folder), pickle.loads(pickle.dumps(forest))):
        assert (copy.predict_quantiles(new, ENDS) == expected).all()
    monkeypatch.setattr(ready_trees, "_KEPT_BYTES", 1 << 20)  # Most trees are then in a file.
    assert (daskforest.load(folder).predict_quantiles(new[:5], ENDS) == expected[:5]).all()
    new.to_parquet(tmp_path / "new.parquet")
    command = "score", folder, "--data", tmp_path / "new.parquet", "--out", tmp_path / "scored"
    on_cluster = "--scheduler", scheduler, "--partition-rows", 3000
    for flags in (["0.05,0.95"], [0.05, "--quantiles", 0.95, "--quantiles", 0.05, *on_cluster]):
        assert cli(*command, "--overwrite", "--quantiles", *flags).status == 0
        scored = pd.read_parquet(tmp_path / "scored")
        assert list(scored) == ["P_y", *names] and (scored[names].to_numpy() == expected).all()
        assert (scored["P_y"] == forest.predict(new)).all()


def test_the_table_is_the_same_on_any_cluster(scheduler, tmp_path):
    rows = table(6000).assign(w=np.random.default_rng(0).lognormal(size=6000))
    write_parts(rows, tmp_path / "rows", [100, 2500])
    options = {"weight": "w", "n_estimators": 12}
    alone = train(rows, **options).forest
    spread = train(tmp_path / "rows", scheduler=scheduler, partition_rows=700, **options).forest
    assert alone.intervals.cuts and alone.intervals == spread.intervals
    assert replace(alone, intervals=None).fingerprint == alone.fingerprint


def test_validation_rows_give_the_residuals_even_beyond_the_training_range(new):
    def later(frame):
        return frame.assign(y=frame["y"] + 10)

    plain = train(table(2000), smoothing=8)  # The validation rows would choose another.
    run = train(table(2000), smoothing=8, validation=later(table(3000, seed=2)))
    assert run.forest.fingerprint == plain.forest.fingerprint
    assert run.summary["intervals"]["fitted_on"] == "validation"
    assert 0.88 < covered(run.forest, later(new)).mean() < 0.93
    lazy = dd.from_pandas(new[:10], 1)
    first, second = (r.forest.predict_quantiles(lazy, ENDS) for r in (plain, run))
    assert ((second - first).compute(scheduler="sync") > 1).all(axis=None)


def test_weights_say_which_rows_are_to_be_covered(new):
    noisy = table(3000, seed=2)
    noisy["y"] += np.random.default_rng(0).normal(0, 10, 3000)
    rows = pd.concat([table(3000).assign(w=1e6), noisy.assign(w=1.0)])
    forest = train(rows, weight="w", min_weight_fraction_leaf=0.001).forest
    assert 0.88 < covered(forest, new).mean() < 0.94


@pytest.mark.filterwarnings("ignore:.*duplicates of others")
def test_groups_give_intervals_for_new_groups():
    def customers(seed):
        rows = table(1000, seed).loc[np.arange(5000) // 5].reset_index(names="customer")
        # Exact copies would share their bags without a group.
        return rows.assign(y=rows["y"] + np.arange(5000) % 5 / 100)

    by_group = train(customers(0), group="customer").forest
    by_row = train(customers(0), drop="customer").forest
    assert covered(by_row, customers(1)).mean() < 0.8
    assert 0.87 < covered(by_group, customers(1)).mean() < 0.95


@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 1},
        {"n_estimators": 2},
        {"n_estimators": 10},
        {"n_estimators": 1, "holdout": 0.5},
        {"max_samples": 1, "holdout": 0.5},
        {"max_depth": 0},
        {"bootstrap": True},
        {"ccp_alpha": "auto"},
    ],
    ids=str,
)
def test_few_or_small_trees_still_cover(options, new):
    assert 0.88 < covered(train(table(3000), **options).forest, new).mean() < 0.96


def test_too_few_rows_for_a_level_give_the_whole_range(new):
    rows = table(12)
    found = train(rows).forest.predict_quantiles(new, [0.05, 0.4, 0.6, 0.95])
    assert (found[:, [0, 3]] == [rows["y"].min(), rows["y"].max()]).all()
    assert (found[:, 2] - found[:, 1] < np.ptp(rows["y"]) / 2).all()


def test_a_constant_target_is_every_quantile(new):
    forest = train(table(100).assign(y=0.1)).forest
    assert (forest.predict_quantiles(new, LEVELS) == 0.1).all()


@pytest.mark.parametrize(
    "change",
    [lambda y: y + 1e12, lambda y: y * 1e-30, lambda y: y * 1e90, lambda y: np.exp(y)],
    ids=["offset", "tiny", "huge", "skewed"],
)
def test_any_scale_is_covered(change, new):
    rows = table(4000)
    forest = train(rows.assign(y=change(rows["y"]))).forest
    assert 0.88 < covered(forest, new.assign(y=change(new["y"]))).mean() < 0.94


def test_heavy_tails_do_not_widen_the_usual_row():
    forest, new = train(table(4000, noise="cauchy")).forest, table(5000, 1, "cauchy")
    assert 0.88 < covered(forest, new).mean() < 0.94
    one_width = np.diff(np.quantile(new["y"] - forest.predict(new), ENDS))
    assert np.median(np.diff(forest.predict_quantiles(new, ENDS))) < 1.5 * one_width


def test_a_value_that_many_rows_share_is_inside_their_intervals(new):
    def capped(frame):
        return frame.assign(y=frame["y"].where(frame["a"] < 0.6, 4.1))

    sharing = capped(new[new["a"] > 0.65])
    exact = train(capped(table(3000)), max_features="all", smoothing=0).forest
    assert covered(exact, sharing, [0.25, 0.75]).all()
    # Smoothing moves the prediction a little off that value.
    smoothed = train(capped(table(3000)), max_features="all").forest
    assert covered(smoothed, sharing).all()
    assert covered(smoothed, sharing, [0.25, 0.75]).mean() > 0.98


def test_a_warm_start_renews_the_table(tmp_path):
    train(table(1000), n_estimators=5, out=tmp_path)
    train(table(1000), n_estimators=12, out=tmp_path, warm_start=True)
    afresh = train(table(1000), n_estimators=12).forest
    assert afresh.intervals and daskforest.load(tmp_path).intervals == afresh.intervals


def test_a_run_of_format_1_gains_the_table_as_its_error_says(tmp_path, monkeypatch):
    rows = pd.read_parquet(FORMAT_1 / "numbers.parquet")
    with pytest.raises(InputError, match=r"no table of intervals.*--warm-start"):
        daskforest.load(FORMAT_1 / "numbers").predict_quantiles(rows, ENDS)
    # The rows that grew that run are not kept, so another is put into its format.
    forest = train(table(500), n_estimators=4, out=tmp_path).forest
    with monkeypatch.context() as patch, (tmp_path / "model.forest").open("wb") as file:
        patch.setattr("daskforest.model.storage.FORMAT", 1)
        write_model(replace(forest, intervals=None, training_counts=None), file)
    (tmp_path / ".daskforest-run.json").unlink()  # Format 1 kept no record of its files.
    renewed = train(table(500), n_estimators=4, out=tmp_path, warm_start=True)
    assert renewed.summary["trees_kept"] == 4
    assert daskforest.load(tmp_path).intervals == forest.intervals


def test_an_estimator_keeps_its_intervals(new):
    rows, X = table(1000), new.drop(columns="y").to_numpy()
    fitted = daskforest.ForestRegressor(n_estimators=12).fit(rows.to_numpy()[:, :4], rows["y"])
    found = pickle.loads(pickle.dumps(fitted)).predict_quantiles(X, ENDS)
    assert 0.87 < ((found[:, 0] <= new["y"]) & (new["y"] <= found[:, 1])).mean() < 0.96
    lazy = fitted.predict_quantiles(da.from_array(X, (3000, 4)), ENDS)
    assert (lazy.compute(scheduler="sync") == found).all()


def test_evaluate_and_the_report_show_the_coverage(run, new, tmp_path):
    bare, new = replace(run.forest, intervals=None), new.assign(side=new["a"] > 0.5)
    found = daskforest.evaluate([run, bare], new, by="side", out=tmp_path)
    inside = covered(run.forest, new)
    expected = [inside.mean(), *(inside[new["side"] == side].mean() for side in (False, True))]
    np.testing.assert_allclose(found["coverage_90"][::2], expected)
    width = np.diff(run.forest.predict_quantiles(new, ENDS)).mean()
    assert found["width_90"][0] == pytest.approx(width) and found["width_90"][1::2].isna().all()
    page = (tmp_path / "report.html").read_text()
    assert "model 2 has no table of intervals" in page and "fitted its intervals" not in page
    usual = run.summary["intervals"]["levels"][2]
    assert usual["coverage"] == pytest.approx(0.9, abs=0.01)
    assert usual["width"] == pytest.approx(width, rel=0.05)
    assert "8,000 out-of-bag rows that fitted the intervals" in run._repr_html_()


@pytest.mark.filterwarnings("ignore:.*has trained on")
def test_evaluate_knows_the_rows_that_fitted_the_table():
    rows, held_out = table(500), table(300, seed=2)
    run = train(rows, validation=held_out)
    with pytest.warns(UserWarning, match="These rows fitted its intervals"):
        found = daskforest.evaluate(run, held_out[::-1])
    assert found["coverage_90"][0] == run.summary["intervals"]["levels"][2]["coverage"]
    with pytest.warns(UserWarning, match="grew its trees, so"):
        daskforest.evaluate(run, rows)
    with pytest.warns(UserWarning, match="grew its trees and fitted"):
        daskforest.evaluate(train(rows, holdout=0.3), rows)


@pytest.mark.parametrize("wrong", [[5, 95], -0.1, [math.nan], [], None, "low", [[0.1], [0.9]]])
def test_what_is_no_quantile_is_refused(run, new, wrong):
    with pytest.raises(InputError, match="Quantiles are numbers from 0 to 1"):
        run.forest.predict_quantiles(dd.from_pandas(new, 1), wrong)


def test_score_refuses_before_any_work(run, folder, cli, tmp_path):
    train(table(50), max_samples=1, out=tmp_path / "bare")
    table(5).assign(**{"Q_y0.05": 1}).to_parquet(tmp_path / "new.parquet")
    for model, flags, message in [
        (folder, ["1.5"], "less than or equal to 1"),
        (folder, ["0.05,high"], "valid number"),
        (folder, ["nan"], "finite"),
        (folder, ["0.05", "--id", "Q_y0.05"], 'Column "Q_y0.05" would be copied'),
        (FORMAT_1 / "classes", ["0.5"], "need a numeric target"),
        (tmp_path / "bare", ["0.5"], "max_samples below 1"),
    ]:
        places = "--data", tmp_path / "new.parquet", "--out", tmp_path / "scored"
        status, _, error = cli("score", model, *places, "--quantiles", *flags)
        assert status == 2 and message in error and len(error.splitlines()) == 1
        assert not (tmp_path / "scored").exists()


@pytest.mark.parametrize("change", [{"packed": "AAAA"}, {"cuts": ()}, {"least": 1e9}], ids=str)
def test_a_damaged_table_is_refused(run, change):
    damaged = replace(run.forest, intervals=run.forest.intervals.model_copy(update=change))
    write_model(damaged, file := io.BytesIO())
    with pytest.raises(InputError, match="damaged: its intervals"):
        Forest.from_model(read_model(file, "model.forest"))
