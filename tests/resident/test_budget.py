"""Less memory means more rounds, waves and files, and the same forest."""

import re

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.cluster import memory, store
from daskforest.evaluation.importance import dependence
from daskforest.resident import budget
from daskforest.resident.passes import Passes
from daskforest.sources import source
from tests.helpers import NO_TRIAL, assert_same_table, make_table, write_parts


def assert_same_run(run, expected):
    assert run.forest.fingerprint == expected.forest.fingerprint
    assert_same_table(run.fit_statistics, expected.fit_statistics)
    assert_same_table(*(r.importance.set_index("Variable") for r in (run, expected)))


@pytest.fixture
def little_memory(monkeypatch):
    """Budgets are the driver's, so shrinking them here holds for any workers."""
    monkeypatch.setattr(budget, "TABLE_FRACTION", 0)
    monkeypatch.setattr(budget, "_TREE_FRACTION", 0)
    monkeypatch.setattr(budget, "_MOST_THREAD_BYTES", 100_000)


@pytest.mark.parametrize("classes", [3, 0])
def test_streaming_from_disk_gives_the_forest_of_memory(classes, scheduler, tmp_path, request, cli):
    frame = make_table(4000, classes)
    expected = daskforest.train(frame, "y", n_estimators=3, max_depth=6, **NO_TRIAL)
    request.getfixturevalue("little_memory")
    data, scratch = write_parts(frame, tmp_path / "data", [1000]), tmp_path / "scratch"
    outcome = cli(
        *("train", "--data", data, "--target", "y", "--out", tmp_path / "run", "--no-prefect"),
        *(
            "--n-estimators",
            3,
            "--max-depth",
            6,
            "--max-features",
            "sqrt",
            "--scheduler",
            scheduler,
            "--scratch",
            scratch,
        ),
    )
    assert "binned on disk" in outcome.err
    assert daskforest.load(tmp_path / "run").fingerprint == expected.forest.fingerprint
    assert not list(scratch.glob("daskforest-*/*"))


