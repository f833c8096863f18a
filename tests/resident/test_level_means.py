"""Categories of many levels, from training to every kind of prediction, judged on fresh rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.binning import level_sums
from daskforest.report.rules import tree_lines
from tests.helpers import make_employers, write_parts
from tests.rig import Log, before_steps, leave_checkpoint, run_stages, training

pytestmark = [
    pytest.mark.usefixtures("on_threads"),
    pytest.mark.filterwarnings("ignore:.*too many categories"),
]

OPTIONS = {"n_estimators": 30, "min_samples_leaf": 10, "max_features": 2, "smoothing": 8}
SMALL = OPTIONS | {"n_estimators": 4}


def train(frame, **options):
    return daskforest.train(frame, "y", **OPTIONS | options)


def employer(run):
    return run.forest.schema.inputs[run.forest.inputs.index("employer")]


def numbers(frame):
    return (
        frame["y"].to_numpy() if frame["y"].dtype == float else frame["y"].eq("yes").to_numpy(float)
    )


def predicted(forest, rows):
    return forest.predict(rows) if forest.classes is None else forest.predict_proba(rows)[:, 1]


def skill(predictions, frame):
    return 1 - np.nanmean((predictions - numbers(frame)) ** 2) / numbers(frame).var()


def oob_skill(run, frame):
    return skill(run.oob_predictions.filter(regex="^P_y(yes)?$").to_numpy(float)[:, 0], frame)


def unbiased(run, frame):
    return run.importance.set_index("Variable")["Unbiased"]["employer"] / numbers(frame).var()


@pytest.fixture(scope="module")
def frame():
    return make_employers(4000)


@pytest.fixture(scope="module")
def run(frame, tmp_path_factory):
    out = tmp_path_factory.mktemp("levels") / "run"
    return train(frame, out=out, oob_predictions=True, extra_importance="shap")


@pytest.fixture(scope="module")
def fresh():
    """With levels that training never saw."""
    return make_employers(3000, seed=1).replace({"employer": {"e500": "new"}})


@pytest.mark.parametrize(
    ("classes", "options"),
    [(0, {}), (2, {}), (2, {"balanced_bags": True, "calibrate": True}), (0, {"weight": "w"})],
)
def test_the_means_beat_pooling_and_out_of_bag_figures_hold(classes, options):
    frame = make_employers(12_000, classes=classes, levels=1500)
    fresh = make_employers(20_000, classes=classes, levels=1500, seed=1)
    if "weight" in options:
        frame["w"] = np.random.default_rng(0).exponential(1e-6, len(frame))
    run = train(frame, oob_predictions=True, **options)
    with pytest.warns(UserWarning, match="pooled as one"):
        pooled = train(frame, level_means=False, **options)
    reached = skill(predicted(run.forest, fresh), fresh)
    assert reached > skill(predicted(pooled.forest, fresh), fresh) + 0.04
    assert reached - 0.06 < oob_skill(run, frame) < reached + 0.01
    assert not any("pooled" in warning for warning in run.summary["warnings"])


def test_levels_are_in_the_order_of_their_shrunk_means(run, frame):
    column = employer(run)
    by_level = (frame["y"] - frame.dropna()["y"].mean()).groupby(frame["employer"])
    assert column.order.rows.tolist() == by_level.size()[list(column.levels)].tolist()
    # The variance within an employer is 2, and that between them 1.
    means = (by_level.sum() / (by_level.size() + 2))[list(column.levels)]
    assert np.corrcoef(means.rank(), column.order.bins)[0, 1] > 0.995
    assert ((column.order.bins > column.order.other_bin) == (means > 0)).all()


def test_a_new_level_is_predicted_from_the_other_inputs():
    """Each training customer has 20 rows, and `income` explains most of their mean."""

    def customers(first, seed):
        random = np.random.default_rng(seed)
        income, taste, z = np.repeat(random.normal(size=(3, 500)), 20, axis=1)
        names = [f"c{first + row // 20}" for row in range(len(income))]
        y = income + taste / 2 + random.normal(size=len(income))
        return pd.DataFrame({"income": income, "employer": names, "z": z, "y": y})

    run = train(customers(0, seed=0))
    new = customers(500, seed=1)
    assert employer(run).order is not None
    assert skill(run.forest.predict(new), new) > 0.7 * skill(new["income"], new)


def noise_tables():
    """By name: a table whose employers tell nothing about a fresh row, and its options."""
    plain = make_employers(6000, effect=0)
    customers = make_employers(2000, effect=0).rename_axis("customer").reset_index()
    visits = customers.loc[customers.index.repeat(4)]
    visits["y"] += np.random.default_rng(0).normal(size=len(visits)) / 3
    named = plain.assign(employer=[f"row {number}" for number in range(len(plain))])
    return {
        "plain": (plain, {}),
        "rare events": (plain.assign(y=np.where(plain["y"] > 3, "yes", "no")), {}),
        "groups": (visits, {"group": "customer"}),
        "the group itself": (visits, {"group": "employer", "features": ["x", "employer"]}),
        "an id": (named, {}),
    }


@pytest.mark.filterwarnings("ignore:Column .employer. looks like an id")
@pytest.mark.parametrize("forced", [False, True], ids=["as it is", "ordered all the same"])
@pytest.mark.parametrize("name", ["plain", "rare events", "groups"])
def test_noise_earns_nothing(name, forced, monkeypatch):
    if forced:
        monkeypatch.setattr("daskforest.binning.level_means._shrinkage", lambda *_: 1000.0)
    frame, options = noise_tables()[name]
    run = train(frame, oob_predictions=True, **options)
    without = train(frame.assign(employer=frame["z"] * 1e6 % 1), oob_predictions=True, **options)
    assert (employer(run).order is not None) == forced
    assert abs(unbiased(run, frame)) < 0.015
    assert oob_skill(run, frame) < oob_skill(without, frame) + 0.015


@pytest.mark.filterwarnings("ignore:Column .employer. looks like an id")
@pytest.mark.parametrize("name", ["an id", "the group itself"])
def test_levels_that_no_two_folds_share_stay_pooled(name):
    frame, options = noise_tables()[name]
    assert employer(train(frame, **SMALL | options)).order is None


@pytest.mark.filterwarnings("ignore:.*duplicates of others")
@pytest.mark.parametrize("classes", [0, 2])
def test_a_copy_does_not_give_a_row_its_own_target(classes):
    noise = make_employers(3000, effect=0, classes=classes)
    copies = noise if not classes else noise[noise["y"] == "yes"]
    assert employer(train(pd.concat([noise, copies, copies]), **SMALL)).order is None
    signal = make_employers(3000, classes=classes)
    fresh = make_employers(10_000, classes=classes, seed=1)
    once = train(signal, min_samples_leaf=5)
    thrice = train(pd.concat([signal] * 3), min_samples_leaf=15, smoothing=24)
    reached = [skill(predicted(run.forest, fresh), fresh) for run in (once, thrice)]
    assert reached[1] > reached[0] - 0.03


@pytest.mark.filterwarnings("ignore:.*duplicates of others", "ignore:.*no better than")
def test_rows_that_share_only_their_level_are_no_copies():
    frame = make_employers(20_000, effect=3, classes=2, levels=1000).dropna()
    frame["y"] = frame["y"].where(frame["z"] > 1.2, "no")
    of_level = frame["employer"].str[1:].astype(int)
    frame = frame.assign(x=np.sin(of_level), z=np.cos(of_level))
    run = train(frame, **SMALL)
    assert employer(run).order is not None
    assert run.forest.schema.fold_inputs == ()


def test_validation_and_held_out_rows_stay_out_of_the_means(run, frame, fresh):
    assert train(frame, validation=fresh).forest.fingerprint == run.forest.fingerprint
    timed = pd.concat([frame, fresh]).assign(day=np.repeat([1, 2], [len(frame), len(fresh)]))
    held = train(timed, time="day", holdout=0.4, features=["x", "employer", "z"])
    assert held.forest.fingerprint == run.forest.fingerprint
    error = np.mean((run.forest.predict(fresh) - fresh["y"]) ** 2)
    assert held.summary["validation"]["average_square_error"] == pytest.approx(error)


def test_over_two_classes_are_pooled(frame):
    with pytest.warns(UserWarning, match="pooled as one"):
        run = train(frame.assign(y=pd.qcut(frame["y"], 3, ["a", "b", "c"])), **SMALL)
    assert len(employer(run).levels) == 254


def test_a_table_without_many_levels_takes_no_further_pass(pool, monkeypatch):
    frame = make_employers(2000, levels=255)
    steps = []
    attempt = pool.attempt
    monkeypatch.setattr(
        pool, "attempt", lambda doing, step: steps.append(doing) or attempt(doing, step)
    )
    fingerprint = train(frame, **SMALL).forest.fingerprint
    with_means = steps.copy()
    assert train(frame, level_means=False, **SMALL).forest.fingerprint == fingerprint
    assert steps == 2 * with_means != []


@pytest.mark.filterwarnings("ignore:.*duplicates of others")
@pytest.mark.parametrize("case", ["rows", "copies", "groups", "too many levels"])
def test_partitions_streams_and_formats_do_not_change_the_forest(case, tmp_path, monkeypatch):
    frame = make_employers(3000).assign(w=np.random.default_rng(0).random(3000))
    frame["firm"] = frame["employer"].str[::-1]
    options = SMALL | {"weight": "w", "oob_predictions": True, "holdout": 0.2}
    if case == "copies":
        frame = pd.concat([frame, frame[:1000]], ignore_index=True)
        del options["holdout"]
    if case == "groups":
        frame["customer"] = frame.index % 700
        options["group"] = "customer"
    if case == "too many levels":
        monkeypatch.setattr(level_sums, "_LEVELS_OF_AN_INPUT", 300)
        monkeypatch.setattr(level_sums, "_FEWEST_LEVELS", 1)
    expected = train(frame, **options)
    assert len(expected.forest.schema.ordered) == 2
    assert (len(employer(expected).levels) == 300) == (case == "too many levels")
    frame.to_csv(tmp_path / "rows.csv", index=False)
    parts = write_parts(frame.astype({"employer": "category"}), tmp_path / "parts", [1, 1700])
    monkeypatch.setattr("daskforest.sources.source._COLUMNS_AT_ONCE", (1, 1))
    for data in (parts, tmp_path / "rows.csv"):
        run = train(data, partition_rows=450, **options)
        assert run.forest.fingerprint == expected.forest.fingerprint
        np.testing.assert_array_equal(run.oob_predictions["P_y"], expected.oob_predictions["P_y"])


def test_worker_processes_and_a_dask_frame_give_the_same_forest(run, frame, scheduler):
    again = train(dd.from_pandas(frame, npartitions=7), scheduler=scheduler)
    assert again.forest.fingerprint == run.forest.fingerprint


def test_lost_blocks_are_binned_again_by_their_folds(run, frame, pool):
    def lose_blocks():
        pool.drop(
            "losing", [key for keys in pool.held.values() for key in keys if "rows" in key[0]]
        )

    with before_steps({"evaluating": lose_blocks}):
        again = train(frame)
    pd.testing.assert_frame_equal(again.fit_statistics, run.fit_statistics)


def test_an_interrupted_run_resumes(frame, tmp_path):
    frame = frame.assign(key=frame.index)
    options = OPTIONS | {"out": tmp_path / "run"}
    leave_checkpoint(frame, **options)
    log = Log()
    resumed = run_stages(training(frame, log, **options)).run
    assert "Resuming" in str(log)
    assert resumed.forest.schema.ordered
    assert (
        resumed.forest.fingerprint == run_stages(training(frame, **OPTIONS)).run.forest.fingerprint
    )


def test_a_warm_start_grows_the_same_forest(run, frame, tmp_path):
    train(frame, out=tmp_path / "run", n_estimators=10)
    grown = daskforest.train(frame, out=tmp_path / "run", warm_start=True, n_estimators=30)
    assert grown.summary["trees_kept"] == 10
    assert grown.forest.fingerprint == run.forest.fingerprint


@pytest.mark.filterwarnings("ignore:.*duplicates of others")
def test_a_warm_start_draws_the_folds_of_copies_again(frame, tmp_path):
    copies = pd.concat([frame, frame])
    options = {"out": tmp_path / "run", "warm_start": True}
    assert train(copies, out=tmp_path / "run", n_estimators=2).forest.schema.fold_inputs
    with pytest.raises(daskforest.InputError, match='the input "z" was removed'):
        train(copies.drop(columns="z"), **SMALL | options)
    grown = train(copies, **SMALL | options)
    assert grown.forest.fingerprint == train(copies, **SMALL).forest.fingerprint


def test_select_keeps_the_means_and_tune_gives_the_forest_of_its_options(frame):
    searched = daskforest.train(frame, "y", n_estimators=20, select=True, tune=True)
    assert searched.forest.inputs == ["x", "employer"]
    options = searched.summary["options"] | searched.summary["tuned"]
    options |= {"select": False, "tune": False, "features": ["x", "employer"], "data": frame}
    assert daskforest.train(**options).forest.fingerprint == searched.forest.fingerprint


def test_every_path_gives_the_same_prediction(run, fresh, cli, tmp_path):
    expected = run.forest.predict(fresh)
    stored = daskforest.load(run.summary["options"]["out"])
    assert stored.fingerprint == run.forest.fingerprint
    np.testing.assert_array_equal(stored.predict(fresh), expected)
    np.testing.assert_array_equal(stored.predict(fresh.to_dict("records")), expected)
    np.testing.assert_allclose(
        stored.explain(fresh[:50]).sum(axis=1), expected[:50] - stored.base_value
    )
    error = np.mean((expected - fresh["y"]) ** 2)
    assert daskforest.evaluate(stored, fresh)["average_square_error"][0] == pytest.approx(error)

    fresh.to_csv(tmp_path / "fresh.csv", index=False)
    flags = ["--data", tmp_path / "fresh.csv", "--out", tmp_path / "scored", "--no-prefect"]
    assert cli("score", run.summary["options"]["out"], *flags, "--reasons", 1).status == 0
    scored = pd.read_parquet(tmp_path / "scored")
    np.testing.assert_array_equal(scored["P_y"], expected)
    by_employer = scored["Reason1"].eq("employer") & fresh["employer"].notna()
    assert by_employer.mean() > 0.2
    assert scored["ReasonValue1"][by_employer].tolist() == fresh["employer"][by_employer].tolist()


def test_an_estimator_takes_the_option(run, frame, fresh):
    X = frame.drop(columns="y")
    estimator = daskforest.ForestRegressor(**OPTIONS).fit(X, frame["y"])
    np.testing.assert_array_equal(estimator.predict(fresh[X.columns]), run.forest.predict(fresh))
    with pytest.warns(UserWarning, match="pooled as one"):
        estimator.set_params(level_means=False).fit(X, frame["y"])


def test_drift_is_measured_by_level(cli, tmp_path):
    """Most levels are rare here, so that fresh rows have many that training never saw."""
    frame = make_employers(20_000, levels=20_000)
    fresh = make_employers(20_000, levels=20_000, seed=1)
    assert employer(train(frame, out=tmp_path / "run", **SMALL)).order is not None
    recoded = fresh.assign(employer=fresh["employer"].mask(fresh.index % 4 == 0, "e7"))
    for name, rows in {"frame": frame, "fresh": fresh, "recoded": recoded}.items():
        rows.to_parquet(tmp_path / "rows.parquet")
        flags = ["--data", tmp_path / "rows.parquet", "--out", tmp_path / name, "--no-prefect"]
        outcome = cli("score", tmp_path / "run", *flags, "--max-drift", 0.1)
        assert (outcome.status != 0) == (name == "recoded"), outcome
    assert '"e7"' in outcome.err


def test_rules_name_the_levels_that_take_them(frame):
    forest = train(frame, features=["employer"], max_features=1, max_depth=1, n_estimators=1).forest
    left, right = (line for line in tree_lines(forest, 0) if "─ employer" in line)
    levels = pd.Series(forest.schema.inputs[0].levels)
    predictions = forest.predict(pd.DataFrame({"employer": levels}))
    unseen = forest.predict({"employer": "new"})[0]
    apart = levels[predictions != unseen].tolist()
    listed = ", ".join(f'"{level}"' for level in apart[:8]) + f" and {len(apart) - 8} more"
    pool_side, other_side = (left, right) if unseen == predictions.min() else (right, left)
    assert f"employer in {{{listed}}}" in other_side
    assert f"employer not in {{{listed}}}" in pool_side


def test_the_report_speaks_of_levels(run, frame):
    (record,) = (r for r in run.summary["partial_dependence"] if r["name"] == "employer")
    by_level = dict(zip(record["values"], np.ravel(record["predictions"]), strict=True))
    assert {"e0", "e1", "(other levels)", None} <= by_level.keys()
    for level in ("e0", "e1", "e2", "(other levels)"):
        expected = run.forest.predict(frame.assign(employer=level)).mean()
        assert by_level[level] == pytest.approx(expected, abs=0.15)
    (described,) = (r for r in run.summary["inputs"] if r["name"] == "employer")
    assert described["levels"] == frame["employer"].nunique()
    assert (described["kind"], described["pooled_share"]) == ("category", 0)
    assert "levels like e" in str(run.summary["shap"])


@pytest.mark.filterwarnings("ignore:.*nearly every row has a value")
def test_levels_that_only_a_sample_has_once_are_no_ids(monkeypatch):
    monkeypatch.setattr("daskforest.binning.sample._MOST_ROWS", 40)
    frame = make_employers(20_000, levels=8000, effect=2)
    assert train(frame, **SMALL).summary["warnings"] == []
    with pytest.warns(UserWarning, match="looks like an id"):
        train(frame, level_means=False, **SMALL)
