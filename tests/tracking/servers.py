"""MLflow's own servers on the loopback address, and a front for them that can fail."""

import base64
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil

PASSWORD = "hunter2"


@contextmanager
def mlflow_command(folder, *arguments, **environment):
    """Yield the address of the server that `mlflow` starts with these arguments."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder / "server.log"
    address = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with log.open("w") as output:
        server = psutil.Popen(
            [sys.executable, "-m", "mlflow", *arguments, *address],
            cwd=folder,
            env=os.environ | {"PATH": path, "MLFLOW_DISABLE_TELEMETRY": "true"} | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        while not _answers(f"{url}/health"):
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield url
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                process.kill()
        server.wait()


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


def tracking_server(folder):
    return mlflow_command(
        folder,
        "server",
        f"--backend-store-uri=sqlite:///{folder}/server.db",
        f"--artifacts-destination={folder}/artifacts",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
    )


class _Relay(BaseHTTPRequestHandler):
    def _relay(self):
        front = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if front.hangs_at is not None and front.hangs_at in self.path:
            front.closed.wait()
            return
        login = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        if self.headers.get("Authorization") != f"Basic {login}":
            answer = httpx.Response(401, text="Who is there?")
        elif front.fails_at is not None and front.fails_at in self.path:
            answer = httpx.Response(403, text="Not today.")
        else:
            kind = {"Content-Type": self.headers.get("Content-Type", "application/octet-stream")}
            answer = front.client.request(self.command, self.path, content=body, headers=kind)
        self.send_response(answer.status_code)
        self.send_header("Content-Length", str(len(answer.content)))
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    def log_message(self, *_):
        pass


@contextmanager
def front_of(url):
    """It wants a login, and hangs or fails at the paths that hold `hangs_at` or `fails_at`."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _Relay) as front,
        httpx.Client(base_url=url, timeout=None, trust_env=False) as front.client,
    ):
        front.hangs_at = front.fails_at = None
        front.closed = threading.Event()
        front.uri = f"http://ann:{PASSWORD}@127.0.0.1:{front.server_port}"
        threading.Thread(target=front.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield front
        finally:
            front.closed.set()
            front.shutdown()
