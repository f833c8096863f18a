"""`daskforest train` and `daskforest score` where a Prefect server is configured."""

import re
from pathlib import Path

import pandas as pd
import pytest

import daskforest
from daskforest.runs.reading import read_summary
from tests.flows.prefect_api import LONG_LIST, configured, refusing, until, write_config
from tests.helpers import make_table, run_python

TRAIN = ["train", "--data", "data.parquet", "--target", "y", "--out", "run", "--n-estimators", 2]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = make_table().drop(columns="constant")
    table.to_parquet("data.parquet")
    return table


@pytest.fixture
def as_flow(api, scheduler, tmp_path):
    """Run a command in a process of its own, since Prefect sets up its log as it is imported."""
    return lambda *arguments: run_python(
        "-m",
        "daskforest",
        *arguments,
        "--scheduler",
        scheduler,
        cwd=tmp_path,
        PREFECT_API_URL=api.url,
    )


def test_the_server_has_a_task_for_each_stage_and_the_importance_table(api, as_flow, table):
    done = as_flow(*TRAIN)
    assert done.returncode == 0, done.stderr
    assert "Loss reduction variable importance" in done.stdout
    assert not re.search("Traceback|Error|Exception|Warning", done.stderr), done.stderr
    assert done.stderr.splitlines()[-1].startswith("The run is in")

    [flow] = api.listed("flow_runs", flows={"name": {"any_": ["daskforest-train"]}})
    assert flow["state_type"] == "COMPLETED"
    until(lambda: len(api.tasks(flow)) >= 5, "the tasks' records")
    stages = ["connect", "prepare", "plan", "grow", "smooth", "evaluate", "publish"]
    assert api.tasks(flow) == stages
    _chart, shown, *_ = api.artifacts(flow)["importance"]["data"].split("\n\n")
    rows = [line.strip("| ").split(" | ") for line in shown.replace("\\", "").split("\n")]
    importance = pd.read_csv("run/importance.csv")
    assert rows[0] == ["Variable", "Unbiased", "UnbiasedSE", "NRules", "Gini", "GiniOOB"]
    assert [row[0] for row in rows[2:]] == importance["Variable"].tolist()
    assert [float(row[4]) for row in rows[2:]] == pytest.approx(list(importance["Gini"]), abs=1e-6)
    assert f"The full report is {Path.cwd()}/run/report.html" in api.log(flow)


FROM_THE_FORM = """
import sys
from prefect import get_client
from prefect.flow_engine import run_flow
from daskforest.config import TrainOptions
from daskforest.flows.pipelines import train_flow

# The form sends every option, and those that nobody touched have their defaults.
form = TrainOptions(out="run", warm_start=True, n_estimators=4, scheduler=sys.argv[1]).model_dump()
deployment = train_flow.to_deployment("more trees").apply()
with get_client(sync_client=True) as client:
    run = client.create_flow_run_from_deployment(deployment, parameters={"options": form})
run_flow(train_flow, flow_run=run, parameters=run.parameters)
"""


def test_a_warm_start_in_a_flow_keeps_the_stored_options(api, as_flow, scheduler, table, tmp_path):
    options = {
        "n_estimators": 2,
        "max_depth": 3,
        "threshold": 0.3,
        "event": "c1",
        "scheduler": scheduler,
    }
    daskforest.train("data.parquet", "y", out="run", **options)
    done = run_python("-c", FROM_THE_FORM, scheduler, cwd=tmp_path, PREFECT_API_URL=api.url)
    assert done.returncode == 0, done.stderr
    summary = daskforest.load_run("run").summary
    assert (summary["trees_kept"], summary["trees"]) == (2, 4)

    done = as_flow("train", "--out", "run", "--warm-start", "--n-estimators", 5)
    assert done.returncode == 0, done.stderr
    summary = daskforest.load_run("run").summary
    assert (summary["trees_kept"], summary["trees"]) == (4, 5)
    assert (summary["options"]["max_depth"], summary["options"]["threshold"]) == (3, 0.3)


def test_a_fault_in_a_flow_is_one_message(api, as_flow, table, tmp_path):
    daskforest.train(table, "y", n_estimators=1, out="run")
    table.drop(columns="x").to_parquet("other.parquet")
    done = as_flow("score", "run", "--data", "other.parquet", "--out", "scored")
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    assert done.stderr.splitlines()[-1].startswith(f"Error: {tmp_path}/other.parquet has no column")
    [flow] = api.listed("flow_runs", flow_runs={"name": {"like_": "score other.parquet"}})
    assert flow["state_type"] == "FAILED"
    lines = api.listed("logs", logs={"flow_run_id": {"any_": [flow["id"]]}})
    assert [line["level"] for line in lines if "has no column" in line["message"]] == [40]


def test_the_scoring_flow_explains(api, as_flow, table):
    forest = daskforest.train(table, "y", n_estimators=2, out="run").forest
    flags = "--out", "scored", "--explain", "shap", "--reasons", 2
    done = as_flow("score", "run", "--data", "data.parquet", *flags)
    assert done.returncode == 0, done.stderr
    scored = pd.read_parquet("scored")
    assert scored["S_x"].tolist() == forest.explain(table)[:, 0].tolist()
    assert scored.columns[-1] == "ReasonEffect2"
    [flow] = api.listed("flow_runs", flow_runs={"name": {"like_": "score data.parquet"}})
    until(lambda: "SHAP values of 300 rows" in api.log(flow), "the time left")


def test_an_evaluation_is_a_flow_with_its_table(api, as_flow, table):
    daskforest.train(table, "y", n_estimators=1, out="run")
    done = as_flow("evaluate", "run", "--data", "data.parquet", "--by", "flag")
    assert done.returncode == 0, done.stderr
    assert "All rows" in done.stdout
    [flow] = api.listed("flow_runs", flows={"name": {"any_": ["daskforest-evaluate"]}})
    assert "| run | All rows | 300 |" in api.artifacts(flow)["evaluation"]["data"]


def test_training_goes_on_without_a_server_that_does_not_answer(cli, absent, scheduler, table):
    with absent():
        done = cli(*TRAIN, "--scheduler", scheduler)
    assert done.status == 0, done.err
    assert "This run goes on without it." in done.err
    assert "hunter2" not in done.err
    assert read_summary("run")["trees"] == 2


def test_a_missing_login_stops_only_a_run_that_asks_for_prefect(cli, scheduler, table):
    with refusing(401) as (address, _), configured(f"{address}/api"):
        asked, plain = (cli(*TRAIN, "--scheduler", scheduler, *f) for f in (["--prefect"], []))
    assert (asked.status, plain.status) == (1, 0)
    for done in (asked, plain):
        assert "needs a valid login" in done.err and "PREFECT_API_AUTH_STRING" in done.err
    assert read_summary("run")["trees"] == 2


@pytest.mark.parametrize("command", ["train", "serve"])
def test_options_over_the_servers_limit_get_a_short_message(as_flow, table, tmp_path, command):
    options = {"data": "data.parquet", "target": "y", "out": "run", "missing_values": LONG_LIST}
    done = as_flow(command, write_config(tmp_path / "long.toml", **options))
    assert len(done.stderr) < 1000
    assert done.returncode == 2, done.stderr
    assert "limit of 524,288 bytes" in done.stderr and "--no-prefect" in done.stderr
