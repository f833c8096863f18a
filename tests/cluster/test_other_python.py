"""A scheduler or a worker on another minor version of Python, which our bytecode would crash."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client

import daskforest
from daskforest.cluster.connection import connect
from daskforest.config import ClusterOptions
from tests.helpers import make_table
from tests.rig import Log, until

PYTHON = Path(os.environ.get("DASKFOREST_OTHER_PYTHON", ""))
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not PYTHON.is_file(),
        reason="DASKFOREST_OTHER_PYTHON names no other Python with Dask: see `make test-slow`",
    ),
    pytest.mark.filterwarnings("ignore::distributed.versions.VersionMismatchWarning"),
]


@pytest.fixture(scope="module")
def difference():
    theirs = subprocess.check_output([PYTHON, "--version"], text=True).split(".")[1]
    return f"has Python 3.{theirs}, and this driver has Python 3.{sys.version_info.minor}."


@pytest.fixture
def start(tmp_path):
    """Runs a `dask` command on the other Python."""
    processes = []

    def start(*arguments):
        local = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        processes.append(subprocess.Popen([PYTHON, "-m", "dask", *arguments, *local], cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def add_worker(cluster, start):
    before = cluster.running
    worker = start(
        "worker", cluster.address, "--no-nanny", "--nthreads", "1", "--local-directory", "."
    )
    (name,) = until(lambda: cluster.running - before)
    return name, worker


def test_the_scheduler_survives_and_the_user_is_told(start, difference, tmp_path, cli):
    scheduler = start("scheduler", "--port", "0", "--scheduler-file", file := tmp_path / "s.json")
    until(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    make_table().to_parquet(data := tmp_path / "t.parquet")
    flags = ("--target", "y", "--out", tmp_path / "run", "--no-prefect")
    status, _, err = cli("train", "--data", data, "--scheduler", address, *flags)
    assert status == 2
    assert f"The scheduler {difference}" in err
    with Client(address, set_as_default=False) as client:
        assert client.scheduler_info()["address"] == address
    assert scheduler.poll() is None


def test_a_worker_survives_and_is_named(start, difference, cluster):
    cluster.add()
    name, worker = add_worker(cluster, start)
    with pytest.raises(daskforest.InputError, match=f"Worker {name} {difference}"):
        daskforest.train(make_table(), "y", scheduler=cluster.address)
    assert name in cluster.client.get_versions()["workers"]
    assert worker.poll() is None


def test_a_worker_that_joins_later_is_left_out(start, difference, cluster):
    fit, log = cluster.add(), Log()
    with connect(ClusterOptions(scheduler=cluster.address), log) as pool:
        name, worker = add_worker(cluster, start)
        assert [worker.name for worker in pool.roll_call()] == fit
        assert pool.map("testing", abs, [-1, -2]) == [1, 2]
    assert f"Worker {name} is left out: it {difference}" in str(log)
    assert name in cluster.client.get_versions()["workers"]
    assert worker.poll() is None
