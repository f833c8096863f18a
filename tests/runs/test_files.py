"""Locks, late writes and lost scratch files."""

import multiprocessing
import os
from contextlib import suppress

import numpy as np
import pytest

import daskforest
from daskforest.cluster.store import NotHeldError, Store, StoreLimit, fetch
from daskforest.cluster.threads import thread_pool
from daskforest.config import ScoreOptions
from daskforest.place import StoragePath
from daskforest.runs.folder import RunFolder
from daskforest.stages import score
from daskforest.stages.scoring import ScoringRun
from tests.rig import Log, run_stages

ON_DISK = StoreLimit(0, 0)


def contend(folder):
    """Ends with an error if it ever shares the folder."""
    claims = 0
    while claims < 40:
        try:
            with RunFolder(folder / "run", False).claimed():
                (folder / "inside").mkdir()
                os.sched_yield()
                (folder / "inside").rmdir()
            claims += 1
        except daskforest.InputError as error:
            assert "Another run" in str(error)


def test_runs_that_come_and_go_never_share_a_folder(tmp_path):
    with multiprocessing.get_context("forkserver").Pool(3) as processes:
        processes.map(contend, [tmp_path] * 3, chunksize=1)
    assert not list(tmp_path.glob("run/**/lock"))


def test_a_late_copy_leaves_a_reader_its_files(tmp_path):
    store, key = Store(tmp_path), ("rows", 0)

    def overtaken():
        yield np.arange(1)
        store.put(key, [np.arange(1), np.arange(2)], ON_DISK)
        readers.append(store.get([key]))
        next(readers[0])
        yield np.arange(2)

    readers = []
    store.put(key, overtaken(), ON_DISK)
    assert next(readers[0]).tolist() == [0, 1]
    assert len(list(tmp_path.iterdir())) == 2


def test_a_scratch_file_that_is_removed_is_made_again(tmp_path):
    store, key = Store(tmp_path), ("rows", 0)
    store.put(key, [np.arange(3)], ON_DISK)
    next(tmp_path.iterdir()).unlink()
    with pytest.raises(NotHeldError):
        fetch(store, key)
    store.put(key, [np.arange(3)], ON_DISK)
    assert fetch(store, key)[0].tolist() == [0, 1, 2]


@pytest.fixture
def score_on_threads(job, tmp_path, monkeypatch):
    monkeypatch.setattr("daskforest.stages.scoring.connect", lambda *_, **__: thread_pool(1, None))
    usual = {"data": job.data, "run": job.model, "out": tmp_path / "scored", "partition_rows": 200}
    return lambda **more: run_stages(ScoringRun(ScoreOptions.parse(usual | more), Log()))


def test_a_late_task_of_another_model_writes_nothing(job, tmp_path, score_on_threads, monkeypatch):
    daskforest.train(job.frame, "y", id="key", n_estimators=1, out=tmp_path / "other")
    tasks, original = [], score._score
    monkeypatch.setattr(score, "_score", lambda *task: tasks.append(task) or original(*task))
    score_on_threads(run=tmp_path / "other")

    def and_the_late_one(*task):
        scored = original(*task)
        with suppress(FileNotFoundError):  # Its run's scratch folder has gone too.
            original(*tasks[0])
        return scored

    monkeypatch.setattr(score, "_score", and_the_late_one)
    score_on_threads(overwrite=True)
    job.check_scored(sorted((tmp_path / "scored").iterdir()))


def test_scoring_that_stops_between_two_parts_is_not_finished(
    job, tmp_path, score_on_threads, monkeypatch
):
    replace = StoragePath.replace

    def interrupted(source, target):
        if source.name == score.part_name(2):
            raise KeyboardInterrupt
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StoragePath, "replace", interrupted)
        score_on_threads()
    assert list(tmp_path.glob("scored/part-*"))
    score_on_threads(partition_rows=1200)
    job.check_scored(sorted((tmp_path / "scored").iterdir()))
