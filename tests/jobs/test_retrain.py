"""Scheduled runs without Prefect: their folders, the pointer, the gate and what changed."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss

import daskforest
from daskforest.config import split_schedule
from daskforest.flows.artifacts import retraining_artifacts
from daskforest.jobs.retrain import RetrainJob
from daskforest.monitor import Monitor
from daskforest.runs.folder import BusyError
from daskforest.runs.history import RunHistory
from daskforest.runs.reading import read_summary
from tests.compatibility.stored import FORMAT_1, INPUTS, ROWS
from tests.designs import design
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
def night(data, out, on_threads):
    # tests/flows has schedules on worker processes.
    def run(stop_at=None, last_stage=None, deployed=None, **values):
        usual = {"data": data, "target": "y", "out": out, "n_estimators": 4}
        listener = Listener(stop_at)
        deployed = None if deployed is None else split_schedule(usual | deployed)[0]
        with RetrainJob(*split_schedule(usual | values), listener, False, deployed) as retraining:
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
    assert "quality gate rejected" in summary["warnings"][0]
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


def months(count, seed=0):
    """A table that grows by months of 30 days, of which the fifth is harder."""
    random, month = np.random.default_rng(seed), np.arange(5000) // 1000
    frame = pd.DataFrame(random.normal(size=(5000, 3)), columns=["p", "q", "r"])
    frame["y"] = (
        frame["p"] * frame["q"] + np.where(month == 4, 0.6, 0.1) * random.normal(size=5000) > 0
    )
    frame["day"] = pd.Timestamp("2030-01-01") + pd.to_timedelta(np.arange(5000) * 3 // 100, "D")
    return frame[month < count]


LATEST = {"time": "day", "drop": "day", "holdout": "30 days", "max_error_increase": 0.02}


def test_in_a_harder_month_a_better_model_passes_and_one_of_shuffled_labels_does_not(
    night, data, out, cli
):
    months(4).to_parquet(data)
    first = night(**LATEST, n_estimators=5)
    rows = months(5)
    rows.to_parquet(data)
    better = night(**LATEST, n_estimators=30, min_samples_leaf=5)
    old, new = read_summary(first.folder), read_summary(better.folder)
    assert (old["holdout"]["last"], new["holdout"]["last"]) == (
        "2030-04-30 00:00:00",
        "2030-05-30 00:00:00",
    )
    assert (
        new["validation"]["average_square_error"] > 1.3 * old["validation"]["average_square_error"]
    )
    assert better.verdict == "Completed"

    later = rows[4000:]
    chances = (daskforest.load(run.folder).predict_proba(later)[:, 1] for run in (first, better))
    errors = [brier_score_loss(later["y"], own) for own in chances]
    assert new["changes"]["fit"]["average_square_error"] == pytest.approx(errors)
    named = "Both models are scored on the same 1,000 validation rows."
    assert f"is {errors[1]:.6g}, against {errors[0]:.6g} for {first.name}. {named}" in better.said
    for shown in (cli("report", out).out, (out / better.name / "report.html").read_text("utf-8")):
        assert named in shown and f"{errors[0]:.6f}" in shown

    rows.loc[:3999, "y"] = rows["y"][:4000].sample(frac=1, random_state=0).to_numpy()
    rows.to_parquet(data)
    for _ in range(2):  # The second time, it is put to the gate without training.
        bad = night(**LATEST, n_estimators=30, min_samples_leaf=5)
        assert bad.verdict == "Rejected"
        assert f"rose from {errors[1]:.6g} to" in bad.message and named in bad.message
    assert "grow" not in bad.done


def test_a_change_in_the_held_out_rows_alone_is_a_change(night, data):
    rows = months(3)
    rows.to_parquet(data)
    night(**LATEST)
    assert night(**LATEST).verdict == "Unchanged"
    rows.assign(p=rows["p"].mask(rows.index == 2999, 9)).to_parquet(data)
    assert "the held-out rows changed" in night(**LATEST).said


BY_ROW = {"drop": "day", "holdout": 0.3}
FALLBACKS = {
    "a longer window": (LATEST, LATEST | {"holdout": "70 days"}, months(5), "has trained on"),
    "no holdout before": ({"drop": "day"}, LATEST, months(4), "has trained on"),
    "rows in a new order": (BY_ROW, BY_ROW, months(4)[::-1], "has trained on"),
    "an input is gone": (LATEST, LATEST, months(5).drop(columns="r"), 'has no column "r"'),
    "no validation rows": (LATEST, {"drop": "day"}, months(5), "has no validation rows"),
    "rows are added": (BY_ROW, BY_ROW, months(5), None),
    "all rows are new": (BY_ROW, BY_ROW, months(4, seed=1), None),
    "a holdout of new rows": ({"drop": "day"}, LATEST, months(5), None),
}


@pytest.mark.parametrize("case", FALLBACKS)
def test_when_the_gate_compares_recorded_errors_it_says_why(night, data, case):
    before, now, rows, why = FALLBACKS[case]
    months(4).to_parquet(data)
    old = read_summary(night(**before).folder)
    rows.to_parquet(data)
    run = night(**now | {"max_error_increase": 9})
    found = read_summary(run.folder)["changes"]
    assert found["same_rows"] == (why is None)
    if why:
        assert why in found["fit_rows"] and found["fit_rows"] in run.message
        kind = "validation" if "holdout" in before and "holdout" in now else "oob"
        assert found["fit"]["auc"][0] == old[kind]["auc"]


def test_a_schedule_of_the_last_release_goes_on(night, out):
    shutil.copytree(FORMAT_1 / "growing", out / "2020-01-01T000000Z")
    (out / "latest").write_text("2020-01-01T000000Z")
    run = night(data=ROWS, target="two", features=INPUTS, holdout=0.2, max_error_increase=9)
    found = read_summary(run.folder)["changes"]
    assert (run.verdict, found["same_rows"]) == ("Completed", False)
    # Its Unbiased column is of another formula.
    assert (found["importance"], "importance_rule" in found) == ([], False)


@pytest.mark.parametrize("custom", [{"target": "flag"}, {"task": "regression"}, {"data": "halves"}])
def test_a_custom_run_of_another_target_or_task_neither_serves_nor_opens_the_gate(
    night, data, out, custom
):
    good = make_table().assign(y=lambda table: 1 * (table["x"] > 0))
    good.to_parquet(data)
    if "data" in custom:
        good.assign(y=good["y"] / 2).to_parquet(halves := data.with_stem("halves"))
        custom = {"data": halves}
    first = night(deployed={})
    trial = night(deployed={}, **custom)
    assert (trial.verdict, "promote = force" in trial.message) == ("Unpromoted", True)
    good.assign(y=good["y"].sample(frac=1, random_state=0).to_numpy()).to_parquet(data)
    assert night(deployed={}, max_error_increase=0.1).verdict == "Rejected"
    assert RunHistory(str(out)).latest == first.name
    forced = night(deployed={}, promote="force", **custom)
    assert RunHistory(str(out)).latest == forced.name


def test_a_deployment_may_change_its_own_target_and_a_custom_run_other_options(night):
    night(deployed={})
    assert night(deployed={}, max_depth=3, task="classification").verdict == "Completed"
    run = night(deployed={"target": "flag"}, target="flag", max_error_increase=0)
    assert (run.verdict, "max_error_increase does not apply" in run.said) == ("Completed", True)


def test_promote_never_and_force(night, out):
    assert night(promote="never").verdict == "Unpromoted"
    assert RunHistory(str(out)).latest is None
    assert night(max_error=0).verdict == "Rejected"
    run = night(max_error=0, promote="force")
    assert (RunHistory(str(out)).latest, "grow" in run.done) == (run.name, False)


def pages(run):
    """Each artifact's card and page, without Markdown's escapes."""
    return {
        key: (card.replace("\\", "").split("  \n"), page.replace("\\", ""))
        for key, card, page in retraining_artifacts(run, "average_square_error")
    }


def test_the_changes_are_this_runs_own_and_name_the_options(night, data):
    spellings = [f"gap {number}" for number in range(50)]
    night(missing_values=spellings)
    make_table(400).to_parquet(data)
    options = {"max_depth": 3, "missing_values": [*spellings, "?"]}
    card, page = pages(night(**options, partition_rows=100))["changes"]
    assert (card[0], card[2]) == ("+100 rows", "2 options changed")
    assert "| max_depth | 20 | 3 |" in page
    assert '| missing_values | 50 values | 51 values, with "?" |' in page
    assert pages(night(**options))["changes"][0] == ["No change"]


def test_the_history_has_each_kept_run_with_the_gates_last_word(night, out):
    shutil.copytree(FORMAT_1 / "growing", out / "2020-01-01T000000Z")
    shutil.copytree(FORMAT_1 / "growing", out / "2020-01-02T000000Z")
    (out / "2020-01-01T000000Z/summary.json").write_text("{")
    night(max_error=0)
    night()
    last = night(max_depth=1, max_error=0)
    lines = [line.strip("| ").split(" | ") for line in pages(last)["history"][1].splitlines()]
    rejected, passed, old = [line for line in lines if line[0].startswith("20")]
    error = read_summary(last.folder)["oob"]["average_square_error"]
    assert rejected[1:] == ["Rejected", "y", "300", f"{error:.6f}", "Out of bag"]
    assert passed[1] == "Completed, current"
    assert old[:2] == ["2020-01-02 00:00:00", ""]


def test_with_significance_only_a_real_move_is_reported(night, data):
    options, moves = {"extra_importance": "significance", "n_estimators": 60}, []
    for seed in range(5):
        rows = design(seed, 3000, numeric=True, noise=4)
        rows.assign(y=rows["y"] + rows["noise0"] * 3 * (seed == 4)).to_parquet(data)
        found = read_summary(night(**options).folder).get("changes", {})
        moves.append([move["name"] for move in found.get("importance", [])])
    assert moves == [[], [], [], [], ["noise0"]]
