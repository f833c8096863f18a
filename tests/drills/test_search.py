"""A search outlives its workers and its driver."""

from functools import partial

import pytest

import daskforest
from daskforest.resident import budget
from tests.driver import standing_driver
from tests.rig import MODEL_OPTIONS, Log, before_steps, kill_one

SEARCHED = {"max_features": "auto", "max_samples": 0.5, "min_level_rows": 10}
BOTH = {"tune": True, "select": True} | SEARCHED


@pytest.fixture(scope="module")
def expected(job):
    return daskforest.train(job.frame, **MODEL_OPTIONS | BOTH).summary


def test_workers_are_killed_while_they_hold_some_inputs(job, cluster, expected):
    cluster.add(3)
    kill = partial(kill_one, cluster, 0)
    steps = {"dropping inputs": lambda: None, "evaluating": kill, "choosing bins": kill}
    with before_steps(steps):
        summary = job.train(cluster, local_rows=None, partition_rows=400, **BOTH).summary
    for key in ("fingerprint", "selection", "tuning"):
        assert summary[key] == expected[key]


def test_the_driver_is_killed_after_the_search(job, cli, expected, tmp_path):
    flags = job.flags(out=tmp_path, local_rows=2000, **SEARCHED)
    command = ["train", *flags, "--tune", "--select", "--no-prefect"]
    with standing_driver("second batch", *command) as (process, _):
        process.kill()
    outcome = cli(*command)
    assert "Resuming the search" in outcome.err and "with 2 trees done" in outcome.err
    assert daskforest.load(tmp_path).fingerprint == expected["fingerprint"]


def test_a_rare_event_model_loses_workers_with_its_rows_on_disk(job, cluster, monkeypatch):
    options = {"balanced_bags": True, "calibrate": True, "threshold": 0.3, "tune": True}
    options |= {"n_estimators": 96, "max_features": 2, "max_samples": 0.5, "min_level_rows": 10}
    expected = daskforest.train(job.frame, **MODEL_OPTIONS | options).summary
    monkeypatch.setattr(budget, "TABLE_FRACTION", 0)
    cluster.add(3)
    kill, log = partial(kill_one, cluster, 0), Log()
    with before_steps({"finishing small nodes": kill, "evaluating": kill}):
        layout = {"local_rows": None, "batch_trees": None, "partition_rows": 400}
        summary = job.train(cluster, log, **layout | options).summary
    assert "binned on disk" in str(log) and len(cluster.living) == 1
    assert "ranking_error" in summary["tuning"]["candidates"][0]
    for key in ("fingerprint", "tuning"):
        assert summary[key] == expected[key]
