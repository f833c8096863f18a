"""A cluster class reaches a flow by its environment, and never as a parameter."""

import json
import os

import pandas as pd
import pytest

from daskforest import InputError
from daskforest.config import ScoreOptions, TrainOptions, split_schedule
from daskforest.flows.cluster_variables import from_environment, in_environment
from tests.cluster.managers import JOBQUEUE, SECRET, jobqueue_options, jobs
from tests.flows.prefect_api import configured, until, write_config

CLUSTER = {"cluster_class": JOBQUEUE, "cluster_options": {"job_name": SECRET}}


def test_no_form_and_no_deployment_has_the_options(tmp_path):
    from daskforest.flows import pipelines
    from daskforest.flows.deployments import deployments

    for name in ("train", "retrain", "score", "evaluate"):
        form = getattr(pipelines, f"{name}_flow").parameters.model_dump_json()
        assert "cluster_timeout" in form
        assert [option for option in CLUSTER if option in form] == []
    values = {"name": "n", "data": "data", "target": "y", "out": str(tmp_path), "workers": 2}
    for deployment in deployments(*split_schedule(values | CLUSTER)):
        assert deployment.parameters["options"]["workers"] == 2
        assert not deployment.parameters["options"].keys() & CLUSTER.keys()


def test_a_flow_takes_them_from_the_environment_alone():
    given = TrainOptions.parse(CLUSTER | {"workers": 2})
    assert SECRET not in repr(given) + given.model_dump_json()
    with pytest.raises(InputError, match="Set DASKFOREST_CLUSTER_CLASS instead"):
        from_environment(given)
    with in_environment(given) as parameter:
        assert os.environ["DASKFOREST_CLUSTER_CLASS"] == JOBQUEUE
        assert json.loads(os.environ["DASKFOREST_CLUSTER_OPTIONS"]) == {"job_name": SECRET}
        assert dict(from_environment(parameter)) == dict(given)
        elsewhere = ScoreOptions(scheduler="tcp://127.0.0.1:1")
        with pytest.raises(InputError, match=r"scheduler and cluster_class .* DASKFOREST_"):
            from_environment(elsewhere)
        with in_environment(elsewhere):  # A command's own choice goes first.
            assert from_environment(elsewhere).cluster_class is None
    assert "DASKFOREST_CLUSTER_OPTIONS" not in os.environ


def test_serve_refuses_a_bad_class_before_it_starts_anything(cli, tmp_path):
    config = write_config(tmp_path / "job.toml", data="data", target="y", out="out")
    done = cli("serve", config, "--port", 0, "--cluster-class", "os.system")
    assert (done.status, done.err.partition(" = ")[0]) == (2, "Error: Option cluster_class")


def test_a_command_s_flow_scores_on_the_cluster_and_stores_no_secret(api, cli, job, tmp_path):
    keywords, out = json.dumps(jobqueue_options(tmp_path)), tmp_path / "scored"
    cluster = ["--cluster-class", JOBQUEUE, "--cluster-options", keywords]
    with configured(api.url):
        done = cli("score", job.model, "--data", job.data, "--out", out, *cluster)
    assert done.status == 0, done.err
    assert pd.read_parquet(out)["I_y"].tolist() == list(job.expected.forest.predict(job.frame))
    until(lambda: not jobs(tmp_path), "the jobs to end")
    run = api.last_started()
    assert run["parameters"]["options"]["out"] == str(out)
    assert not run["parameters"]["options"].keys() & CLUSTER.keys()
    until(lambda: api.log(run).count("Finished in state") >= 3, "the ends of two tasks and a flow")
    assert f"The {JOBQUEUE} is closed" in api.log(run)
    assert SECRET not in json.dumps([run, api.log(run), api.artifacts(run)])
