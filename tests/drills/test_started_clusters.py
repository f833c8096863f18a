"""However a run ends, the cluster that it started is closed. Adaptive ones let their workers go."""

import json
import signal
import sys
import time
from contextlib import contextmanager

import pandas as pd
import pytest
from distributed import Client

import daskforest
from daskforest.flows.server import local_server
from tests.cluster.managers import (
    GATEWAY,
    JOBQUEUE,
    SECRET,
    gateway_server,
    jobqueue_options,
    jobs,
)
from tests.flows.prefect_api import Api, command, running, until, write_config
from tests.helpers import make_table

# So that no run ends before it is interfered with.
SLOW = {"n_estimators": 5000, "batch_trees": 1, "local_rows": 0}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with gateway_server(tmp_path_factory.mktemp("gateway")) as server:
        yield server


@pytest.fixture(scope="module")
def api():
    with local_server() as url:
        yield Api(url)


class Setting:
    """A table, and a cluster manager whose processes can be listed."""

    def __init__(self, folder, kind, keywords, processes):
        make_table(2000).to_parquet(folder / "data.parquet")
        self.processes, self.log = processes, folder / "log"
        self.options = {"data": str(folder / "data.parquet"), "target": "y", "workers": 2}
        self.options |= {"out": str(folder / "out"), "cluster_class": kind}
        self.options |= {"cluster_options": json.dumps(keywords)}
        self.config = write_config(folder / f"{folder.name}.toml", **self.options, **SLOW)

    @contextmanager
    def closing(self, driver):
        """Enter once the cluster is at work. It must then be closed, with its driver's word."""
        driver.said("Growing")
        family = self.processes()
        assert len(family) >= 2
        yield
        driver.said("Cluster is closed")
        until(lambda: not running(family), "the cluster's processes to end", 60)
        assert SECRET not in driver.output


@pytest.fixture(params=["jobqueue", "gateway"])
def setting(request, tmp_path):
    if request.param == "jobqueue":
        # Like a real queue's, these jobs outlive their scheduler, and a terminal's Ctrl-C.
        (python := tmp_path / "python").write_text(f'#!/bin/sh\nexec setsid {sys.executable} "$@"')
        python.chmod(0o700)
        keywords = jobqueue_options(tmp_path, python=str(python))
        yield Setting(tmp_path, JOBQUEUE, keywords, lambda: jobs(tmp_path))
        for job in jobs(tmp_path):
            job.kill()
    else:
        gateway = request.getfixturevalue("gateway")
        yield Setting(tmp_path, GATEWAY, gateway.options, gateway.processes)
        assert gateway.clusters() == []


