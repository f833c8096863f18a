"""Drift and lineage, as `daskforest score` and `daskforest evaluate` give them."""

import json
import re
import shutil
from pathlib import Path

import dask.dataframe as dd
import duckdb
import pandas as pd
import polars
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import daskforest
from tests.helpers import ROOT, make_table

FORMAT_1 = ROOT / "tests/compatibility/format-1"


@pytest.fixture(autouse=True)
def run(frame, monkeypatch):
    monkeypatch.setattr("daskforest.jobs.pool_choice.suits_threads", lambda o: not o.scheduler)
    fresh = make_table(seed=1).assign(key=frame["key"])
    fresh.to_parquet("fresh.parquet")
    fresh.assign(x=fresh["x"] * 1000, count=None).to_parquet("moved.parquet")
    trained = daskforest.train(frame, "y", n_estimators=10, id="key")
    trained.summary["options"]["data"] = "s3://ann:hunter2@bucket/past"
    trained.save("run")
    return trained


@pytest.fixture
def score(cli):
    usual = ["--out", "scored", "--overwrite", "--no-prefect"]
    return lambda data, *flags, run="run": cli("score", run, "--data", data, *usual, *flags)


def summary():
    return json.loads(Path("scored/_summary.json").read_text(encoding="utf-8"))


def files():
    return {path.name: path.read_bytes() for path in Path("scored").iterdir()}


def test_what_moved_is_warned_of_and_recorded(score, run, frame):
    done, found = score("moved.parquet"), summary()
    assert done.status == 0
    ranked = run.importance["Variable"].tolist()
    assert found["drifted"] == [name for name in ranked if name in ("x", "count")]
    assert "Drift in 2 of 7 inputs" in done.err
    assert all(warning in done.err for warning in found["warnings"])
    assert [warning.split('"')[1] for warning in found["warnings"][:2]] == found["drifted"]
    table, moved = pd.DataFrame(found["drift"]).set_index("name"), pd.read_parquet("moved.parquet")
    assert table.index.tolist() == ranked
    assert table["missing_share"].tolist() == moved[ranked].isna().mean().tolist()
    assert table["training_missing_share"].tolist() == frame[ranked].isna().mean().tolist()
    means = pd.read_parquet("scored").filter(like="P_").mean()
    assert found["mean_prediction"] == pytest.approx(means.to_dict(), abs=1e-12)


def test_the_mean_prediction_is_of_the_event_after_calibration(score):
    past = make_table(3000).assign(y=lambda t: (t["y"] == "c1") & (t["count"] == 0))
    options = {"class_weight": "balanced", "max_depth": 2, "calibrate": True, "event": "false"}
    daskforest.train(past, "y", n_estimators=20, out="rare", **options)
    done, found = score("fresh.parquet", run="rare"), summary()
    now, before = pd.read_parquet("scored")["P_yfalse"].mean(), found["training_mean_prediction"]
    assert before["P_ytrue"] == pytest.approx(past["y"].mean(), abs=0.005)
    assert f'probability of "false" is {now:.3g}, against {before["P_yfalse"]:.3g}' in done.err


def test_a_cluster_finds_what_threads_do(score, scheduler):
    score("moved.parquet")
    expected = summary()
    assert score("moved.parquet", "--scheduler", scheduler, "--partition-rows", 23).status == 0
    assert summary() == expected


def test_max_drift_leaves_the_old_scores(score):
    assert score("moved.parquet", "--max-drift", 0.25).status == 2
    assert not Path("scored").exists()
    assert score("fresh.parquet", "--max-drift", 0).status == 0
    assert summary()["drifted"] == []
    before, stopped = files(), score("moved.parquet", "--max-drift", 0.25)
    assert stopped.status == 2
    assert "is missing in all rows" in stopped.err and "above max_drift = 0.25" in stopped.err
    assert files() == before
    assert score("moved.parquet", "--max-drift", 100).status == 0
    assert summary()["drifted"]


