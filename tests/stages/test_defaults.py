"""What a run chooses with no option set, judged on fresh rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, metrics

import daskforest
from daskforest.cluster import threads
from daskforest.cluster.connection import lending
from daskforest.config import TrainOptions
from daskforest.jobs.train import TrainJob
from daskforest.resident import budget
from tests.designs import design
from tests.helpers import CLASSIC, write_parts
from tests.rig import Log, run_stages


def narrow(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"shop": random.integers(40, size=rows), "noise": random.random(rows)})
    return frame.assign(y=np.sin(frame["shop"]) * 10 + random.normal(size=rows))


def test_rare_events_get_probabilities_that_beat_a_constant():
    frame, new = design(0, 5000, -3.5), design(1, 20_000, -3.5)
    run, classic = daskforest.train(frame, "y"), daskforest.train(frame, "y", **CLASSIC)
    chances = run.forest.predict_proba(new)[:, 1]
    constant = metrics.log_loss(new["y"], np.full(len(new), frame["y"].mean()))
    assert chances.min() > 0
    assert metrics.log_loss(new["y"], chances) < constant
    assert metrics.log_loss(new["y"], classic.forest.predict_proba(new)) > constant
    assert run.summary["oob"]["log_loss"] == pytest.approx(
        metrics.log_loss(new["y"], chances), rel=0.15
    )


def test_the_trial_of_a_very_wide_table_fits_a_small_worker(monkeypatch):
    values = np.random.default_rng(0).normal(size=(60, 3000))
    frame = pd.DataFrame(values).add_prefix("x").assign(y=values[:, 0] > 0)
    monkeypatch.setattr(threads, "available_memory", lambda: 520 * 10**6)
    with threads.thread_pool(1, None) as pool, lending(pool):
        run = run_stages(TrainJob(TrainOptions(target="y", n_estimators=4), Log(), frame)).run
    assert run.summary["inputs_tried"] >= 55


def test_a_narrow_table_tries_all_its_inputs_and_the_plan_says_so():
    frame, new = narrow(600, 0), narrow(3000, 1)
    log = Log()
    run = run_stages(TrainJob(TrainOptions(target="y", n_estimators=50), log, frame)).run
    assert run.summary["inputs_tried"] == 2
    assert run.summary["options"]["max_features"] == "auto"
    assert "Chosen for this table: max_features = 2" in str(log)
    peer = ensemble.RandomForestRegressor(50, random_state=0).fit(frame.iloc[:, :2], frame["y"])
    ours, theirs = run.forest.predict(new), peer.predict(new.iloc[:, :2])
    errors = [metrics.mean_squared_error(new["y"], predicted) for predicted in (ours, theirs)]
    assert errors[0] < 1.05 * errors[1]


def test_the_smoothing_is_the_one_of_least_validation_error():
    frame, validation = design(0, 1500, -1), design(1, 800, -1)
    options = {"n_estimators": 10, "max_features": 2, "validation": validation}
    run = daskforest.train(frame, "y", **options)

    def error(strength):
        forest = daskforest.train(frame, "y", smoothing=strength, **options).forest
        return metrics.brier_score_loss(validation["y"], forest.predict_proba(validation)[:, 1])

    chosen = run.summary["smoothing"]
    assert run.summary["smoothed_on"] == "validation"
    assert error(chosen) < min(error(chosen / 2), error(chosen * 2))


@pytest.mark.filterwarnings("ignore:The validation figures are mostly chance")
def test_a_default_falls_back_to_rows_out_of_bag_and_then_to_a_fixed_value():
    frame, few = narrow(400, 0), narrow(3, 1)
    alone = daskforest.train(frame, "y", n_estimators=9)
    run = daskforest.train(frame, "y", n_estimators=9, validation=few)
    assert run.summary["smoothed_on"] == "oob"
    assert run.forest.fingerprint == alone.forest.fingerprint
    fixed = daskforest.train(frame, "y", n_estimators=9, validation=few, max_samples=1.0).summary
    assert (fixed["smoothing"], fixed["inputs_tried"], "smoothed_on" in fixed) == (4, 1, False)


@pytest.mark.parametrize(
    "options",
    [{"weight": "w", "group": "g", "holdout": 0.5}, {"balanced_bags": True}],
    ids=["groups and a holdout", "three balanced classes"],
)
def test_a_sample_gives_one_forest_on_any_cluster(options, scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr("daskforest.resident.sample._ROWS", 0)  # Its floor of 2,000 remains.
    frame = design(0, 6000, -2, noise=2).assign(w=np.arange(6000) % 3 + 0.1, g=np.arange(6000) // 7)
    if "balanced_bags" in options:
        frame["y"] = np.where(frame["a"] > 2, "rare", frame["y"].astype(str))
    options = options | {"n_estimators": 4, "max_depth": 6}
    expected = daskforest.train(frame, "y", threads=1, **options)
    monkeypatch.setattr(budget, "TABLE_FRACTION", 0)
    data = write_parts(frame, tmp_path / "data", [1, 2500])
    run = daskforest.train(data, "y", scheduler=scheduler, partition_rows=1300, **options)
    assert run.forest.fingerprint == expected.forest.fingerprint


def test_a_sample_keeps_the_events_and_chooses_as_the_whole_table_does(monkeypatch):
    frame = design(0, 30_000, -5)
    options = {"n_estimators": 20, "max_features": 3}
    whole = daskforest.train(frame, "y", **options).summary["smoothing"]
    monkeypatch.setattr("daskforest.resident.sample._ROWS", 6000)
    assert whole / 4 <= daskforest.train(frame, "y", **options).summary["smoothing"] <= whole * 4


def test_a_warm_start_keeps_the_trial_and_gives_the_forest_of_one_run(tmp_path):
    frame = narrow(400, 0)
    daskforest.train(frame, "y", n_estimators=3, out=tmp_path)
    more = daskforest.train(frame, "y", n_estimators=12, out=tmp_path, warm_start=True)
    assert (more.summary["trees_kept"], more.summary["chosen"]) == (3, {"max_features": 2})
    assert (
        more.forest.fingerprint == daskforest.train(frame, "y", n_estimators=12).forest.fingerprint
    )


@pytest.mark.parametrize(
    ("common", "rare", "event"),
    [
        ("good", "bad", "bad"),
        ("a", "b", "b"),
        ("Yes", "no", "Yes"),
        (1, 0, "1"),
        (True, False, "true"),
    ],
)
def test_the_event_is_a_yes_or_else_the_rarer_class(common, rare, event):
    frame = narrow(200, 0)
    frame["y"] = np.where(frame["y"] > 6, rare, common)
    assert daskforest.train(frame, "y", n_estimators=3).summary["event"] == event


def test_a_threshold_must_name_an_event_that_sorts_first():
    frame = narrow(200, 0)
    frame["y"] = np.where(frame["y"] > 6, "bad", "good")
    with pytest.raises(daskforest.InputError, match="threshold needs option event"):
        daskforest.train(frame, "y", threshold=0.2)
    forest = daskforest.train(frame, "y", n_estimators=5, threshold=0.2, event="bad").forest
    assert ((forest.predict(frame) == "bad") == (forest.predict_proba(frame)[:, 0] >= 0.2)).all()


def uneven_classes(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 5))).add_prefix("x")
    scores = 2.5 * frame.to_numpy()[:, :4] + [3, 0, -1, -3] + random.gumbel(size=(rows, 4))
    return frame.assign(y=np.array(list("abcd"))[scores.argmax(axis=1)])


@pytest.mark.parametrize("options", [{}, {"max_samples": 1.0}], ids=["fitted", "without rows"])
def test_balanced_bags_give_probabilities_for_any_number_of_classes(options):
    frame, new = uneven_classes(4000, 0), uneven_classes(20_000, 1)
    options = options | {"n_estimators": 40, "balanced_bags": True}
    chances = daskforest.train(frame, "y", **options).forest.predict_proba(new)
    votes = daskforest.train(frame, "y", calibrate=False, **options).forest.predict_proba(new)
    assert metrics.log_loss(new["y"], chances) < 0.85 * metrics.log_loss(new["y"], votes)
    if "max_samples" not in options:
        shares = new["y"].value_counts(normalize=True).sort_index()
        np.testing.assert_allclose(chances.mean(axis=0), shares, rtol=0.15)


def test_calibrated_classes_are_the_same_in_onnx_and_from_a_file(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from daskforest.export.onnx import onnx_model

    frame = uneven_classes(600, 0)
    run = daskforest.train(frame, "y", n_estimators=8, calibrate=True, out=tmp_path)
    expected = run.forest.predict_proba(frame)
    np.testing.assert_array_equal(daskforest.load(tmp_path).predict_proba(frame), expected)
    session = onnxruntime.InferenceSession(onnx_model(run.forest).SerializeToString())
    _, chances = session.run(None, {name: frame[name].to_numpy() for name in run.forest.inputs})
    np.testing.assert_array_equal(chances, expected)
