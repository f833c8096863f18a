"""The runs of earlier releases open whole, predict the same and take more trees."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.config import split_schedule
from daskforest.jobs.retrain import RetrainJob
from daskforest.runs.upgrade import OLD_OPTIONS
from tests.compatibility.stored import FORMAT_1, FORMAT_2, ROWS
from tests.rig import Log, run_stages

NAMES = sorted(path.stem for path in (FORMAT_2 / "predictions").iterdir())
FOLDERS = [FORMAT_2 / name for name in NAMES]
FOLDERS += [FORMAT_1 / name for name in ("classes", "numbers", "growing")]
TASKS = pytest.mark.parametrize("task", ["classes", "numbers"])

pytestmark = pytest.mark.usefixtures("on_threads")


def run_folder(folder):
    latest = folder / "latest"
    return folder / latest.read_text().strip() if latest.exists() else folder


def stored_summary(folder):
    return json.loads((run_folder(folder) / "summary.json").read_text(encoding="utf-8"))


def stored_predictions(name):
    # pandas' own parser may round the last digit of a number.
    return pd.read_csv(FORMAT_2 / "predictions" / f"{name}.csv", engine="pyarrow")


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_opens_whole(folder, cli, tmp_path):
    run = daskforest.load_run(folder)
    summary = stored_summary(folder)
    assert run.forest.fingerprint == summary["fingerprint"]
    assert run.summary["oob"] == summary["oob"]
    assert summary["options"].items() <= run.summary["options"].items()

    run.save(tmp_path)
    assert daskforest.load(tmp_path).fingerprint == summary["fingerprint"]
    assert summary["fingerprint"][:12] in (tmp_path / "report.html").read_text(encoding="utf-8")
    for table in run_folder(folder).glob("*.csv"):
        stored = pd.read_csv(table)
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / table.name)[stored.columns], stored)
    for table in run_folder(folder).glob("*.parquet"):
        stored = pd.read_parquet(table)
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / table.name), stored)

    status, report, _ = cli("report", folder)
    assert status == 0
    assert f"{run.importance['Unbiased'][0]:.6f}" in report


@pytest.mark.parametrize("name", NAMES)
def test_a_format_2_model_scores_as_it_did(name, cli, tmp_path):
    expected = stored_predictions(name)
    data = FORMAT_2 / ("new.csv" if name == "text" else "new.parquet")
    flags = ["--data", data, "--out", tmp_path, "--no-prefect"]
    if "P_amount" in expected:
        flags += ["--quantiles", "0.1,0.9"]
    assert cli("score", FORMAT_2 / name, *flags).status == 0
    scores = pd.read_parquet(tmp_path)
    pd.testing.assert_frame_equal(scores, expected, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_format_2_model_predicts_as_it_did(name):
    forest = daskforest.load(FORMAT_2 / name)
    rows = pd.read_parquet(FORMAT_2 / "new.parquet")
    expected = stored_predictions(name)
    if forest.classes is None:
        np.testing.assert_array_equal(forest.predict(rows), expected["P_amount"])
    else:
        np.testing.assert_array_equal(forest.predict_proba(rows), expected.filter(regex="^P_"))
        np.testing.assert_array_equal(forest.predict(rows), expected.filter(regex="^I_").squeeze())


@TASKS
def test_a_format_1_model_predicts_as_it_did(task):
    forest = daskforest.load(FORMAT_1 / task)
    rows = pd.read_parquet(FORMAT_1 / f"{task}.parquet")
    with pytest.warns(UserWarning, match="never saw"):
        votes = forest.predict_proba(rows) if task == "classes" else forest.predict(rows)[:, None]
    np.testing.assert_allclose(votes, rows.filter(regex="^P_"), rtol=0, atol=1e-12)


@TASKS
def test_a_format_1_model_scores_as_it_did(task, cli, scheduler, tmp_path):
    data = FORMAT_1 / f"{task}.parquet"
    flags = ["--data", data, "--out", tmp_path, "--scheduler", scheduler]
    assert cli("score", FORMAT_1 / task, *flags).status == 0
    expected = pd.read_parquet(data).filter(regex="^[PI]_")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), expected, rtol=0, atol=1e-12)


def assert_continues(old, new):
    """The new run is the old one with more trees."""
    kept = len(old.forest.trees)
    assert (new.summary["trees_kept"], len(new.forest.trees)) == (kept, 12)
    assert [tree.data for tree in new.forest.trees][:kept] == [t.data for t in old.forest.trees]
    for key in ("event", "inputs_tried", "rows_used", "validation_rows", "holdout", "tuning"):
        assert new.summary.get(key) == old.summary.get(key), key
    assert new.forest.inputs == old.forest.inputs
    assert new.forest.decision.threshold == old.forest.decision.threshold
    assert bool(new.forest.decision.calibration) == bool(old.forest.decision.calibration)
    for name in OLD_OPTIONS.keys() - {"event"}:
        assert new.summary["options"][name] == old.summary["options"][name], name


@pytest.mark.filterwarnings("ignore:Column .* too many categories")
@pytest.mark.filterwarnings("ignore:With balanced_bags")
@pytest.mark.parametrize("name", NAMES)
def test_a_format_2_run_takes_more_trees(name, tmp_path, monkeypatch):
    monkeypatch.chdir(FORMAT_2)  # Its paths count from there.
    out = shutil.copytree(run_folder(FORMAT_2 / name), tmp_path / "run")
    old = daskforest.load_run(out)
    # With no more trees, as when a run is only to be logged, the model stays as it is.
    same = daskforest.train(None, out=out, warm_start=True)
    assert same.forest.fingerprint == old.forest.fingerprint
    new = daskforest.train(None, out=out, warm_start=True, n_estimators=12)
    assert_continues(old, new)
    stored = {path.name for path in run_folder(FORMAT_2 / name).iterdir()}
    assert stored <= {path.name for path in out.iterdir()}


@pytest.mark.filterwarnings("ignore:Column .* too many categories")
@pytest.mark.filterwarnings("ignore:16 rows have no target")
def test_a_format_1_run_takes_more_trees(tmp_path):
    out = shutil.copytree(FORMAT_1 / "growing", tmp_path / "run")
    old = daskforest.load_run(out)
    assert_continues(old, daskforest.train(ROWS, out=out, warm_start=True, n_estimators=12))


def test_a_format_2_schedule_goes_on_and_keeps_what_is_not_its_own(tmp_path, pool):
    out = shutil.copytree(FORMAT_2 / "schedule", tmp_path / "nightly")
    oldest, current, rejected = sorted(path for path in out.iterdir() if path.is_dir())
    (oldest / "tuning.csv").write_text("mine")
    stored = stored_summary(out)["options"]
    values = {name: stored[name] for name in ("target", "features", "holdout", "max_depth")}
    values |= {"data": FORMAT_2 / "training.parquet", "out": out, "n_estimators": 20}
    values |= {"max_error_increase": 0.05, "keep_runs": 1}
    night = run_stages(RetrainJob(*split_schedule(values), Log(), pool=pool))
    assert (night.verdict, night.changes["previous"]) == ("Completed", current.name)
    assert len(daskforest.load(out).trees) == 20
    assert daskforest.load_run(current).summary["trees"] == stored["n_estimators"]
    assert [path.name for path in oldest.iterdir()] == ["tuning.csv"]
    assert not rejected.exists()
