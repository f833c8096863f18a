"""Running a command for its time and memory, and printing the results."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from sklearn.metrics import roc_auc_score

import daskforest

CLASSIC = [Path(__file__).parents[2] / "configs" / "hpforest.toml"]
# The rules by which the peers grow their trees.
PEERS_RULES = ["--bootstrap", "--min-weight-fraction-leaf", 0, "--max-depth", 20]
MATCHING = [*CLASSIC, *PEERS_RULES]


@dataclass(frozen=True)
class Measured:
    seconds: float
    total_mb: float  # the peak of all its processes together
    driver_mb: float
    worker_mb: float  # the largest peak of any child process
    output: str
    log: str


def measure(*command):
    environment = os.environ | {"DO_NOT_TRACK": "1", "SPARK_LOCAL_IP": "127.0.0.1"}
    total = driver = worker = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(map(str, command), stdout=output, stderr=log, env=environment)
        watched = psutil.Process(process.pid)
        # A wait with a timeout only polls, and would see the end up to 50 ms late.
        ending = threading.Thread(target=process.wait)
        ending.start()
        while ending.is_alive():
            with suppress(psutil.Error):
                own, *children = (p.memory_info().rss for p in [watched, *watched.children(True)])
                total = max(total, own + sum(children))
                driver, worker = max(driver, own), max([worker, *children])
            ending.join(0.2)
        seconds = time.perf_counter() - start
        output.seek(0), log.seek(0)
        result = Measured(
            seconds, total / 1e6, driver / 1e6, worker / 1e6, output.read(), log.read()
        )
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{result.log[-3000:]}")
    return result


def command(*arguments, python=(sys.executable,)):
    """`python` starts the interpreter, which may have another package or be on another host."""
    return measure(*python, "-m", "daskforest", *arguments)


def train(data, out, *options, **where):
    """The measurement of the whole command, and the run's summary."""
    places = ("--data", data, "--target", "y", "--out", out)
    result = command("train", *places, "--overwrite", "--no-prefect", *options, **where)
    return result, json.loads((out / "summary.json").read_text())


def score(run, data, out, *options, **where):
    places = (run, "--data", data, "--out", out)
    return command("score", *places, "--overwrite", "--no-prefect", *options, **where)


def quality(metric, truth, predictions):
    """`predictions` are numbers, or probabilities with a column for each class from 0."""
    if metric == "rmse":
        return float(np.sqrt(np.mean((np.ravel(predictions) - truth) ** 2)))
    if metric == "auc":
        return float(roc_auc_score(truth, predictions[:, -1]))
    return float(np.mean(predictions.argmax(axis=1) == truth))


def our_quality(run, workload):
    forest, test = daskforest.load(run), pd.read_parquet(workload.test)
    predict = forest.predict if workload.metric == "rmse" else forest.predict_proba
    return quality(workload.metric, test["y"].to_numpy(), predict(test))


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
