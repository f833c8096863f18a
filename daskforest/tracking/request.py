"""Asking for runs to be logged. A process of its own does it: see `client`.

MLflow keeps its settings in globals and the environment, prints URLs with their passwords, and
waits for minutes. In a process it can be set up and stopped, and a caller's own MLflow is spared.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from pydantic import BaseModel

from daskforest.monitor import log
from daskforest.urls import redacted

_DEFAULTS = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}
_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ASYNC_LOGGING": "false",
    # Or the project files of the working folder would go into the model.
    "MLFLOW_UV_AUTO_DETECT": "false",
}


class Entry(BaseModel):
    """A finished run."""

    files: str  # the folder to read
    folder: str | None  # where it is kept, without credentials
    outcome: str = ""  # at the gate
    champion: bool = False


class Request(BaseModel):
    uri: str
    model: str | None
    entries: list[Entry]


class Reply(BaseModel):
    notes: list[str] = []  # of what changed
    fault: str | None = None


def send(request: Request) -> Reply:
    with tempfile.TemporaryDirectory() as scratch:
        reply = Path(scratch, "reply.json")
        paths = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "TMPDIR": scratch}
        ended = subprocess.run(
            [sys.executable, "-P", "-m", "daskforest.tracking.client", reply],
            input=request.model_dump_json().encode(),  # Any user can read a command line.
            env=_DEFAULTS | dict(os.environ) | _SETTINGS | paths,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
        said = redacted(ended.stdout.decode(errors="replace")).strip()
        log.debug("MLflow's client said:\n%s", said)
        if reply.exists():
            return Reply.model_validate_json(reply.read_bytes())
    return Reply(fault=said.rpartition("\n")[2] or f"its client ended with {ended.returncode}")
