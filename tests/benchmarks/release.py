"""Whole commands and predictions beside the last release. A ratio above 1 is a gain."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

from tests.benchmarks import tables
from tests.benchmarks.measure import CLASSIC, PEERS_RULES, heading, measure, row, score, train
from tests.benchmarks.memory import BYTES_A_ROW, SMALL_WORKERS
from tests.benchmarks.speed import times, workloads
from tests.processors import HASWELL, NEVER_COMPILED

RELEASE = "b9f3ba5"
LARGE_TREES = 20
# The tables that are scored, and the trees of their models.
SCORED = {"dense": 100, "regress": 20, "flights": 100}
DEMO = ["--target", "delayed", "--min-samples-leaf", 5]
DEMO += ["--group", "date", "--time", "date", "--holdout", "30 days"]
PREDICTION_TIMES = Path(__file__).with_name("prediction_times.py")


class Release:
    """The package as the release had it, with its kernels compiled."""

    def __init__(self, scratch):
        root = scratch / f"release-{RELEASE}"
        self.python = ("env", f"PYTHONPATH={root}", sys.executable, "-P")
        if root.exists():
            return
        archive = ["git", "-C", tables.ROOT, "archive", RELEASE, "daskforest"]
        with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(archive))) as files:
            files.extractall(root, filter="data")
        subprocess.check_call([sys.executable, "-m", "compileall", "-q", root])
        _compile(self.train, scratch)
        # Only a large table is routed with vectors.
        self.score(scratch / "old", tables.synthetic(scratch, "regress", 200_000), scratch / "out")

    def train(self, data, out, *options):
        """Its defaults are the classic forest, and it lacks the options that now ask for one."""
        known = [option for option in options if option not in CLASSIC]
        shutil.rmtree(out, ignore_errors=True)  # It may hold a run of a later format.
        return train(data, out, *known, python=self.python)

    def score(self, run, data, out):
        return score(run, data, out, python=self.python)


def _compile(trainer, scratch):
    for kind in ("dense", "regress"):
        data = tables.synthetic(scratch, kind, 5000)
        trainer(data, scratch / "old", *CLASSIC, "--local-rows", 1000, "--n-estimators", 4)


def _side_by_side(title, scratch, repeats):
    """Prints the heading, and returns a function that adds a line for one training command."""
    trainers = {"run": train, "old": Release(scratch).train}
    heading(title, "Work", "Ours, s", f"{RELEASE}, s", "Ratio", "Ours, MB", f"{RELEASE}, MB")

    def compare(name, data, *options, before=lambda: None):
        def trained(side):
            before()
            shutil.rmtree(scratch / side, ignore_errors=True)
            return trainers[side](data, scratch / side, *CLASSIC, *options)[0]

        turns = [[trained(side) for side in trainers] for _ in range(repeats)]
        seconds = ([result.seconds for result in turn] for turn in turns)
        row(name, *times(*seconds), *(f"{result.total_mb:,.0f}" for result in turns[-1]))

    return compare


def release(scratch, scale, repeats):
    """Tables that fit in memory."""
    compare = _side_by_side("A classic forest beside the last release", scratch, repeats)
    for work in workloads(scratch, scale, ("dense", "regress", "multi", "covertype", "wide")):
        compare(work.name, work.train)
    dense = tables.workload(scratch, "dense", scale).train
    compare("dense, with entropy", dense, "--criterion", "entropy")
    compare("the demo's flights", tables.ROOT / "data" / "flights", *DEMO)
    if (hmeq := tables.PUBLIC / "hmeq.parquet").exists():
        compare("hmeq", hmeq, "--target", "BAD")


def _large(scratch, count, repeats):
    compare = _side_by_side(f"{LARGE_TREES} trees on two workers of 1 GB", scratch, repeats)
    if shutil.disk_usage(scratch).free < BYTES_A_ROW * count:
        row(f"{count:,} rows", f"skipped: needs {BYTES_A_ROW * count / 1e9:.0f} GB of disk")
        return
    data = tables.write_parts(scratch / "large", tables.parts("dense", count))
    compare(f"{count:,} rows", data, "--n-estimators", LARGE_TREES, *SMALL_WORKERS)
    shutil.rmtree(data)


def release_20m(scratch, scale, repeats):
    _large(scratch, int(2e7 * scale), repeats)


def release_100m(scratch, scale):
    _large(scratch, int(1e8 * scale), repeats=1)


def release_first_run(scratch, scale, repeats):
    compare = _side_by_side("With no kernel compiled", scratch, repeats)
    cache = scratch / "no-cache"
    small = tables.synthetic(scratch, "dense", 5000)
    with mock.patch.dict(os.environ, NEVER_COMPILED, NUMBA_CACHE_DIR=str(cache)):
        compare("5,000 rows", small, before=lambda: shutil.rmtree(cache, ignore_errors=True))


def release_scoring(scratch, scale, repeats):
    """The release's model on both sides, and a smoothed one of the same options on ours."""
    old = Release(scratch)
    heading(
        "Scoring beside the last release",
        *("Work", "Rows", "Model", "Ours, ms", f"{RELEASE}, ms", "Ratio"),
    )
    models = {"classic": scratch / "old", "smoothed": scratch / "run"}
    for work in workloads(scratch, scale, SCORED):
        trees = ("--n-estimators", SCORED[work.name])
        old.train(work.train, models["classic"], *trees)
        train(work.train, models["smoothed"], *CLASSIC, *trees, "--smoothing", 16)
        turns = []
        for _ in range(repeats):
            turn = {name: _scoring_times(run, work, scratch) for name, run in models.items()}
            turn[RELEASE] = _scoring_times(models["classic"], work, scratch, old.python)
            turns.append(turn)
        for rows in turns[0][RELEASE]:
            for name in models:
                pairs = ((turn[name][rows], turn[RELEASE][rows]) for turn in turns)
                row(work.name, rows, name, *times(*pairs))


def _scoring_times(run, work, scratch, python=(sys.executable,)):
    """Milliseconds for each number of rows in memory, and for the command on all of them."""
    in_memory = json.loads(measure(*python, PREDICTION_TIMES, run, work.test).output)
    shutil.rmtree(scratch / "scored", ignore_errors=True)
    command = score(run, work.train, scratch / "scored", python=python)
    return in_memory | {"`score`, all": 1000 * command.seconds}


def haswell(scratch, scale, repeats):
    """Both sides compile for a processor that has AVX2 and no AVX-512."""
    compare = _side_by_side("Compiled for Haswell, 40 trees", scratch, repeats)
    with mock.patch.dict(os.environ, HASWELL):
        for trainer in (Release(scratch).train, train):
            _compile(trainer, scratch)
        for work in workloads(scratch, scale, ("dense", "regress", "multi", "flights")):
            compare(work.name, work.train, *PEERS_RULES, "--n-estimators", 40)
