"""Runs that the server's own clock starts, or that a work pool takes."""

import re

import pandas as pd
import pytest

import daskforest
from daskforest.flows.server import local_server
from daskforest.runs.reading import read_summary
from tests.flows.prefect_api import Api, command, until, write_config
from tests.helpers import ROOT, make_table


@pytest.fixture(scope="module")
def api():
    with local_server() as url:
        yield Api(url)


def test_a_cron_tick_trains_and_then_scores(api, tmp_path):
    table = make_table()
    table.to_parquet(tmp_path / "data.parquet")
    options = {"data": "data.parquet", "target": "y", "out": "out", "n_estimators": 2, "workers": 1}
    schedule = {"cron": "* * * * *", "score_data": "data.parquet", "score_out": "scored"}
    config = write_config(tmp_path / "minutely.toml", **options, **schedule)
    with command(tmp_path / "log", "serve", config, PREFECT_API_URL=api.url) as serve:
        serve.said("Prefect UI")

        def first(flow):
            deployment = api.deployment(flow, "minutely")
            runs = until(lambda: [r for r in api.runs(deployment) if r["start_time"]], "a tick")
            return api.ended(runs[0])

        trained, scored = first("retrain"), first("score")
    for run in (trained, scored):
        assert (run["state_name"], run["auto_scheduled"]) == ("Completed", True), serve.output
        assert pd.Timestamp(run["expected_start_time"]).second == 0
    assert trained["end_time"] < scored["start_time"]
    assert re.fullmatch(r"train y [-0-9]{10} [:0-9]{5} UTC", trained["name"])
    expected = daskforest.load(tmp_path / "out").predict(table)
    assert pd.read_parquet(tmp_path / "scored")["I_y"].tolist() == list(expected)


def test_the_work_pool_file_deploys_and_runs(api, tmp_path):
    out, prefect = tmp_path / "out", {"module": "prefect", "PREFECT_API_URL": api.url}
    start = ["worker", "start", "--pool", "daskforest", "--type", "process", "--limit", 1]
    with command(tmp_path / "worker", *start, **prefect) as worker:
        worker.said("started")
        deploy = ["--no-prompt", "deploy", "--all", "--prefect-file", "flows/prefect.yaml"]
        with command(tmp_path / "log", *deploy, cwd=ROOT, PWD=str(ROOT), **prefect) as done:
            assert done.process.wait(120) == 0, done.output
        small = {"data": str(ROOT / "data/flights/month=1")}
        training = small | {"out": str(out), "n_estimators": 10, "holdout": "2 weeks"}
        scoring = small | {"run": str(out), "out": str(tmp_path / "scored")}
        for flow, options in (("retrain", training), ("score", scoring)):
            run = api.ended(api.start(api.deployment(flow, "scheduled"), options=options))
            assert run["state_name"] == "Completed", worker.output
    assert read_summary(out)["trees"] == 10
    assert list((tmp_path / "scored").glob("part-*.parquet"))
