"""Every step loses a worker, and processes freeze or return."""

import os
import signal
from functools import partial

import pandas as pd
import psutil
import pytest
from distributed import Client

import daskforest
from daskforest.config import TrainOptions
from daskforest.errors import RunError
from daskforest.jobs.train import TrainJob
from daskforest.resident import budget
from tests.driver import have_ended, standing_driver
from tests.helpers import make_employers, write_parts
from tests.rig import (
    MODEL_OPTIONS,
    Log,
    before_rows_move,
    before_steps,
    kill_one,
    run_stages,
    until,
)

WAVES = {"batch_trees": 1}
STEPS = {
    "reading footers": {},
    "counting rows": {},
    "choosing bins": {},
    "binning": {},
    "counting histograms": {},
    "finishing trees": {},
    "finishing small nodes": WAVES,
    "assembling trees": WAVES,
    "evaluating": {},
}


@pytest.mark.parametrize("replaced", [0, 1], ids=["alone", "replaced"])
@pytest.mark.parametrize("doing", STEPS)
def test_a_worker_is_killed_in_training(job, cluster, doing, replaced):
    cluster.add(2)
    log = Log()
    with before_steps({doing: partial(kill_one, cluster, replaced)}):
        job.check_run(job.train(cluster, log, **STEPS[doing]))
    assert f"While {doing}," in str(log)
    until(cluster.is_clean)


@pytest.mark.parametrize("doing", ["ordering levels", "evaluating"])
def test_a_worker_is_killed_in_a_run_with_many_levels_and_copies(cluster, doing, tmp_path):
    frame = pd.concat([make_employers(2000)] * 2)
    options = {"n_estimators": 4, "max_features": 2, "smoothing": 8, "max_depth": 5}
    with pytest.warns(UserWarning, match="Copies share their bags"):
        expected = daskforest.train(frame, "y", **options)
    assert expected.forest.schema.ordered
    cluster.add(2)
    data = write_parts(frame, tmp_path / "data", [1500])
    options |= {"data": data, "target": "y", "scheduler": cluster.address, "partition_rows": 500}
    log = Log()
    with before_steps({doing: partial(kill_one, cluster, 0)}):
        run = run_stages(TrainJob(TrainOptions.parse(options), log)).run
    assert f"While {doing}," in str(log)
    assert run.forest.fingerprint == expected.forest.fingerprint
    pd.testing.assert_frame_equal(run.fit_statistics, expected.fit_statistics)


@pytest.mark.filterwarnings("ignore:.*are also training rows")
def test_workers_are_killed_in_pruning_and_out_of_bag_scoring(job, cluster):
    options = {"ccp_alpha": "auto", "oob_predictions": True, "validation": job.data}
    expected = daskforest.train(job.frame, **MODEL_OPTIONS | options)
    cluster.add(3)
    with before_steps(dict.fromkeys(["pruning", "scoring"], partial(kill_one, cluster, 0))):
        run = job.train(cluster, **options)
    assert len(cluster.living) == 1
    assert run.forest.fingerprint == expected.forest.fingerprint
    assert run.oob_predictions.equals(expected.oob_predictions)


def test_a_worker_with_rows_on_disk_is_killed(job, cluster, tmp_path, monkeypatch):
    def kill():
        assert list(tmp_path.glob("*/tmp*"))
        kill_one(cluster, 0)

    monkeypatch.setattr(budget, "TABLE_FRACTION", 0)
    cluster.add(2)
    with before_steps({"finishing small nodes": kill}):
        job.check_run(job.train(cluster, scratch=tmp_path))
    until(lambda: not list(tmp_path.iterdir()))


def test_a_worker_returns_empty_under_its_address(job, cluster):
    def restart():
        cluster.kill(name)
        until(lambda: name not in cluster.client.nthreads())
        assert cluster.add(port=int(name.rpartition(":")[2])) == [name]

    name, _ = cluster.add(2)
    with before_steps({"evaluating": restart}):
        job.check_run(job.train(cluster))


def test_a_worker_is_retired(job, cluster):
    name, _ = cluster.add(2)
    with before_steps({"evaluating": partial(cluster.client.retire_workers, [name])}):
        job.check_run(job.train(cluster))


def test_a_worker_freezes(job, cluster):
    name, _ = cluster.add(2)
    log, freeze = Log(), partial(os.kill, cluster.workers[name].pid, signal.SIGSTOP)
    with before_steps({"counting histograms": freeze}):
        job.check_run(job.train(cluster, log, cluster_timeout=15))
    assert f"worker {name} was lost" in str(log)


def test_a_worker_freezes_while_another_waits_for_its_rows(job, cluster):
    name, _ = cluster.add(2)
    log = Log()
    with before_rows_move(lambda _: os.kill(cluster.workers[name].pid, signal.SIGSTOP)):
        job.check_run(job.train(cluster, log, cluster_timeout=15, **WAVES))
    assert f"While finishing small nodes, worker {name} was lost" in str(log)


def test_the_scheduler_freezes(job, cluster):
    cluster.add()
    with (
        before_steps({"binning": partial(os.kill, cluster.scheduler.pid, signal.SIGSTOP)}),
        pytest.raises(RunError, match=r"Lost the Dask scheduler.*no answer in 4 s"),
    ):
        job.train(cluster, cluster_timeout=4)


def test_a_worker_of_another_version_that_joins_is_left_out(job, cluster):
    cluster.add()
    odd = []
    with before_steps({"binning": lambda: odd.extend(cluster.add(version="0.0.1"))}):
        run = job.train(cluster)
    job.check_run(run)
    assert f"Worker {odd[0]} is left out" in str(run.summary["warnings"])
    assert not cluster.functions_run(odd[0])


def test_a_failure_leaves_the_current_client_clean(job, steady):
    def interrupt():
        raise KeyboardInterrupt

    with Client(steady.address):
        with before_steps({"evaluating": interrupt}), pytest.raises(KeyboardInterrupt) as held:
            daskforest.train(job.data, **MODEL_OPTIONS)
        until(steady.is_clean)
    assert held.traceback


def test_a_worker_of_our_own_cluster_is_killed(job):
    def kill():
        workers = [p for p in psutil.Process().children(recursive=True) if p not in before]
        max(workers, key=lambda process: process.memory_info().rss).kill()

    before = psutil.Process().children(recursive=True)
    with before_steps({"evaluating": kill}):
        job.check_run(daskforest.train(job.data, workers=1, **MODEL_OPTIONS))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "terminated"])
def test_an_interrupted_driver_leaves_only_its_checkpoint(job, tmp_path, ending):
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    flags = job.flags(out=tmp_path / "run", workers=2, threads=1)
    with standing_driver("second batch", "train", *flags, TMPDIR=temporary) as (driver, children):
        assert list(temporary.glob("daskforest-*"))
        driver.send_signal(ending)
        assert driver.wait() == 1
        until(lambda: have_ended(children))
    assert not [path for path in temporary.rglob("*") if path.is_file()]
    assert [path.name for path in tmp_path.glob("run/.daskforest/*")] == ["checkpoint"]