def test_the_plan_counts_scratch_space_for_validation_rows(scheduler, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(budget.Budget, "_fits", lambda _, size: size < 10_000)
    for name, rows in {"data": 300, "validation": 2000}.items():
        make_table(rows).to_parquet(tmp_path / f"{name}.parquet")
    outcome = cli(
        *("train", "--data", tmp_path / "data.parquet", "--target", "y", "--out", tmp_path / "run"),
        *("--validation", tmp_path / "validation.parquet", "--scheduler", scheduler),
        *("--n-estimators", 1, "--no-prefect"),
    )
    assert "binned in memory (1 MB), 1 MB of scratch space" in outcome.err


def test_blocks_and_trees_really_go_to_disk(request, monkeypatch):
    frame = make_table(4000)
    expected = daskforest.train(frame, "y", n_estimators=3)
    request.getfixturevalue("little_memory")
    written, dump = [], store.pickle.dump

    def recording(item, *arguments, **settings):
        written.append(type(item).__name__)
        dump(item, *arguments, **settings)

    monkeypatch.setattr(store.pickle, "dump", recording)
    assert_same_run(daskforest.train(frame, "y", n_estimators=3), expected)
    assert written.count("Block") > 4
    assert written.count("PackedTree") > 3  # with those of the trial, and the stand-ins

    written.clear()
    monkeypatch.setattr("daskforest.stages.trials._STAND_IN_WORK", 0)
    daskforest.train(frame, "y", n_estimators=3, smoothing=4, **NO_TRIAL)
    assert written.count("PackedTree") == 3


@pytest.mark.filterwarnings("ignore:.*constant or empty")
@pytest.mark.parametrize("local_rows", [0, 500, 9000])
def test_large_blocks_and_inputs_that_become_constant(local_rows):
    """More rows than a stripe, and one-hot columns, most of which are constant in a deep node."""
    random = np.random.default_rng(0)
    level = np.minimum(random.geometric(0.3, 40_000), 20)
    frame = pd.DataFrame({f"is{k}": (level == k).astype(int) for k in range(30)})
    frame["x"] = random.normal(size=len(frame))
    frame["y"] = (level + frame["x"]).round() % 3
    options = {"n_estimators": 2, "max_depth": 9, "max_features": 3, "threads": 1}
    whole = daskforest.train(frame, "y", local_rows=len(frame), **options)
    run = daskforest.train(frame, "y", local_rows=local_rows, **options)
    assert (whole.summary["splits"]["histogram"], run.summary["splits"]["histogram"] > 0) == (0, 1)
    assert_same_run(run, whole)


@pytest.mark.parametrize("classes", [3, 4, 5, 8, 9])
def test_screens_give_the_splits_of_histograms(classes):
    """Rounds score every cut exactly, and small nodes screen them first."""
    frame = make_table(12_000, classes)[["x", "gappy", "count", "flag", "y"]]
    frame["fine"] = frame["x"] + frame.index / 12_000
    options = {"n_estimators": 2, "max_depth": 11, "bootstrap": True}
    runs = [daskforest.train(frame, "y", local_rows=rows, **options) for rows in (0, len(frame))]
    assert_same_run(*runs)


def test_a_limit_that_cannot_work_says_what_is_needed():
    with pytest.raises(daskforest.InputError, match=r"has 200 MB .* needs at least \d+ MB"):
        daskforest.train(make_table(), "y", memory_limit="200MB", workers=1)


def test_a_target_too_small_to_scale_is_refused():
    frame = make_table(classes=0)
    with pytest.raises(daskforest.InputError, match="Multiply them"):
        daskforest.train(frame.assign(y=frame["y"] * 1e-300), "y", task="regression")


def test_a_wide_table_in_several_streams_and_turns(tmp_path, scheduler, monkeypatch):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 70))).add_prefix("x")
    frame["y"] = frame["x1"] + frame["x69"] > 0
    options = {"n_estimators": 4, "extra_importance": ["rba"], "oob_predictions": True}
    expected = daskforest.train(frame, "y", **options)
    assert (expected.tree_importance["NRules"] == 0).any()
    monkeypatch.setattr(source, "_COLUMNS_AT_ONCE", (16, 16))
    data = write_parts(frame, tmp_path / "data", [150])
    run = daskforest.train(data, "y", scheduler=scheduler, partition_rows=90, **options)
    assert_same_run(run, expected)
    pd.testing.assert_frame_equal(run.oob_predictions, expected.oob_predictions)
    monkeypatch.setattr(dependence, "_COPIES_BYTES", 7 * 256 * 72)
    in_turns = daskforest.train(frame, "y", **options).summary["partial_dependence"]
    assert in_turns == expected.summary["partial_dependence"]


def test_a_tree_that_no_worker_can_hold_is_refused_with_its_size(
    tmp_path, cli, scheduler, monkeypatch
):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": np.arange(4000) % 250, "z": random.integers(250, size=4000)})
    frame["y"] = [f"c{label}" for label in random.integers(400, size=4000)]
    options = {"n_estimators": 1, "max_depth": "none", "max_samples": 1.0}
    run = daskforest.train(frame, "y", out=tmp_path / "run", **options)
    cause = rf"has 2.0 GB .* needs at least 2.\d GB.* a tree of {run.summary['leaves']:,} leaves"
    monkeypatch.setattr(memory, "_LIBRARY_BYTES", 1_390_000_000)  # That leaves 50 MB for work.
    with pytest.raises(daskforest.InputError, match=cause):
        daskforest.train(frame, "y", scheduler=scheduler, **options)
    frame.to_parquet(tmp_path / "rows.parquet")
    places = ("--data", tmp_path / "rows.parquet", "--out", tmp_path / "scored")
    done = cli("score", tmp_path / "run", *places, "--scheduler", scheduler, "--no-prefect")
    assert done.status == 2
    assert re.search(cause, done.err)


@pytest.mark.filterwarnings("ignore:.*are also training rows")
def test_importances_that_outgrow_their_room_take_the_trees_in_turns(monkeypatch):
    frame = make_table(600)
    options = {"n_estimators": 5, "extra_importance": "rba", "validation": frame[:200]}
    options |= NO_TRIAL | {"smoothing": 4}  # Choosing these would take passes too.
    expected, passes, measure = daskforest.train(frame, "y", **options), [], Passes.measure
    monkeypatch.setattr(Passes, "room", 1)
    monkeypatch.setattr(Passes, "measure", lambda *a: passes.append(a) or measure(*a))
    assert_same_run(daskforest.train(frame, "y", **options), expected)
    assert len(passes) == 2 * 5
