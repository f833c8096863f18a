"""The example configs, scaled down by flags, and faults in a schedule's keys."""

import pytest
import yaml

import daskforest
from daskforest.config import read_config, split_schedule
from daskforest.runs.reading import read_summary
from tests.flows.prefect_api import write_config
from tests.helpers import ROOT, make_table

SMALL = ["--n-estimators", 2, "--data", ROOT / "data/flights/month=1", "--holdout", "1 week"]


@pytest.mark.parametrize("name", ["cluster", "scheduled", "out-of-core"])
def test_each_example_trains(cli, scheduler, tmp_path, name):
    own = name == "out-of-core"
    where = ["--scratch", tmp_path / "scratch"] if own else ["--scheduler", scheduler]
    done = cli("train", ROOT / f"configs/{name}.toml", *SMALL, *where, "--out", tmp_path / "run")
    assert done.status == 0, done.err
    summary = read_summary(tmp_path / "run")
    # The flights of January that arrived.
    assert (summary["rows_used"] + summary["validation_rows"], summary["trees"]) == (26_398, 2)
    assert summary["holdout"] == {"by": "time", "first": "2013-01-25", "last": "2013-01-31"}


def test_the_work_pool_file_has_the_deployments_of_the_scheduled_example():
    from daskforest.flows.deployments import deployments

    values = read_config(ROOT / "configs/scheduled.toml") | {"name": "scheduled"}
    served = deployments(*split_schedule(values))
    text = (ROOT / "flows/prefect.yaml").read_text().replace("{{ $PWD }}", str(ROOT))
    pooled = yaml.safe_load(text)["deployments"]
    for ours, theirs in zip(served, pooled, strict=True):
        assert (ours.name, ours.parameters) == (theirs["name"], theirs["parameters"])
        assert ours.entrypoint.rpartition(".")[2] == theirs["entrypoint"].partition(":")[2]
    schedule = served[0].schedules[0].schedule
    assert pooled[0]["schedules"] == [{"cron": schedule.cron, "timezone": schedule.timezone}]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"corn": "0 2 * * *"}, 'Did you mean "cron"?'),
        ({"cron": "at two"}, "is no cron expression"),
        ({"cron": "0 2 * * *", "interval": 60}, "exclude each other"),
        ({"interval": "daily"}, "such as 30m"),
        ({"timezone": "Europe/Pariss"}, 'Did you mean "Europe/Paris"?'),
        ({"score_data": "new"}, "go together"),
        ({"warm_start": True}, "cannot be scheduled"),
        ({"max_error": 0.1, "max_samples": 1}, "needs rows that the trees do not see"),
        ({"holdout": "30 days"}, "needs option time"),
        ({"name": "a/b"}, "Option name"),
        ({"data": "memory://ann:hunter2@bucket/a"}, "holds credentials"),
        ({"score_data": "memory://bucket/a?token=hunter2", "score_out": "b"}, "holds credentials"),
    ],
)
def test_serve_refuses_a_bad_config_before_it_starts_anything(cli, tmp_path, keys, message):
    values = {"data": "data", "target": "y", "out": "out"} | keys
    done = cli("serve", write_config(tmp_path / "job.toml", **values), "--port", 0)
    assert done.status == 2
    assert message in done.err
    assert "hunter2" not in done.err
    assert "Starting" not in done.err


def test_single_and_scheduled_runs_do_not_share_a_folder(cli, tmp_path):
    single = tmp_path / "runs" / "single"
    make_table().to_parquet(tmp_path / "data.parquet")
    daskforest.train(tmp_path / "data.parquet", "y", n_estimators=1, out=single)
    config = write_config(tmp_path / "job.toml", data="data.parquet", target="y", out=single)
    assert "holds a single run" in cli("serve", config, "--port", 0).err
    (single.parent / "latest").write_text("single")
    assert "holds scheduled runs" in cli("train", config, "--out", single.parent, "--overwrite").err
