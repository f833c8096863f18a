"""Rows and counts move straight between workers, whatever happens to those that hold them."""

import subprocess
import sys

import pytest

from daskforest.resident import budget
from daskforest.resident.waves import Waves
from daskforest.stages import grow
from tests.rig import LAYOUT, MODEL_OPTIONS, Log, before_rows_move, until

# A batch with fewer trees than threads is finished in waves.
WAVES = {"batch_trees": 1}


def test_a_holder_of_gathered_rows_is_killed(job, cluster):
    name, _ = cluster.add(2)
    log = Log()
    with before_rows_move(lambda _: cluster.kill(name)):
        job.check_run(job.train(cluster, log, **WAVES))
    assert "While finishing small nodes," in str(log)
    until(cluster.is_clean)


@pytest.fixture
def spilling(monkeypatch):
    """Most gathered rows go to scratch space, and are fetched a node at a time."""
    limit = budget.WaveLimit(kept_bytes=2000, spilled_bytes=1 << 20, fetched_bytes=1)
    monkeypatch.setattr(budget, "_plan_waves", lambda _: limit)
    monkeypatch.setattr(budget, "_LEAST_CHUNK_BYTES", 1)


def spill_files(scratch):
    return [path for path in scratch.glob("daskforest-*/*") if not path.name.startswith("lock")]


@pytest.mark.parametrize("fate", ["killed", "deleted", "cut short"])
def test_spilled_rows_are_lost(job, cluster, spilling, tmp_path, fate):
    def lose(_):
        files = spill_files(scratch)
        assert len(files) == 2
        if fate == "killed":
            cluster.kill(name)
        elif fate == "deleted":
            files[0].unlink()
        else:
            files[0].write_bytes(files[0].read_bytes()[:-1])

    name, _ = cluster.add(2)
    log = Log()
    scratch = tmp_path / "spilled"
    with before_rows_move(lose):
        job.check_run(job.train(cluster, log, scratch=scratch, **WAVES))
    assert "While finishing small nodes," in str(log)
    until(cluster.is_clean)


def test_a_holder_of_counts_is_killed(job, cluster, monkeypatch):
    monkeypatch.setattr(grow, "_TASK_BYTES", 1)  # Even these few counts are then exchanged.
    name, *_ = cluster.add(3)
    log = Log()
    with before_rows_move(lambda _: cluster.kill(name)):
        job.check_run(job.train(cluster, log))
    assert "While counting histograms," in str(log)
    until(cluster.is_clean)


def test_gathered_rows_are_gone_from_a_worker_that_lives(job, cluster):
    def release(holders):
        key = holders[name].key
        holders[name].release()
        until(lambda: not cluster.client.run(lambda dask_worker: key in dask_worker.data)[name])

    name, _ = cluster.add(2)
    log = Log()
    with before_rows_move(release):
        job.check_run(job.train(cluster, log, **WAVES))
    assert f"worker {name} no longer holds its rows" in str(log)


def test_a_wave_takes_two_tasks_a_thread_and_two_more(job, cluster, monkeypatch):
    waves, wave = [], Waves._wave

    def counted(finisher, batch):
        before = finisher.pool._order
        subtrees = wave(finisher, batch)
        waves.append(finisher.pool._order - before)
        return subtrees

    monkeypatch.setattr(Waves, "_wave", counted)
    cluster.add(2, nthreads=4)
    job.check_run(job.train(cluster, local_rows=50, **WAVES))
    assert max(waves) == 2 * 8 + 2


def test_workers_that_are_threads_of_the_driver(job):
    # They change Dask's global state, so they get a process of their own.
    options = MODEL_OPTIONS | LAYOUT | WAVES
    script = f"""
import daskforest, distributed
local = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
with distributed.Client(processes=False, n_workers=2, threads_per_worker=1, **local):
    print(daskforest.train({str(job.data)!r}, **{options}).forest.fingerprint)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == job.fingerprint, done.stderr
