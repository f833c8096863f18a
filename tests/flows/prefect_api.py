"""Watching a Prefect server and a `daskforest serve` process from outside."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import httpx
import psutil

from tests.helpers import ROOT

# As an option's value, this is over Prefect's limit of 512 KiB on a run's parameters.
LONG_LIST = [f"{number:0200}" for number in range(3000)]


def until(find, what, seconds=240):
    """Wait for something that must happen. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return found


@contextmanager
def configured(url):
    """Name a server for this process, where Prefect may have read the environment already."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with (
        mock.patch.dict(os.environ, PREFECT_API_URL=url),
        temporary_settings({PREFECT_API_URL: url}),
    ):
        yield


@contextmanager
def refusing(status):
    """Yield the address of a server that refuses all but a health check, and what it was asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            asked.append(self.path)
            self.send_response(200 if self.path == "/api/health" else status)
            self.end_headers()

        do_GET = do_POST = do_CONNECT = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


class Api:
    def __init__(self, url):
        self.url = url
        # Making a client is slow. It keeps no connection, since drills restart their servers.
        limits = httpx.Limits(max_keepalive_connections=0)
        self._client = httpx.Client(trust_env=False, timeout=120, limits=limits)

    def request(self, method, path, body=None):
        def answer():
            response = self._client.request(method, f"{self.url}/{path}", json=body)
            # The server's database is busy. Prefect's own client tries again too.
            return response.status_code != 503 and response

        return until(answer, "the server")

    def get(self, path):
        return self.request("GET", path).raise_for_status().json()

    def post(self, path, **body):
        return self.request("POST", path, body).raise_for_status().json()

    def listed(self, kind, **filters):
        return self.post(f"{kind}/filter", **filters)

    def last_started(self):
        # Runs that another test's schedule left for the future would sort first.
        started = {"start_time": {"is_null_": False}}
        return self.listed("flow_runs", flow_runs=started, sort="START_TIME_DESC", limit=1)[0]

    def deployment(self, flow, name):
        return self.get(f"deployments/name/daskforest-{flow}/{name}")

    def runs(self, deployment, waiting=False):
        """Those that are no longer waiting, or those that are, in the order that they were due."""
        of = {"id": {"any_": [deployment["id"]]}}
        found = self.listed("flow_runs", deployments=of, sort="EXPECTED_START_TIME_ASC")
        return [run for run in found if (run["state_type"] == "SCHEDULED") == waiting]

    def start(self, deployment, name="by hand", **changes):
        """Start a run as the UI's form does, with some options changed."""
        old = deployment["parameters"]
        parameters = {
            name: old[name] | value if isinstance(value, dict) else value
            for name, value in changes.items()
        }
        path = f"deployments/{deployment['id']}/create_flow_run"
        return self.post(path, name=name, parameters=parameters, state={"type": "SCHEDULED"})

    def set_state(self, run, kind, name):
        state = {"type": kind, "name": name}
        assert self.post(f"flow_runs/{run['id']}/set_state", state=state)["status"] == "ACCEPT"

    def ended(self, run):
        def final():
            now = self.get(f"flow_runs/{run['id']}")
            return now["state_type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and now

        return until(final, "the end of a run")

    def tasks(self, run):
        of = {"id": {"any_": [run["id"]]}}
        found = self.listed("task_runs", flow_runs=of, sort="EXPECTED_START_TIME_ASC")
        return [task["name"] for task in found if task["state_type"] == "COMPLETED"]

    def artifacts(self, run):
        found = self.listed("artifacts", flow_runs={"id": {"any_": [run["id"]]}})
        return {artifact["key"]: artifact for artifact in found}

    def log(self, run):
        found = self.listed("logs", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(line["message"] for line in found)


def write_config(path, **options):
    lines = [f"{name} = {json.dumps(value, default=str)}\n" for name, value in options.items()]
    path.write_text("".join(lines), encoding="utf-8")
    return path


def running(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(alive, processes))


class Command:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text(encoding="utf-8")

    def said(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not ended, self.output
            return match

        return until(found, pattern)

    @property
    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def interrupt(self):
        """Ctrl-C, which a terminal sends to the whole process group."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)


@contextmanager
def command(log, *arguments, module="daskforest", cwd=None, **environment):
    with log.open("wb") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            cwd=cwd or log.parent,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    started = Command(process, log)
    try:
        yield started
    finally:
        if process.poll() is None:
            family = [psutil.Process(process.pid), *started.descendants]
            with suppress(subprocess.TimeoutExpired):
                started.interrupt()
            for member in running(family):
                member.kill()
