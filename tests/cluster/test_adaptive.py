"""Clusters that grow and shrink by themselves."""

import time

import pytest
from distributed import LocalCluster

import daskforest
from daskforest.cluster.connection import connect
from daskforest.config import ClusterOptions
from tests.rig import MODEL_OPTIONS, Log, until


@pytest.fixture
def adaptive():
    """It retires a worker that idles for a tenth of a second. Its workers are threads."""
    with LocalCluster(
        n_workers=0,
        threads_per_worker=1,
        processes=False,
        memory_limit="100GB",
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as cluster:
        cluster.decisions = cluster.adapt(maximum=3, interval="50ms", wait_count=2).log
        yield cluster


def pool_on(cluster):
    return connect(ClusterOptions(scheduler=cluster.scheduler_address), Log())


def has_let_go(cluster):
    scheduler = cluster.scheduler
    return not scheduler.workers and "daskforest-demand" not in scheduler.plugins


def test_a_run_gets_the_workers_it_can_use_and_keeps_them(adaptive, job):
    options = MODEL_OPTIONS | {"n_estimators": 100, "max_depth": 2}
    run = daskforest.train(job.data, **options, scheduler=adaptive.scheduler_address)
    assert run.forest.fingerprint == daskforest.train(job.frame, **options).forest.fingerprint
    until(lambda: has_let_go(adaptive))
    steps = [decision.get("n", "down") for _, decision in adaptive.decisions]
    first_down = steps.index("down")
    assert steps[:2] == [1, 2]
    assert set(steps[first_down:]) == {"down"}


def test_idle_workers_stay_while_they_hold_a_run_s_store(adaptive):
    with pool_on(adaptive) as pool:
        assert len(pool.workers) == 1
        pool.ask_for(10)
        until(lambda: len(pool.attempt("counting", pool.roll_call)) == 3)
        pool.on_every_worker("storing", int)
        pool.ask_for(1)
        time.sleep(1)
        assert set(adaptive.scheduler.workers) == {worker.name for worker in pool.workers}
        assert len(pool.workers) == 3
    until(lambda: has_let_go(adaptive))


def test_the_wishes_of_runs_add_up_and_end_with_their_clients(adaptive):
    with pool_on(adaptive) as first:
        with pool_on(adaptive):
            until(lambda: len(adaptive.scheduler.workers) == 2)
        until(lambda: len(adaptive.scheduler.workers) == 1)
        first._client.close()  # as when its driver is killed
        until(lambda: has_let_go(adaptive))
