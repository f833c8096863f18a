"""Scheduled runs without Prefect: their folders, the pointer, the gate and what changed."""

import json
import math

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.config import split_schedule
from daskforest.monitor import Monitor
from daskforest.runs.comparing import moved_inputs, rejection
from daskforest.runs.folder import BusyError
from daskforest.runs.history import RunHistory
from daskforest.runs.reading import read_summary
from daskforest.stages.retraining import Retraining
from tests.helpers import make_table


class Interrupted(Exception):
    pass


class Listener(Monitor):
    def __init__(self, stop_at=None):
        self.said, self._stop_at = "", stop_at

    def note(self, message):
        self.said += f"{message}\n"

    warn = note

    def progress(self, progress):
        if self._stop_at and progress.detail.startswith(f"{self._stop_at} of"):
            raise Interrupted


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def data(tmp_path):
    make_table().to_parquet(tmp_path / "data.parquet")
    return tmp_path / "data.parquet"


@pytest.fixture
def night(data, out, scheduler):
    def run(stop_at=None, last_stage=None, **values):
        usual = {"data": data, "target": "y", "out": out, "n_estimators": 4, "scheduler": scheduler}
        listener = Listener(stop_at)
        with Retraining(*split_schedule(usual | values), listener) as retraining:
            retraining.done = []
            for name, stage in retraining.stages:
                stage()
                retraining.done.append(name)
                if name == last_stage:
                    break
        retraining.said, retraining.name = listener.said, retraining.folder.rpartition("/")[2]
        return retraining

    return run


def names(out):
    return sorted(path.name for path in out.iterdir())


def fingerprint(data, trees=4):
    return daskforest.train(pd.read_parquet(data), "y", n_estimators=trees).forest.fingerprint


def test_new_data_gets_a_folder_and_the_same_data_is_skipped(night, data, out):
    first = night()
    assert daskforest.load(out).fingerprint == fingerprint(data)

    make_table().to_parquet(data, row_group_size=50)
    again = night(partition_rows=100)
    assert (again.verdict, again.name) == ("Unchanged", first.name)
    assert "grow" not in again.done
    assert names(out) == [first.name, "latest"]

    make_table(400).to_parquet(data)
    second = night()
    assert "the data changed (300 rows then, 400 now)" in second.said
    assert names(out) == [first.name, second.name, "latest"]
    assert daskforest.load(out / "latest").fingerprint == fingerprint(data)
    old, new = read_summary(first.folder), read_summary(second.folder)
    assert "changes" not in old
    assert (new["changes"]["previous"], new["changes"]["rows"]) == (first.name, [300, 400])
    assert new["changes"]["fit"]["auc"] == [old["oob"]["auc"], new["oob"]["auc"]]


def test_more_than_the_trees_origin_counts_as_a_change(night, tmp_path):
    validation = tmp_path / "validation.parquet"
    make_table(seed=1).to_parquet(validation)
    values = {"validation": validation}
    night(**values)
    make_table(seed=1).to_parquet(validation)
    assert night(**values).verdict == "Unchanged"
    make_table(seed=2).to_parquet(validation)
    assert "the validation files changed. Training into" in night(**values).said
    for name, value in {
        "n_estimators": 5,
        "extra_importance": ["rba"],
        "oob_predictions": True,
    }.items():
        values[name] = value
        run = night(**values)
        assert run.verdict == "Completed"
        assert f"{name} was" in run.said and "files changed" not in run.said


def test_a_worse_model_is_rejected_until_the_gate_allows_it(night, data, out):
    learnable = make_table().assign(y=lambda table: table["x"] > 0)
    learnable.to_parquet(data)
    good = night(max_features="all")
    learnable.assign(y=learnable["y"].sample(frac=1, random_state=0).to_numpy()).to_parquet(data)
    gate = {"max_features": "all", "max_error_increase": 0.5, "keep_runs": 1}
    bad = night(**gate)
    assert bad.verdict == "Rejected"
    assert (out / "latest").read_text().strip() == good.name
    assert names(out) == [good.name, bad.name, "latest"]
    summary = read_summary(bad.folder)
    assert "quality gate rejected" in summary["warnings"][-1]
    assert summary["changes"]["importance"][0]["name"] == "x"

    again = night(**gate)
    assert (again.verdict, again.name, "grow" in again.done) == ("Rejected", bad.name, False)
    assert night(max_features="all", keep_runs=1).verdict == "Completed"
    assert names(out) == [bad.name, "latest"]


def test_one_row_of_a_new_class_does_not_carry_a_worse_model_through_the_gate(night, data):
    table = make_table(2000)[["x"]]
    flips = np.random.default_rng(0).random(len(table))
    gate = {"max_error_increase": 0.05, "max_depth": 2}
    table.assign(y=((table["x"] > 0) ^ (flips < 0.1)).astype(str)).to_parquet(data)
    good = read_summary(night(**gate).folder)
    worse = table.assign(y=((table["x"] > 0) ^ (flips < 0.13)).astype(str))
    worse.loc[0, "y"] = "maybe"
    worse.to_parquet(data)
    run = night(**gate)
    summary = read_summary(run.folder)
    assert summary["oob"]["average_square_error"] < good["oob"]["average_square_error"]
    assert run.verdict == "Rejected"
    assert 'now holds "False", "True", "maybe"' in " ".join(summary["warnings"])