@pytest.mark.parametrize("how", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_command_that_is_stopped(setting, how):
    with command(setting.log, "train", setting.config) as driver, setting.closing(driver):
        if how == "SIGINT":
            driver.interrupt()
        else:
            driver.process.send_signal(getattr(signal, how))
        assert driver.process.wait(120) == (128 + signal.SIGHUP if how == "SIGHUP" else 1)
    assert "Traceback" not in driver.output


@pytest.mark.parametrize("moment", ["for this run", "Waiting: "])
def test_ctrl_c_while_the_cluster_starts(setting, moment):
    with command(setting.log, "train", setting.config) as driver:
        driver.said(moment)
        assert driver.interrupt() == 1
    assert "Cluster is closed" in driver.output
    until(lambda: not running(setting.processes()), "the cluster's processes to end", 60)


def test_a_python_program_that_is_terminated(setting, tmp_path):
    script = f"import daskforest\ndaskforest.train(**{setting.options | SLOW})"
    (tmp_path / "program.py").write_text(script)
    with command(setting.log, module="program") as driver:
        until(lambda: list(tmp_path.glob("out/.daskforest/checkpoint/trees-*")), "some trees")
        family = setting.processes()
        driver.process.terminate()
        assert driver.process.wait(120) == 128 + signal.SIGTERM
    assert len(family) >= 2
    until(lambda: not running(family), "the cluster's processes to end", 60)


def test_a_command_s_flow_that_is_cancelled_in_the_ui(setting, api):
    with command(setting.log, "train", setting.config, PREFECT_API_URL=api.url) as driver:
        with setting.closing(driver):
            run = api.last_started()
            api.set_state(run, "CANCELLING", "Cancelling")
        assert driver.process.wait(120) == 1
    assert api.ended(run)["state_type"] == "CANCELLED"
    assert "Traceback" not in driver.output


def test_scheduled_runs_that_are_cancelled_or_stopped_with_serve(setting, api):
    with command(setting.log, "serve", setting.config, "--now", PREFECT_API_URL=api.url) as serve:
        with setting.closing(serve):
            deployment = api.deployment("retrain", setting.config.stem)
            [run] = api.runs(deployment)
            api.set_state(run, "CANCELLING", "Cancelling")
        serve.said("Cancelled flow run")
        assert api.ended(run)["state_type"] == "CANCELLED"

        # The server takes no class from a form.
        options = deployment["parameters"]["options"] | {"cluster_class": JOBQUEUE}
        path = f"deployments/{deployment['id']}/create_flow_run"
        assert api.request("POST", path, {"parameters": {"options": options}}).status_code == 409

        second = api.start(deployment)
        until(lambda: "Growing" in api.log(second), "the second run")
        family = setting.processes()
        assert serve.interrupt() == 0
    assert len(family) >= 2
    until(lambda: not running(family), "the cluster's processes to end", 60)
    stored = json.dumps([deployment, api.runs(deployment), api.log(run), api.artifacts(run)])
    assert [word for word in (SECRET, "cluster_class", "cluster_options") if word in stored] == []


@pytest.mark.filterwarnings("ignore:.*has trained on")
def test_scoring_and_evaluating(setting, cli, tmp_path):
    table, options = make_table(2000), setting.options
    forest = daskforest.train(table, "y", n_estimators=3, out=tmp_path / "model").forest
    cluster = {name: options[name] for name in ("cluster_class", "cluster_options")}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in cluster.items()]
    flags += ["--data", options["data"]]
    for words in (["score", "--out", tmp_path / "scored"], ["evaluate"]):
        done = cli(*words, tmp_path / "model", *flags)
        assert done.status == 0, done.err
        assert "Cluster is closed" in done.err
    assert pd.read_parquet(tmp_path / "scored")["I_y"].tolist() == list(forest.predict(table))
    found = daskforest.evaluate(forest, table, **cluster)
    pd.testing.assert_frame_equal(found, daskforest.evaluate(forest, table))
    until(lambda: not running(setting.processes()), "the cluster's processes to end", 60)


@pytest.mark.parametrize("manager", ["jobqueue", "gateway"])
def test_an_adaptive_cluster_grows_from_none_keeps_its_workers_and_ends_empty(
    manager, request, tmp_path, caplog
):
    from dask_gateway import GatewayCluster
    from dask_jobqueue.local import LocalCluster

    if manager == "jobqueue":
        cluster = LocalCluster(**jobqueue_options(tmp_path))
    else:
        cluster = GatewayCluster(**request.getfixturevalue("gateway").options)
    table, options = make_table(40_000), {"n_estimators": 24, "max_depth": 8}
    table.to_parquet(tmp_path / "data.parquet")
    with cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=3)
        run = daskforest.train(tmp_path / "data.parquet", "y", **options, local_rows=0)
        ended = client.run_on_scheduler(time.time)
        until(lambda: not client.nthreads(), "the workers to go")
        events = [(when, event.get("action")) for when, event in client.get_events("all")]
    assert sum(action == "add-worker" for _, action in events) == 3
    # Workers go once the run has let them, which is a moment before it returns.
    assert min(when for when, action in events if action == "remove-worker") > ended - 1
    assert "Work was lost" not in caplog.text
    assert run.forest.fingerprint == daskforest.train(table, "y", **options).forest.fingerprint
