import pytest

from daskforest.config import split_schedule
from daskforest.jobs.retrain import RetrainJob
from tests.helpers import NO_TRIAL, make_table
from tests.jobs.listener import Listener


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def data(tmp_path):
    make_table().to_parquet(tmp_path / "data.parquet")
    return tmp_path / "data.parquet"


@pytest.fixture
def night(data, out, on_threads):
    # tests/flows has schedules on worker processes.
    def run(stop_at=None, last_stage=None, deployed=None, flow_run=None, **values):
        usual = NO_TRIAL | {"data": data, "target": "y", "out": out, "n_estimators": 4}
        listener = Listener(stop_at)
        deployed = None if deployed is None else split_schedule(usual | deployed)[0]
        options = split_schedule(usual | values)
        with RetrainJob(*options, listener, deployed=deployed, flow_run=flow_run) as retraining:
            retraining.done = []
            for name, stage in retraining.stages:
                stage()
                retraining.done.append(name)
                if name == last_stage:
                    break
        retraining.said, retraining.name = listener.said, retraining.folder.rpartition("/")[2]
        return retraining

    return run