def test_a_stray_value_that_changes_the_task_is_rejected_until_that_is_asked_for(night, data):
    table = make_table().assign(y=lambda table: 1.0 * (table["x"] > 0))
    table.to_parquet(data)
    night()
    table.assign(y=table["y"].mask(table.index == 0, 0.5)).to_parquet(data)
    run = night(max_error=1)
    assert (run.verdict, "now makes it a regression" in run.message) == ("Rejected", True)
    assert night(max_error=1, task="regression").verdict == "Completed"


def test_faults_of_a_schedule_show_before_any_work(night, data):
    with pytest.raises(daskforest.InputError, match="A classification has no rmse"):
        night(task="classification", gate_measure="rmse", max_error=1)
    with pytest.raises(daskforest.InputError, match="is within the data"):
        night(data=data.parent)


@pytest.mark.parametrize("changed", [False, True])
def test_an_unfinished_run_is_adopted_if_it_matches(night, data, out, changed):
    with pytest.raises(Interrupted):
        night(stop_at=2, batch_trees=2)
    [unfinished] = names(out)
    if changed:
        make_table(400).to_parquet(data)
    run = night()
    assert f"Adopting the unfinished run {unfinished}" in run.said
    assert ("Starting afresh: since the checkpoint, the data changed" in run.said) == changed
    assert read_summary(out)["trees_kept"] == (0 if changed else 2)
    assert daskforest.load(out).fingerprint == fingerprint(data)
    assert names(out) == [run.name, "latest"]


def test_a_run_that_stopped_just_before_the_pointer_is_promoted_by_the_next(night, out):
    stopped = night(last_stage="publish")
    assert names(out) == [stopped.name]
    assert "grow" not in night().done
    assert (out / "latest").read_text().strip() == stopped.name


def test_two_runs_do_not_overlap(night, out):
    with RunHistory(str(out)).claimed(), pytest.raises(BusyError):
        night()


def test_a_schedule_on_a_url(night, data, tmp_path):
    url = f"memory://{tmp_path.name}/nightly"
    with pytest.raises(Interrupted):
        night(out=url, stop_at=2, batch_trees=2)
    night(out=url)
    assert read_summary(url)["trees_kept"] == 2
    assert night(out=url).verdict == "Unchanged"
    last = night(out=url, n_estimators=5, keep_runs=1)
    assert RunHistory(url).names() == [last.name]
    assert daskforest.load(url).fingerprint == fingerprint(data, 5)


def test_only_run_folders_are_ever_removed(out):
    runs = [f"2020-01-0{day}T000000Z" for day in range(1, 5)]
    for name in [*runs, "notes"]:
        (out / name).mkdir(parents=True)
    history = RunHistory(str(out))
    history.promote(runs[0])
    assert history.keep(2) == [runs[1]]
    assert names(out) == [runs[0], *runs[2:], "latest", "notes"]


def fitted(oob, validation=None, target="y"):
    figures = [error and {"average_square_error": error} for error in (oob, validation)]
    kind = {"target": target, "task": "regression", "classes": None}
    return kind | {"oob": figures[0], "validation": figures[1]}


@pytest.mark.parametrize(
    ("gate", "new", "current", "cause"),
    [
        ({}, fitted(9), fitted(1), None),
        ({"max_error": 2}, fitted(2), None, None),
        ({"max_error": 2}, fitted(2.5), None, "out of bag is 2.5, above max_error = 2"),
        ({"max_error": 2}, fitted(1, 3), None, "on validation rows is 3"),
        ({"max_error": 2}, fitted(math.nan), None, "is nan"),
        ({"max_error": 2, "gate_measure": "log_loss"}, fitted(1), None, "has no log_loss"),
        ({"max_error_increase": 0.25}, fitted(9), None, None),
        ({"max_error_increase": 0.25}, fitted(5), fitted(4), None),
        ({"max_error_increase": 0.25}, fitted(5.1), fitted(4), "rose from 4 to 5.1"),
        ({"max_error_increase": 0}, fitted(5, 1), fitted(4), "out of bag rose"),
        ({"max_error_increase": 0}, fitted(5, 1), fitted(4, 2), None),
        ({"max_error_increase": 0}, fitted(5), fitted(4, target="other"), None),
    ],
)
def test_the_gate(gate, new, current, cause):
    found = rejection(split_schedule(gate)[1], new, current, Monitor())
    assert found is None if cause is None else cause in found


def test_inputs_move_when_they_leave_the_noise():
    def table(**rows):
        cells = [(name, *pair) for name, pair in rows.items()]
        return pd.DataFrame(cells, columns=["Variable", "Unbiased", "UnbiasedSE"])

    # Standard errors of 3 and 4 give the difference one of 5.
    before = table(still=(20, 3), fell=(20, 3), gone=(30, 1))
    now = table(still=(29, 4), fell=(9, 4), new=(40, 1))
    assert json.loads(json.dumps(moved_inputs(before, now))) == [
        {"name": "new", "before": 0, "now": 40},
        {"name": "gone", "before": 30, "now": 0},
        {"name": "fell", "before": 20, "now": 9},
    ]
