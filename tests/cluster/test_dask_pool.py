"""What the pool asks of workers, and what it does when they answer badly."""

import logging

import pytest
from distributed import Client

from daskforest.cluster.connection import connect
from daskforest.config import ClusterOptions
from daskforest.errors import RunError
from tests.rig import Log


def pool_of(cluster, log=None, **options):
    return connect(ClusterOptions(scheduler=cluster.address, **options), log or Log())


def test_workers_without_a_limit_divide_their_own_machine(cluster):
    def small_machine():
        import distributed.system

        distributed.system.MEMORY_LIMIT = 3 * 10**9

    cluster.add(2, memory_limit=0)
    cluster.client.run(small_machine)
    with pool_of(cluster) as pool:
        assert [worker.memory for worker in pool.workers] == [1.5e9, 1.5e9]


def test_a_worker_that_cannot_be_asked_its_version_is_named_with_the_cause(cluster):
    def spoil():
        import daskforest.version

        del daskforest.version.__version__

    (name,), log = cluster.add(), Log()
    cluster.client.run(spoil)
    with (
        pytest.raises(RunError, match=r"has no worker.*__version__"),
        pool_of(cluster, log, cluster_timeout=1),
    ):
        pass
    assert f"Worker {name} is left out" in str(log)


@pytest.mark.timeout(60)
def test_sending_to_a_worker_that_takes_nothing_ends(steady, monkeypatch):
    async def timing_out(*_, **__):
        raise TimeoutError

    with pool_of(steady, cluster_timeout=1) as pool:
        monkeypatch.setattr(Client, "_scatter", timing_out)
        with pytest.raises(RunError, match=r"took no data for 1 s \(option cluster_timeout\)"):
            pool.send(pool.workers[0].name, b"value")


def test_a_failure_in_cleaning_up_is_logged_and_a_bug_is_raised(steady, monkeypatch, caplog):
    def failing(kind):
        async def run(*_, **__):
            raise kind("in cleaning up")

        return run

    with caplog.at_level(logging.WARNING), monkeypatch.context() as patch, pool_of(steady):
        patch.setattr(Client, "_run", failing(OSError))
    assert "OSError: in cleaning up" in caplog.text
    with pytest.raises(KeyError), monkeypatch.context() as patch, pool_of(steady):
        patch.setattr(Client, "_run", failing(KeyError))
