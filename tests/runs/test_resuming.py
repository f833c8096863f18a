"""Checkpoints and warm starts never mix old and new."""

import json
import shutil

import pytest

import daskforest
from daskforest.runs.identity import ENGINE
from tests.rig import Log, leave_checkpoint, run_stages, training

CHANGES = {
    "max_depth was 6 and is 3": lambda frame: (frame, {"max_depth": 3}),
    "max_bins was 255 and is 9": lambda frame: (frame, {"max_bins": 9}),
    'the input "x" was removed': lambda frame: (frame, {"drop": "x"}),
    "the data changed (1,200 rows then, 1,199 now)": lambda frame: (frame[1:], {}),
    "the data changed (as many rows, with other values or in another order)": (
        lambda frame: (frame[::-1], {})
    ),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_checkpoint_of_something_else_is_discarded(job, tmp_path, cause):
    leave_checkpoint(job.frame, out=tmp_path)
    (frame, options), log = CHANGES[cause](job.frame), Log()
    run = run_stages(training(frame, log, out=tmp_path, **options)).run
    rows = "; the binned rows changed" if "max_bins" in cause else ""
    assert f"Starting afresh: since the checkpoint, {cause}{rows}." in log.lines
    assert run.summary["trees_kept"] == 0
    assert run.forest.fingerprint == run_stages(training(frame, **options)).run.forest.fingerprint


def test_a_run_that_began_with_a_trial_resumes(job, tmp_path):
    leave_checkpoint(job.frame, out=tmp_path, max_features="auto")
    run = run_stages(training(job.frame, out=tmp_path, max_features="auto")).run
    whole = run_stages(training(job.frame, max_features="auto")).run
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (6, whole.forest.fingerprint)


@pytest.mark.parametrize("fault", ["cut short", "of another run"])
def test_a_bad_batch_is_grown_again(job, tmp_path, fault):
    batch = leave_checkpoint(job.frame, out=tmp_path / "a") / "trees-000002"
    other = leave_checkpoint(job.frame, out=tmp_path / "b", random_state=1) / batch.name
    batch.write_bytes(batch.read_bytes()[:-1] if fault == "cut short" else other.read_bytes())
    run = run_stages(training(job.frame, log := Log(), out=tmp_path / "a")).run
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (2, job.fingerprint)
    assert "The checkpoint is damaged after 2 trees" in str(log)


def test_a_damaged_record_of_the_origin_is_named(job, tmp_path):
    (leave_checkpoint(job.frame, out=tmp_path) / "origin.json").write_text("{")
    run = run_stages(training(job.frame, log := Log(), out=tmp_path)).run
    assert run.summary["trees_kept"] == 0
    assert "Starting afresh: the checkpoint is damaged." in log.lines


@pytest.mark.parametrize("engine", [{}, {"engine": ENGINE + 1}])
def test_a_checkpoint_of_another_engine_is_not_resumed(job, tmp_path, engine):
    path = leave_checkpoint(job.frame, out=tmp_path) / "origin.json"
    origin = json.loads(path.read_text())
    del origin["engine"]
    path.write_text(json.dumps(origin | engine))
    run = run_stages(training(job.frame, log := Log(), out=tmp_path)).run
    assert run.summary["trees_kept"] == 0
    assert "since the checkpoint, daskforest has changed how it grows trees" in str(log)


def test_a_run_of_an_earlier_version_with_fewer_options_takes_more_trees(job, tmp_path):
    path = shutil.copytree(job.model, tmp_path / "run") / "summary.json"
    summary = json.loads(path.read_text())
    del summary["origin"]["engine"]
    del summary["origin"]["options"]["min_level_rows"]
    path.write_text(json.dumps(summary))
    run = run_stages(training(job.frame, out=path.parent, warm_start=True, n_estimators=7)).run
    assert run.summary["trees_kept"] == 6


@pytest.mark.parametrize("options", [{}, {"ccp_alpha": 0.01, "class_weight": {"c0": 2}}])
def test_ten_and_ten_trees_are_twenty(job, tmp_path, options):
    first = run_stages(training(job.frame, out=tmp_path, n_estimators=10, **options)).run
    options = options | {"n_estimators": 20}
    both = run_stages(training(job.frame, out=tmp_path, warm_start=True, **options)).run
    whole = run_stages(training(job.frame, **options)).run
    assert daskforest.load(tmp_path).fingerprint == whole.forest.fingerprint
    assert both.importance.equals(whole.importance)
    splits = [sum(run.summary["splits"].values()) for run in (first, both, whole)]
    assert splits[0] + splits[1] == splits[2]


def test_an_interrupted_warm_start_resumes(job, tmp_path):
    first = run_stages(training(job.frame, out=tmp_path, n_estimators=1)).run
    leave_checkpoint(job.frame, out=tmp_path, warm_start=True, n_estimators=5)
    assert daskforest.load(tmp_path).fingerprint == first.forest.fingerprint
    run = run_stages(training(job.frame, out=tmp_path, warm_start=True)).run
    assert (run.summary["trees_kept"], run.forest.fingerprint) == (5, job.fingerprint)


REFUSALS = CHANGES | {
    "grown without tune": lambda frame: (frame, {"tune": True}),
    "has 6 trees": lambda frame: (frame, {"n_estimators": 5}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_warm_start_is_refused(job, tmp_path, cause):
    out = shutil.copytree(job.model, tmp_path / "run")
    frame, options = REFUSALS[cause](job.frame)
    with pytest.raises(daskforest.InputError) as refusal:
        run_stages(training(frame, out=out, warm_start=True, **{"n_estimators": 8} | options))
    assert cause in str(refusal.value)
    assert daskforest.load(out).fingerprint == job.fingerprint


def test_a_warm_start_needs_the_model_that_the_summary_describes(job, tmp_path):
    run_stages(training(job.frame, out=tmp_path, random_state=1))
    shutil.copy(job.model / "summary.json", tmp_path)
    with pytest.raises(daskforest.InputError, match="another model"):
        run_stages(training(job.frame, out=tmp_path, warm_start=True, n_estimators=8))
