"""What the tests of backtests and of the raw time share."""

import pandas as pd

from daskforest.config import TrainOptions
from daskforest.jobs.train import TrainJob
from tests.rig import Log, run_stages

START = pd.Timestamp("2020-01-01")


def quietly(frame, log=None, **options):
    """A run whose warnings are only in its summary."""
    options = TrainOptions.parse({"target": "y", "n_estimators": 10} | options)
    return run_stages(TrainJob(options, log or Log(), frame)).run
