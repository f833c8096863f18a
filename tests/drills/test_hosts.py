"""A cluster of hosts that share only the source data, and disks that really fill up."""

import subprocess
import sys
from contextlib import closing

import pytest

import daskforest
from tests.drills.hosts import Network
from tests.rig import until

# The command, with every table kept on the workers' disks.
ON_DISK = """
from daskforest.resident import budget
from daskforest.cli.main import main
budget.TABLE_FRACTION = 0
main()
"""
WAIT = "import sys, distributed; distributed.Client(sys.argv[1], timeout=120).wait_for_workers(2)"


@pytest.fixture
def network():
    with closing(Network()) as network:
        yield network


@pytest.fixture
def private(tmp_path):
    """A path that is another disk on each host."""
    return tmp_path / "private"


@pytest.fixture
def hosts(network, private):
    """The scheduler's address, the driver's host and the workers' hosts."""
    head, driver, *workers = (network.add({private: "64m"}) for _ in range(4))
    address = f"tcp://{head.address}:8786"
    dask = ["env", f"TMPDIR={private}", sys.executable, "-m", "dask"]
    head.start(*dask, "scheduler", "--host", head.address, "--no-dashboard")
    for host in workers:
        flags = ["--nthreads=1", "--memory-limit=2GB", "--no-nanny", "--no-dashboard"]
        host.start(*dask, "worker", address, "--host", host.address, *flags)
    assert driver.run(sys.executable, "-c", WAIT, address).returncode == 0
    return address, driver, workers


def test_hosts_with_no_shared_scratch_or_output(job, hosts, private, tmp_path):
    address, driver, workers = hosts
    flags = job.flags(out=private / "run", scheduler=address, scratch=private / "scratch")
    trained = driver.run(sys.executable, "-c", ON_DISK, "train", *flags)
    assert trained.returncode == 0, trained.stderr
    assert "2 workers" in trained.stderr
    assert "on disk" in trained.stderr
    places = ["--data", job.data, "--out", private / "scored", "--scheduler", address]
    scored = driver.daskforest("score", private / "run", *places, "--partition-rows=100")
    assert scored.returncode == 0, scored.stderr
    for host in workers:
        assert not host.files(private / "scratch")
        assert host.run("test", "-e", private / "run").returncode == 1
    assert driver.run("test", "-e", private / "scratch").returncode == 1
    driver.run("cp", "-r", private, tmp_path / "copy")
    assert daskforest.load(tmp_path / "copy/run").fingerprint == job.fingerprint
    job.check_scored(sorted((tmp_path / "copy/scored").glob("*.parquet")))


def test_a_worker_is_unplugged(job, network, hosts, tmp_path):
    address, driver, workers = hosts
    options = {"n_estimators": 60, "max_depth": 6, "id": "key"}
    flags = job.flags(out=tmp_path / "run", scheduler=address, cluster_timeout=15, **options)
    process = driver.start(
        sys.executable, "-m", "daskforest", "train", *flags, stderr=subprocess.PIPE
    )
    until((tmp_path / "run/.daskforest/checkpoint/trees-000000").exists)
    network.unplug(workers[0])
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    assert f"worker tcp://{workers[0].address}:" in messages
    expected = daskforest.train(job.frame, "y", **options).forest.fingerprint
    assert daskforest.load(tmp_path / "run").fingerprint == expected


def test_data_that_only_the_driver_sees(job, hosts, private):
    address, driver, _ = hosts
    driver.run("cp", "-r", job.data, private / "data")
    flags = job.flags(data=private / "data", out=private / "run", scheduler=address)
    done = driver.daskforest("train", *flags)
    assert done.returncode == 2
    assert "Every worker must be able to read the data" in done.stderr


def test_the_run_folders_disk_is_full(job, network, private, tmp_path):
    host = network.add({private: "32m"})
    host.run("cp", "-r", job.model, private / "run")
    host.shell(f"cd {private}; head -c 32k /dev/zero > room; cat /dev/zero > filler || rm room")
    train = ["train", *job.flags(out=private / "run", random_state=1, workers=1), "--overwrite"]
    full = host.daskforest(*train)
    assert full.returncode == 1
    assert "No space left on device" in full.stderr
    assert "Traceback" not in full.stderr
    host.run("cp", "-r", private / "run", tmp_path / "old")
    assert daskforest.load(tmp_path / "old").fingerprint == job.fingerprint
    host.run("rm", private / "filler")
    assert "Resuming from the checkpoint" in host.daskforest(*train).stderr


@pytest.mark.parametrize(
    ("size", "status", "message"),
    [("4k", 2, "each worker needs 1 MB"), ("24k", 1, "is full. The workers need 1 MB")],
    ids=["at the start", "on the way"],
)
def test_the_scratch_disk_is_full(job, network, private, tmp_path, size, status, message):
    host = network.add({private: size})
    flags = job.flags(out=tmp_path / "run", scratch=private, workers=1)
    done = host.run(sys.executable, "-c", ON_DISK, "train", *flags)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert not host.files(private)


def test_the_disk_of_scored_parts_is_full(job, network, private):
    host = network.add({private: "8k"})
    flags = ["--data", job.data, "--out", private / "scored", "--workers=1", "--partition-rows=99"]
    done = host.daskforest("score", job.model, *flags)
    assert done.returncode == 1
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    assert not host.files(private)
