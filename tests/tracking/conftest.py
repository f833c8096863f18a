import os
import socket
from unittest import mock

import pytest

from daskforest.tracking.request import Reply
from tests.tracking.servers import PASSWORD, front_of, tracking_server


@pytest.fixture(scope="module", autouse=True)
def _private_mlflow():
    """No test may reach the MLflow of whoever runs it, nor time out on a busy machine."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    kept |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_HTTP_REQUEST_TIMEOUT": "200"}
    with mock.patch.dict(os.environ, kept, clear=True):
        yield


@pytest.fixture(scope="module")
def server(_private_mlflow, tmp_path_factory):
    with tracking_server(tmp_path_factory.mktemp("mlflow")) as url:
        yield url


@pytest.fixture
def client(server):
    import mlflow

    mlflow.set_tracking_uri(server)
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


@pytest.fixture
def front(server):
    with front_of(server) as front:
        yield front


@pytest.fixture
def down():
    """The URI of a port that nobody listens on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"http://ann:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture
def in_this_process(monkeypatch, client):
    """For tests of many runs, each of which would wait for a new process to import MLflow."""
    from daskforest.tracking.client import carry_out

    def send(request):
        carry_out(request, notes := [], pytest.fail)
        return Reply(notes=notes)

    monkeypatch.setattr("daskforest.tracking.stage.send", send)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("MLFLOW_UV_AUTO_DETECT", "false")
