"""Workers die, join and differ, and the scheduler goes away."""

import json
import socket
from contextlib import closing
from functools import partial

import pytest
from distributed import Client, Status

import daskforest
from daskforest.cluster.pool import Pool
from daskforest.errors import RunError
from daskforest.stages import score
from tests.rig import MODEL_OPTIONS, Cluster, Job, Log, before_steps, kill_one, until

STEPS = ["binning", "counting histograms", "finishing small nodes", "evaluating"]


def test_a_worker_is_killed_and_replaced_in_every_stage(job, cluster, tmp_path):
    def kill_and_replace():
        cluster.doom(cluster.living[0])
        cluster.add()

    cluster.add(2)
    log = Log()
    # With more workers than half its trees, a forest is finished in waves.
    with before_steps(dict.fromkeys([*STEPS, "scoring"], kill_and_replace)):
        job.check_run(job.train(cluster, log, batch_trees=1))
        assert job.score(cluster, tmp_path / "scored", log) == len(job.frame)
    job.check_scored(sorted((tmp_path / "scored").glob("*.parquet")))
    # These are the training rows, so any that a repeated step counted twice would show.
    drift = json.loads((tmp_path / "scored/_summary.json").read_text())["drift"]
    assert {one["psi"] for one in drift} == {0}
    for doing in [*STEPS, "scoring"]:
        assert f"While {doing}," in str(log)
    until(cluster.is_clean)


def test_workers_are_killed_in_the_trial_of_the_defaults(job, cluster):
    expected = daskforest.train(job.frame, **MODEL_OPTIONS | {"max_features": "auto"})
    cluster.add(3)
    log = Log()
    steps = dict.fromkeys(["finishing trees", "evaluating"], partial(kill_one, cluster, 0))
    with before_steps(steps):
        run = job.train(cluster, log, max_features="auto")
    assert run.forest.fingerprint == expected.forest.fingerprint
    before_the_plan = str(log).partition("Plan: ")[0]
    assert all(f"While {doing}," in before_the_plan for doing in steps)


def test_every_worker_is_replaced_at_once(job, cluster):
    def replace():
        cluster.kill(*old)
        cluster.add()

    old = cluster.add(2)
    with before_steps({"finishing trees": replace}):
        job.check_run(job.train(cluster))


def test_a_run_that_starts_on_one_worker_spreads_over_those_that_join(
    cluster, tmp_path, monkeypatch
):
    # As on a machine so fast that the run ends before its list of workers is stale.
    monkeypatch.setattr("daskforest.cluster.members._FRESH_SECONDS", float("inf"))
    job, log, new = Job(tmp_path, rows=9000), Log(), []
    job.frame.to_parquet(tmp_path / "one.parquet")
    cluster.add()
    with before_steps({"counting histograms": lambda: new.extend(cluster.add())}):
        run = job.train(cluster, log, data=tmp_path / "one.parquet", partition_rows=None)
    job.check_run(run)
    assert "in 1 partition" in str(log)
    assert "grown to 2 threads" in str(log)
    for name in cluster.living:
        assert {"load", "counting_histograms"} <= cluster.functions_run(name)


def test_no_workers_remain(job, cluster):
    old = cluster.add()
    with (
        before_steps({"counting rows": partial(cluster.kill, *old)}),
        pytest.raises(RunError, match=r"no worker left.* 3 s \(option cluster_timeout\)"),
    ):
        job.train(cluster, cluster_timeout=3)
    until(cluster.is_clean)


def test_a_task_keeps_killing_workers(job, cluster, monkeypatch):
    attempt = Pool.attempt

    def deadly(pool, doing, step):
        def deadly_step():
            cluster.doom(*(worker.name for worker in pool.workers))
            cluster.add()
            return step()

        return attempt(pool, doing, deadly_step if doing == "counting rows" else step)

    cluster.add()
    monkeypatch.setattr(Pool, "attempt", deadly)
    with pytest.raises(RunError, match=r"lost 6 times while counting rows.*memory"):
        job.train(cluster)
    until(cluster.is_clean)


def test_the_scheduler_dies(job, cluster):
    cluster.add()
    with (
        before_steps({"counting rows": cluster.scheduler.kill}),
        pytest.raises(RunError, match=f"Lost the Dask scheduler at {cluster.address}"),
    ):
        job.train(cluster, cluster_timeout=3)


def test_the_scheduler_is_unreachable(job):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RunError, match=f"Cannot reach the Dask scheduler at {address}"):
            daskforest.train(job.data, scheduler=address, cluster_timeout=1, **MODEL_OPTIONS)


@pytest.mark.parametrize(("version", "has"), [("0.0.1", "daskforest 0.0.1"), ("none", "no dask")])
def test_a_worker_with_another_version(job, cluster, version, has):
    (odd,) = cluster.add(version=version)
    with pytest.raises(daskforest.InputError, match=f"Worker {odd} has {has}"):
        job.train(cluster)
    assert not cluster.functions_run(odd)


def test_a_scheduler_without_daskforest(job, tmp_path):
    with (
        closing(Cluster(tmp_path, version="none")) as cluster,
        pytest.raises(daskforest.InputError, match="The scheduler has no daskforest"),
    ):
        job.train(cluster)


def test_a_worker_that_pauses_for_a_while_is_waited_for(job, cluster, monkeypatch):
    def set_status(dask_worker, name):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = Status[name]

    def pause():
        cluster.client.run(set_status, name="paused")
        until(lambda: not cluster.running)

    async def impatient(client, *arguments, **settings):
        try:
            return await scatter(client, *arguments, **settings | {"timeout": 0.01})
        except TimeoutError:
            refusals.append(arguments)
            await client.run(set_status, name="running")
            raise

    cluster.add()
    log, refusals, scatter = Log(), [], Client._scatter
    monkeypatch.setattr(Client, "_scatter", impatient)
    with before_steps({"choosing bins": pause}):
        job.check_run(job.train(cluster, log))
    assert refusals
    assert "done again" not in str(log)


def test_parts_are_fetched_from_workers_that_cannot_see_the_folder(
    job, cluster, tmp_path, monkeypatch
):
    def blind():
        from daskforest.cluster import store
        from daskforest.stages import score

        score._is_open, store.CHUNK_BYTES = lambda _: False, 1000

    def fetch_or_lose(pool, worker, *rest):
        fetched.append(worker)
        if len(fetched) == 3:
            cluster.doom(worker)
        fetch(pool, worker, *rest)

    cluster.add(2)
    cluster.client.run(blind)
    log, fetched, fetch = Log(), [], score._fetch
    monkeypatch.setattr(score, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(score, "_fetch", fetch_or_lose)
    assert job.score(cluster, tmp_path / "scored", log, partition_rows=300) == len(job.frame)
    job.check_scored(sorted((tmp_path / "scored").glob("*.parquet")))
    assert "While scoring," in str(log)
    expected = daskforest.train(job.frame, oob_predictions=True, **MODEL_OPTIONS).oob_predictions
    assert job.train(cluster, oob_predictions=True).oob_predictions.equals(expected)
