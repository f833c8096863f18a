"""Logging to SQLite, and to a server that is down. Each waits for a process to import MLflow."""

import json
import os
import socket
from unittest import mock

import pytest

import daskforest
from tests.helpers import make_table
from tests.tracking.servers import PASSWORD


@pytest.fixture(autouse=True)
def _private_mlflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    with mock.patch.dict(os.environ, kept | {"MLFLOW_DISABLE_TELEMETRY": "true"}, clear=True):
        yield


def test_a_database_without_out_leaves_the_callers_mlflow_alone(tmp_path):
    import mlflow

    uri, rows = f"sqlite:///{tmp_path}/new/mlflow.db", make_table()
    mlflow.set_tracking_uri(own_uri := f"sqlite:///{tmp_path}/own.db")
    with mlflow.start_run() as own:
        environment = dict(os.environ)
        run = daskforest.train(rows, "y", n_estimators=3, mlflow=uri)
        assert (mlflow.active_run(), mlflow.get_tracking_uri()) == (own, own_uri)
        assert dict(os.environ) == environment
    assert mlflow.get_run(own.info.run_id).data.params == {}
    assert run.summary["origin"] == daskforest.train(rows, "y", n_estimators=3).summary["origin"]

    mlflow.set_tracking_uri(uri)
    (found,) = mlflow.search_runs(experiment_names=["daskforest"], output_format="list")
    assert found.info.artifact_uri.startswith((tmp_path / "new" / "mlruns").as_uri())
    model = mlflow.pyfunc.load_model(f"runs:/{found.info.run_id}/model")
    assert model.get_raw_model().fingerprint == run.forest.fingerprint
    assert not mlflow.MlflowClient().search_registered_models()


def test_a_server_that_is_down_is_a_warning(tmp_path):
    with (
        socket.socket() as closed,
        pytest.warns(UserWarning, match=r"MLflow at http://\*\*\*@127.* failed \(Connection ref"),
    ):
        closed.bind(("127.0.0.1", 0))
        down = f"http://ann:{PASSWORD}@127.0.0.1:{closed.getsockname()[1]}"
        run = daskforest.train(make_table(), "y", n_estimators=2, out=tmp_path / "run", mlflow=down)
    assert daskforest.load(tmp_path / "run").fingerprint == run.forest.fingerprint
    assert PASSWORD not in json.dumps(run.summary)
