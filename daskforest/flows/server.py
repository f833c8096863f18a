"""A Prefect server of our own, on the loopback address."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from urllib.request import getproxies

from daskforest.errors import InputError, RunError

_HOST = "127.0.0.1"
_START_SECONDS = 180


@contextmanager
def local_server(port: int = 0) -> Iterator[str]:
    """Yield its API's address. It uses PREFECT_HOME, so a later server shows the same runs."""
    with socket.socket() as probe:
        if os.name == "posix":  # A server that has just stopped does not count as a user.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((_HOST, port))
        except OSError as error:
            raise InputError(
                f"Cannot start a Prefect server on port {port}: {error.strerror}. Pass another "
                f"--port, or set PREFECT_API_URL=http://{_HOST}:{port}/api if one runs there."
            ) from error
        port = probe.getsockname()[1]
    url = f"http://{_HOST}:{port}/api"
    _bypass_proxies()
    environment = {
        # A list of many features is over Prefect's own limit.
        "PREFECT_SERVER_API_MAX_PARAMETER_SIZE": "0",
        **os.environ,
        "DO_NOT_TRACK": "1",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_API_URL": url,
        "PREFECT_SERVER_UI_API_URL": url,
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        _HOST,
        "--port",
        str(port),
    ]
    with tempfile.TemporaryFile() as log:
        # In a session of its own it outlives Ctrl-C for long enough to record the run's end.
        server = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_healthy(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    said = log.read().decode(errors="replace")[-2000:]
                    raise RunError(f"The Prefect server did not start. It said:\n{said}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(15)
            server.kill()
            server.wait()


def _bypass_proxies() -> None:
    """In the environment, since Prefect makes many clients, and runs have their own processes."""
    proxies = getproxies()
    direct = proxies.pop("no", "")
    if proxies and direct != "*":
        os.environ["no_proxy"] = f"{direct},{_HOST}".lstrip(",")


def _is_healthy(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=5)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
