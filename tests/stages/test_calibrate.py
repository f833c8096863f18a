"""The options calibrate, threshold and event, through every way of predicting and judging."""

import json
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

import daskforest
from daskforest.config import PromotionOptions, TrainOptions
from daskforest.jobs import train
from daskforest.jobs.retrain import RetrainJob
from daskforest.monitor import Monitor, run_stages
from daskforest.resident.budget import Budget
from daskforest.tracking.pyfunc import _load_pyfunc
from tests.helpers import NO_TRIAL, make_table, write_parts
from tests.reference_analysis import assert_cutoffs

INPUTS = list("abcde")
SMALL = NO_TRIAL | {"n_estimators": 12, "min_samples_leaf": 5, "features": INPUTS}


def rare_table(rows, seed, base=-5.7):
    """About 1% events, with their true probabilities."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 5)), columns=INPUTS)
    true = expit(base + 1.2 * frame["a"] + 0.8 * frame["b"] * (frame["c"] > 0) + (frame["d"] > 1))
    return frame.assign(y=random.random(rows) < true, true=true, w=random.exponential(size=rows))


def claims(rows, seed):
    """The event sorts first."""
    frame = rare_table(rows, seed, base=-3)
    return frame.assign(y=np.where(frame["y"], "fraud", "sound"))


@pytest.fixture(scope="module")
def decided(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decided")
    options = {"calibrate": True, "threshold": 0.17, "event": "fraud", "balanced_bags": True}
    options |= SMALL | {"weight": "w", "oob_predictions": True, "validation": claims(1500, 1)}
    return daskforest.train(claims(3000, 0), "y", out=folder, **options), folder


@pytest.mark.parametrize(
    "shift", [{"balanced_bags": True}, {"class_weight": "balanced", "max_depth": 5}]
)
def test_calibrated_probabilities_of_rare_events_hold_on_new_rows(shift):
    rows, new = rare_table(60_000, 0), rare_table(40_000, 1)
    forest = daskforest.train(rows, "y", features=INPUTS, calibrate=True, **shift).forest
    found, true = forest.predict_proba(new)[:, 1], new["true"].to_numpy()
    assert found.mean() == pytest.approx(true.mean(), rel=0.1)
    plain = np.full(len(new), rows["y"].mean())
    assert metrics.brier_score_loss(new["y"], found) < metrics.brier_score_loss(new["y"], plain)
    ours, best, base = (metrics.log_loss(new["y"], p) for p in (found, true, plain))
    assert base - ours > (base - best) / 2


def test_every_way_of_predicting_agrees(decided, cli, tmp_path):
    (run, folder), new = decided, claims(400, 2)
    chances, forest = run.forest.predict_proba(new), daskforest.load(folder)
    labels = np.where(chances[:, 0] >= 0.17, "fraud", "sound")
    assert (labels != forest.classes[chances.argmax(axis=1)]).any()
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-15)
    assert forest.fingerprint == run.forest.fingerprint == run.summary["fingerprint"]
    for rows in (new, new.to_dict("records"), dd.from_pandas(new, npartitions=3)):
        for model in (forest, pickle.loads(pickle.dumps(forest))):
            np.testing.assert_array_equal(model.predict_proba(rows), chances)
            np.testing.assert_array_equal(model.predict(rows), labels)
    new.to_parquet(tmp_path / "new.parquet")
    assert not cli("score", folder, "--data", tmp_path / "new.parquet", "--out", tmp_path / "s")[0]
    scores = pd.read_parquet(tmp_path / "s")
    np.testing.assert_array_equal(scores[["P_yfraud", "P_ysound"]], chances)
    np.testing.assert_array_equal(scores["I_y"], labels)

    options = {k: run.summary["options"][k] for k in ("calibrate", "threshold", "event")}
    options |= {"n_estimators": 12, "balanced_bags": True}
    model = daskforest.ForestClassifier(**options).fit(new[INPUTS], new["y"])
    twin = daskforest.train(new, "y", features=INPUTS, **options).forest
    model = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(model.predict_proba(new[INPUTS]), twin.predict_proba(new))
    np.testing.assert_array_equal(model.predict(new[INPUTS]), twin.predict(new))


@pytest.mark.parametrize("calibrate", [True, False])
@pytest.mark.parametrize("event", ["fraud", "sound"])
def test_onnx_gives_the_same_bits(calibrate, event):
    from tests.export.onnx_runtime import assert_alike

    rows, options = claims(1500, 0), SMALL | {"calibrate": calibrate, "event": event}
    forest = daskforest.train(rows, "y", **options).forest
    assert_alike(forest, rows)
    # A row that lies on the threshold is flagged.
    threshold = np.median(forest.predict_proba(rows[:301])[:, int(event == "sound")])
    forest = daskforest.train(rows, "y", threshold=threshold, **options).forest
    assert (forest.predict(rows[:301]) == event).sum() >= 151
    assert_alike(forest, rows)
    assert_alike(forest, rows[:0])


@pytest.mark.filterwarnings("ignore:model 1. Input .* has drifted")
def test_the_figures_are_of_the_calibrated_probabilities_and_the_threshold(decided, tmp_path):
    (run, _), later = decided, claims(1500, 1)
    scored = later.assign(
        P_yfraud=run.forest.predict_proba(later)[:, 0], I_y=run.forest.predict(later)
    )
    for key, rows in {"oob": run.oob_predictions.dropna(), "validation": scored}.items():
        y, p, w = (
            (rows["y"] == "fraud").to_numpy(),
            rows["P_yfraud"].to_numpy(),
            rows["w"].to_numpy(),
        )
        assert ((rows["I_y"] == "fraud") == (p >= 0.17)).all()
        false, true, _ = metrics.roc_curve(y, p.round(12), sample_weight=w)
        expected = {
            "average_square_error": metrics.brier_score_loss(y, p, sample_weight=w),
            "log_loss": metrics.log_loss(y, p, sample_weight=w),
            "misclassification": metrics.zero_one_loss(rows["y"], rows["I_y"], sample_weight=w),
            "average_precision": metrics.average_precision_score(y, p.round(12), sample_weight=w),
            "auc": metrics.auc(false, true),
            "ks": (true - false).max(),
        }
        found = run.summary[key]
        assert {name: found[name] for name in expected} == pytest.approx(expected)
        matrix = metrics.confusion_matrix(rows["y"], rows["I_y"], sample_weight=w)
        np.testing.assert_allclose(found["confusion"], matrix)
        assert_cutoffs(found["cutoffs"], p, y, w)
        assert 0.17 in found["cutoffs"]["cutoff"]
    # The validation rows fitted the map, with their weights, so it has their mean.
    assert np.average(p, weights=w) == pytest.approx(np.average(y, weights=w), rel=0.002)
    assert (run.summary["calibrated_on"], run.summary["event"]) == ("validation", "fraud")
    effects = np.array(run.summary["partial_dependence"][0]["predictions"])[:, 0]
    assert effects.min() < y.mean() < effects.max() and effects.mean() < 2 * y.mean()

    # Its event is "sound", as the rarer class of its rows, and yields to that of a threshold.
    mostly_fraud = claims(3000, 0).groupby("y").head(100).sort_values("y").head(160)
    plain = daskforest.train(mostly_fraud, "y", **SMALL)
    table = daskforest.evaluate([plain, run], later, out=tmp_path, partition_rows=400)
    assert table.iloc[1][list(expected)].to_dict() == pytest.approx(expected)
    cutoffs = pd.read_csv(tmp_path / "cutoffs.csv", converters={"cutoff": float})
    for (_, own), model in zip(cutoffs.groupby("Model"), (plain, run), strict=True):
        assert_cutoffs(own.drop(columns="Model"), model.forest.predict_proba(later)[:, 0], y, w)
    assert "All curves are of &#34;fraud&#34;" in (tmp_path / "report.html").read_text("utf-8")


def test_the_report_says_which_rows_fitted_the_calibration(decided, cli):
    printed = " ".join(cli("report", decided[1]).out.split())
    for text in (printed, (decided[1] / "report.html").read_text("utf-8")):
        assert "validation figures come from the rows that fitted the calibration" in text
        assert "0.17 (threshold)" in text and "y = fraud" in text and "y = sound" not in text


@pytest.mark.parametrize("calibrate", [[], ["--calibrate"]])
def test_a_printed_cutoff_as_threshold_flags_its_rows(calibrate, cli, scheduler, tmp_path):
    rare_table(3000, 0, base=-4).drop(columns=["true", "w"]).to_parquet(tmp_path / "rows.parquet")
    flags = ["--data", tmp_path / "rows.parquet", "--target", "y", "--out", tmp_path / "run"]
    flags += ["--n-estimators", 15, "--scheduler", scheduler, "--oob-predictions", *calibrate]
    printed = cli("train", *flags).out.split("Cutoffs for y = true, out of bag")[1]
    cutoff, rows = printed.splitlines()[5].split()[:2]
    again = cli("train", *flags, "--warm-start", "--threshold", cutoff, "--event", "True")
    assert "Keeping the 15 trees" in again.err
    flagged = pd.read_parquet(tmp_path / "run" / "oob_predictions.parquet")["I_y"].sum()
    assert flagged == int(rows.replace(",", "")) > 0


def test_the_fingerprint_covers_what_changes_a_prediction():
    rows = claims(600, 0)
    asked = [{}, {"threshold": 0.3, "event": "fraud"}]
    asked += [{"threshold": threshold, "event": "sound"} for threshold in (0.3, 0.4)]
    asked += [{"calibrate": True}, {"calibrate": True, "validation": claims(600, 1)}]
    forests = [daskforest.train(rows, "y", **SMALL, **own).forest for own in asked]
    assert len({forest.fingerprint for forest in forests}) == len(asked)
    assert len({tuple(forest.trees.digests) for forest in forests}) == 1
    named = daskforest.train(rows, "y", event="sound", **SMALL).forest
    assert named.fingerprint == forests[0].fingerprint
    lazy = dd.from_pandas(rows, npartitions=2)
    together = dd.concat([forest.predict(lazy) for forest in forests]).compute()
    np.testing.assert_array_equal(together, np.hstack([f.predict(rows) for f in forests]))


@pytest.mark.parametrize("holdout", [None, 0.3])
def test_the_calibration_is_the_same_on_any_cluster(holdout, scheduler, tmp_path, monkeypatch):
    rows, options = claims(4000, 0), SMALL | {"calibrate": True, "weight": "w", "holdout": holdout}
    expected = daskforest.train(rows, "y", threads=1, **options)
    monkeypatch.setattr(Budget, "in_memory", False)
    parts = write_parts(rows, tmp_path / "parts", [1, 900, 900])
    run = daskforest.train(parts, "y", scheduler=scheduler, partition_rows=700, **options)
    assert run.forest.fingerprint == expected.forest.fingerprint
    assert run.summary["oob"]["cutoffs"]["rows"] == expected.summary["oob"]["cutoffs"]["rows"]


def test_the_unit_of_the_weights_does_not_matter():
    rows = claims(2000, 0)
    tables = (rows.assign(w=rows["w"] * unit) for unit in (1e-30, 1e30))
    runs = (daskforest.train(own, "y", calibrate=True, weight="w", **SMALL) for own in tables)
    np.testing.assert_allclose(*(run.forest.predict_proba(rows) for run in runs), rtol=1e-3)


def test_a_warm_start_fits_the_calibration_anew(tmp_path):
    rows = claims(1000, 0)
    daskforest.train(rows, "y", out=tmp_path, calibrate=True, **SMALL | {"n_estimators": 4})
    decision = {"threshold": 0.2, "event": "fraud"}
    fresh = daskforest.train(rows, "y", calibrate=True, **SMALL, **decision)
    for options in (decision, {}):
        run = daskforest.train(rows, "y", out=tmp_path, warm_start=True, **SMALL, **options)
        assert run.summary["trees_kept"] >= 4
        assert daskforest.load(tmp_path).fingerprint == fresh.forest.fingerprint


def test_a_schedule_sees_a_new_decision_and_judges_each_model_by_its_own(scheduler, tmp_path):
    for seed, name in enumerate(("data", "validation")):
        claims(1500, seed).to_parquet(tmp_path / f"{name}.parquet")
    usual = {name: tmp_path / f"{name}.parquet" for name in ("data", "validation")}
    usual |= SMALL | {"target": "y", "out": tmp_path / "runs", "scheduler": scheduler}
    usual |= {"event": "fraud", "balanced_bags": True, "calibrate": True}
    gate = PromotionOptions(gate_measure="misclassification", max_error_increase=0.1)

    def night(**options):
        with RetrainJob(TrainOptions.parse(usual | options), gate, Monitor()) as run:
            run_stages(run.stages)
        return run

    first = night(threshold=0.4)
    assert night(threshold=0.4).verdict == "Unchanged"
    lower = night(threshold=0.02)
    assert lower.verdict == "Rejected"
    own = json.loads((tmp_path / first.folder / "summary.json").read_text())["validation"]
    before = {name: pair[0] for name, pair in lower.changes["fit"].items()}
    assert before == pytest.approx({name: own[name] for name in before}) and len(before) == 6


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize(
    ("classes", "events"),
    [
        ((0, 1), [0, "0", 0.0, "0.0", False, "false", np.int8(0)]),
        ((False, True), [False, "false", "False", 0]),
        ((-1.5, 2), [-1.5, "-1.50"]),
        (("No", "Yes"), ["No"]),
    ],
)
def test_an_event_is_found_as_it_is_typed(classes, events):
    rows = claims(200, 0).assign(y=lambda t: np.where(t["y"] == "fraud", *classes))
    for event in events:
        options = {"event": event, "threshold": 1e-9, "task": "classification", "max_depth": 0}
        run = daskforest.train(rows, "y", n_estimators=1, **options)
        assert set(run.forest.predict(rows)) == {classes[0]}


def test_of_three_classes_the_event_is_the_effect_drawn_first(tmp_path):
    daskforest.train(make_table(classes=3), "y", event="c2", n_estimators=3, out=tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall(r'id="class-(\d)" checked', page) == ["2"]


@pytest.mark.filterwarnings(
    "ignore:.*are also training rows", "ignore:The validation figures are mostly chance"
)
@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        (2, {"event": "C1"}, 'event names "C1".* Did you mean "c1"'),
        (2, {"event": 1}, 'The classes are "c0", "c1"'),
        (2, {"threshold": 1.5}, "threshold = 1.5"),
        (2, {"threshold": float("nan")}, "threshold = nan"),
        (3, {"threshold": 0.5}, 'threshold is for two classes, and the target "y" has 3'),
        (0, {"calibrate": True}, "calibrate is for classes.* task is regression"),
        (0, {"event": 1, "task": "regression"}, "event and task = regression"),
        (2, {"calibrate": True, "max_samples": 1.0}, "calibrate needs .* max_samples = 1"),
        (
            2,
            {"calibrate": True, "validation": make_table().query("y == 'c0'")},
            'validation gives only 0 rows other than "c0"',
        ),
    ],
)
def test_contradictions_are_refused_before_growth(classes, options, message, monkeypatch):
    monkeypatch.setattr(train, "grow", None)
    with pytest.raises(daskforest.InputError, match=message):
        daskforest.train(make_table(classes=classes), "y", **options)


@pytest.mark.filterwarnings(
    "ignore:.*no better than the baseline", "ignore:The calibration rests on"
)
def test_few_events_draw_a_warning_and_none_out_of_bag_an_error():
    rows = claims(300, 0).assign(y=np.arange(300) < 3)
    run = daskforest.train(rows, "y", calibrate=True, **SMALL)
    assert any("rests on only 3 rows" in warning for warning in run.summary["warnings"])
    assert run.forest.predict_proba(rows).min() > 0
    with pytest.raises(daskforest.InputError, match="the others were in every bag"):
        daskforest.train(rows, "y", calibrate=True, n_estimators=1, max_samples=0.98)


def test_a_search_is_followed_by_the_calibration_that_a_warm_start_repeats(tmp_path):
    rows, options = claims(600, 0), {"n_estimators": 8, "calibrate": True, "event": "fraud"}
    searching = options | {"tune": True, "select": True, "features": INPUTS, "out": tmp_path}
    run = daskforest.train(rows, "y", **searching)
    found = run.summary["tuned"] | {"features": run.summary["selected"]}
    again = daskforest.train(rows, "y", out=tmp_path, warm_start=True, **options, **found)
    assert (again.forest.fingerprint, again.summary["trees_kept"]) == (run.forest.fingerprint, 8)


def test_mlflow_serves_the_calibration_and_the_threshold(decided):
    (run, folder), new = decided, claims(300, 2)
    served = _load_pyfunc(str(folder / "model.forest")).predict(new)
    np.testing.assert_array_equal(served.filter(like="P_"), run.forest.predict_proba(new))
    np.testing.assert_array_equal(served["I_y"], run.forest.predict(new))
