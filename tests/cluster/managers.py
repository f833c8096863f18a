"""Real cluster managers on the loopback address: a batch queue's, and a Dask Gateway server."""

import getpass
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.helpers import ROOT
from tests.rig import until

SECRET = "s3cr3t-of-the-queue"
JOBQUEUE = "dask_jobqueue.local.LocalCluster"
GATEWAY = "dask_gateway.GatewayCluster"
_QUIET_WORKER = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def jobqueue_options(folder, **changes):
    """Each job is a process that names the folder. With "error" in that name, none starts."""
    return {
        "cores": 1,
        "processes": 1,
        "memory": "2GB",
        "nanny": False,
        "interface": "lo",
        "local_directory": str(folder),
        "job_name": SECRET,
        "scheduler_options": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "worker_extra_args": _QUIET_WORKER,
    } | changes


def jobs(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            if "distributed.cli.dask_worker" in words and str(folder) in words:
                found.append(process)
    return found


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class GatewayServer:
    def __init__(self, address, process):
        self.address, self._process = address, psutil.Process(process.pid)
        self.options = {"address": address, "auth": "basic"}

    def clusters(self):
        """Those that have not stopped."""
        url, login = f"{self.address}/api/v1/clusters/", (getpass.getuser(), "")
        return list(httpx.get(url, auth=login, trust_env=False).raise_for_status().json())

    def processes(self, kind=None):
        """Its schedulers and workers."""
        found = []
        for process in self._process.children(recursive=True):
            with suppress(psutil.Error):
                if {*process.cmdline()} & ({kind} if kind else {"scheduler", "worker"}):
                    found.append(process)
        return found


@contextmanager
def gateway_server(folder):
    programs, address = Path(sys.executable).parent, f"127.0.0.1:{_free_port()}"
    dask = [sys.executable, "-m", "dask"]
    inherited = {name: os.environ[name] for name in os.environ if name.startswith("NUMBA_")}
    settings = {
        "Proxy.address": address,
        "DaskGateway.address": "127.0.0.1:0",
        "DaskGateway.backend_class": "dask_gateway_server.backends.local.UnsafeLocalBackend",
        "LocalBackend.clusters_directory": str(folder),
        "ClusterConfig.scheduler_cmd": [*dask, "scheduler"],
        "ClusterConfig.worker_cmd": [*dask, "worker", "--host", "127.0.0.1"],
        "ClusterConfig.environment": inherited | {"PYTHONPATH": str(ROOT)},
        "ClusterConfig.adaptive_period": 0.5,
        "Backend.cluster_start_timeout": 180,
        "Backend.worker_start_timeout": 180,
    }
    config = folder / "gateway.py"
    config.write_text("".join(f"c.{name} = {value!r}\n" for name, value in settings.items()))

    def answers():
        assert process.poll() is None, (folder / "log").read_text()
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://{address}/api/health", trust_env=False).is_success

    with (folder / "log").open("wb") as log:
        command = [programs / "dask-gateway-server", "-f", config]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        until(answers)
        yield GatewayServer(f"http://{address}", process)
    finally:
        family = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        for member in [process, *family]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