@pytest.mark.parametrize("born", [None, "1900-01-01"])
def test_a_date_that_is_lost_stops_scoring_and_shows_in_an_evaluation(cli, score, frame, born):
    days = pd.Timestamp("1990-01-01") + pd.to_timedelta(frame["x"] * 800, "D")
    past = frame[["y"]].assign(born=days)
    daskforest.train(past, "y", n_estimators=2, out="dated")
    past.to_parquet("same.parquet")
    past.assign(born=pd.Timestamp(born)).to_parquet("lost.parquet")
    assert score("same.parquet", "--max-drift", 0.25, run="dated").status == 0
    stopped = score("lost.parquet", "--max-drift", 0.25, run="dated")
    assert stopped.status == 2 and 'the PSI of "born"' in stopped.err
    with pytest.warns(UserWarning, match='Input "born" has drifted'):
        daskforest.evaluate("dated", pd.read_parquet("lost.parquet"))


@pytest.mark.parametrize("value", ["-1", "nan", "much"])
def test_a_bad_max_drift(score, value):
    done = score("fresh.parquet", "--max-drift", value)
    assert done.status == 2 and "Option max_drift" in done.err


def test_a_model_of_format_1_is_scored_without_drift(score):
    model, data = FORMAT_1 / "classes", FORMAT_1 / "classes.parquet"
    refused = score(data, "--max-drift", 1, run=model)
    assert refused.status == 2
    assert "training counts" in refused.err and "Running on" not in refused.err
    assert score(data, run=model).status == 0
    assert summary()["drift"] is None
    assert summary()["fingerprint"] == daskforest.load(model).fingerprint


def test_a_part_leads_to_its_run_and_data(score, run):
    Path("latest").write_text("run\n")
    score("fresh.parquet", "--filters", "count > 1", "--partition-rows", 100, run="latest")
    found, parts = summary(), list(Path("scored").glob("*.parquet"))
    assert len(parts) > 1
    for part in parts:
        marked = pq.read_metadata(part).metadata[b"daskforest.fingerprint"].decode()
        assert marked == found["fingerprint"] == run.forest.fingerprint
    assert (found["run"], found["data"]) == (f"{Path.cwd()}/run", f"{Path.cwd()}/fresh.parquet")
    assert found["rows"] == (pd.read_parquet("fresh.parquet")["count"] > 1).sum()
    assert found["options"]["filters"] == ["count > 1"]
    assert found["training"]["data"] == "s3://***@bucket/past"
    assert found["training"]["options"]["n_estimators"] == 10
    assert "hunter2" not in str(found)


def test_the_summary_of_another_model_is_not_taken(score, frame):
    daskforest.train(frame, "y", n_estimators=1, id="key", out="other")
    shutil.copy("other/model.forest", "run/other.forest")
    assert score("fresh.parquet", run="run/other.forest").status == 0
    assert summary()["training"] is None


def test_readers_pass_over_the_summary(score, frame):
    score("fresh.parquet", "--partition-rows", 100, "--id", "key", "--id", "y")
    assert "_summary.json" in files()
    readers = [
        pd.read_parquet("scored"),
        pq.read_table("scored").to_pandas(),
        pyarrow.dataset.dataset("scored").to_table().to_pandas(),
        dd.read_parquet("scored").compute(scheduler="sync"),
        polars.read_parquet("scored/*.parquet"),
        duckdb.sql("select key from 'scored/*.parquet'").df(),
    ]
    for table in readers:
        assert list(table["key"]) == frame["key"].tolist()


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_scores_can_be_scored(score, cli, frame):
    score("fresh.parquet", "--id", "x")
    daskforest.train(pd.read_parquet("scored"), "I_y", n_estimators=1, out="second")
    done = cli("score", "second", "--data", "scored", "--out", "again", "--no-prefect")
    assert "Scored 300 rows" in done.out


@pytest.mark.filterwarnings("ignore:.*constant or empty")
def test_an_evaluation_shows_each_models_drift(cli, score, scheduler):
    daskforest.train(pd.read_parquet("moved.parquet"), "y", n_estimators=1, id="key", out="newer")
    flags = ["--data", "moved.parquet", "--scheduler", scheduler, "--partition-rows", 70]
    done = cli("evaluate", "run", "newer", *flags, "--out", "compared")
    assert done.status == 0, done.err
    score("moved.parquet")
    old, new = (" ".join(text.split()) for text in done.out.split("Drift for ")[1:])
    for one in summary()["drift"]:
        state = "drifted" if one["name"] in summary()["drifted"] else r"\w+( chance)?"
        assert re.search(f" {one['name']} {state} {one['psi']:.3f} ", old), old
    assert "No drift in 7 inputs" in new
    page = Path("compared/report.html").read_text(encoding="utf-8")
    assert "Drift in 2 of 7 inputs" in page and "is missing in all rows" in page
