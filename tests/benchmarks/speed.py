"""Speed beside the peers, and against workers, files and start-up."""

import json
import os
import shutil
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from unittest import mock

import pandas as pd
import pyarrow.parquet as pq

import daskforest
from tests.benchmarks import tables
from tests.benchmarks.measure import (
    MATCHING,
    command,
    heading,
    measure,
    our_quality,
    quality,
    row,
    score,
    train,
)
from tests.processors import NEVER_COMPILED

FEW_TREES = 10
# Each with the package that it needs.
OTHER_PEERS = {
    "aoclda": "aoclda",
    "lightgbm": "lightgbm",
    "sklearn": "sklearn",
    "ydf": "ydf",
    "xgboost": "xgboost",
    "h2o": "h2o",
    "spark": "pyspark",
}
JAVA_PEERS = ("h2o", "spark")
FLOORS = {
    "spambase": ("spam", "auc", 0.983),
    "adult": ("income", "auc", 0.916),
    "hmeq": ("BAD", "auc", 0.956),
    "bank_marketing": ("y", "auc", 0.922),
    "flights": ("delayed", "auc", 0.748),
    "covertype": ("Cover_Type", "accuracy", 0.925),
    "california_housing": ("median_house_value", "rmse", 48_600),
}


def peer(name, trees, work, *to_score):
    arguments = (name, trees, work.metric, work.train, work.test, *to_score)
    result = measure(sys.executable, "-m", "tests.benchmarks.peers", *arguments)
    return result, json.loads(result.output.split("RESULT ")[1].splitlines()[0])


def workloads(scratch, scale, names):
    for name in names:
        if work := tables.workload(scratch, name, scale):
            yield work
        else:
            row(name, "skipped: the public table is not on this machine")


def onedal(scratch, scale, repeats):
    """100 trees of depth 20 beside the fastest peer."""
    heading(
        "Beside oneDAL",
        *("Work", "Ours, s", "oneDAL, s", "Ratio", "Metric", "Ours", "oneDAL"),
        *("Ours, MB", "oneDAL, MB"),
    )
    run = scratch / "run"
    names = ("dense", "covertype", "regress", "multi", "flights", "wide")
    for work in workloads(scratch, scale, names):
        counts = [int(rows * scale) for rows in (1e6, 1e7) if work.name == "dense"]
        scored = [tables.synthetic(scratch, "dense", count) for count in counts]
        training, scoring = [], [[] for _ in counts]
        for _ in range(repeats):
            ours, _ = train(work.train, run, *MATCHING)
            theirs, found = peer("onedal", 100, work, *scored)
            training.append((ours.seconds, found["seconds"]))
            for index, data in enumerate(scored):
                result = score(run, data, scratch / "scored")
                scoring[index].append((result, found["scoring_seconds"][index]))
        row(
            work.name,
            *times(*training),
            *(work.metric, f"{our_quality(run, work):.4f}", f"{found['quality']:.4f}"),
            *(f"{result.total_mb:,.0f}" for result in (ours, theirs)),
        )
        for count, turns in zip(counts, scoring, strict=True):
            seconds = times(*((result.seconds, other) for result, other in turns))
            row(
                f"scoring {count:,} rows", *seconds, "", "", "", f"{turns[-1][0].total_mb:,.0f}", ""
            )


def times(*pairs):
    """The medians of both sides of some turns, and of their ratios, with the range of those."""
    ratios = [second / first for first, second in pairs]
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(pairs) > 1 else ""
    medians = (_figure(statistics.median(side)) for side in zip(*pairs, strict=True))
    return *medians, f"{statistics.median(ratios):.2f}×{spread}"


def _figure(value):
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def others(scratch, scale):
    """The slower peers, each beside the same number of our trees."""
    heading(
        "Beside the other peers", "Work", "Forest", "Trees", "Seconds", "Ratio", "Quality", "MB"
    )
    run = scratch / "run"
    for work in workloads(scratch, scale, ("dense", "covertype")):
        ours, _ = train(work.train, run, *MATCHING, "--n-estimators", FEW_TREES)
        figures = (f"{our_quality(run, work):.4f}", f"{ours.total_mb:,.0f}")
        row(work.name, "daskforest", FEW_TREES, f"{ours.seconds:.1f}", "", *figures)
        for name, package in OTHER_PEERS.items():
            if find_spec(package) is None:
                row(work.name, name, "skipped: not installed")
                continue
            if name in JAVA_PEERS and not shutil.which("java"):
                row(work.name, name, "skipped: no Java")
                continue
            theirs, found = peer(name, FEW_TREES, work)
            figures = (f"{found['quality']:.4f}", f"{theirs.total_mb:,.0f}")
            row(work.name, name, FEW_TREES, *times((ours.seconds, found["seconds"]))[1:], *figures)


def shapes(scratch, scale, repeats):
    """The same forest on one worker or two, from few files or many, and with extra importances."""
    heading("The same work in other shapes", "Shape", "Seconds", "Against the first", "Fingerprint")
    dense = tables.workload(scratch, "dense", scale).train
    whole = pq.read_table(dense)
    size = max(1, len(whole) // 2000)
    small = tables.write_parts(
        scratch / "small-files", (whole.slice(at, size) for at in range(0, len(whole), size))
    )
    extra = ["--extra-importance", "permutation", "--extra-importance", "rba"]
    # The last shows what the second core is worth on this machine: at best it takes as long as one.
    cases = {
        "2 workers, 4 files": (dense, 2, [], 1),
        "1 worker": (dense, 1, [], 1),
        "2,000 files": (small, 2, [], 1),
        "permutation and RBA": (dense, 2, extra, 1),
        "two runs of 1 worker at once": (dense, 1, [], 2),
    }

    def timed(data, workers, options, runs):
        flags = (*MATCHING, "--workers", workers, "--threads", 1, *options)
        with ThreadPoolExecutor(runs) as threads:
            done = list(
                threads.map(lambda i: train(data, scratch / f"run-{i}", *flags), range(runs))
            )
        return statistics.mean(result.seconds for result, _ in done), done[0][1]["fingerprint"][:8]

    turns = [{name: timed(*case) for name, case in cases.items()} for _ in range(repeats)]
    for name in cases:
        pairs = [(turn["2 workers, 4 files"][0], turn[name][0]) for turn in turns]
        row(name, *times(*pairs)[1:], *{turn[name][1] for turn in turns})


def startup(scratch, scale):
    heading("Small data", "Command", "Seconds")
    data, run = tables.synthetic(scratch, "dense", 5000), scratch / "run"
    row("--help", f"{command('--help').seconds:.2f}")
    row("5,000 rows", f"{train(data, run)[0].seconds:.1f}")
    with mock.patch.dict(os.environ, NEVER_COMPILED, NUMBA_CACHE_DIR=str(scratch / "empty-cache")):
        row("5,000 rows, first run", f"{train(data, run)[0].seconds:.1f}")
    frame = pd.read_parquet(data)[:1000]
    for _ in range(2):
        start = time.perf_counter()
        daskforest.train(frame, "y")
    row("1,000 rows in memory, from Python", f"{time.perf_counter() - start:.2f}")


def accuracy(scratch, scale):
    """The defaults on public tables. Every fifth row is a test row."""
    warnings.simplefilter("ignore", UserWarning)
    heading("Accuracy with the defaults", "Table", "Metric", "Ours", "Floor", "Met")
    for name, (target, metric, floor) in FLOORS.items():
        if not (path := tables.PUBLIC / f"{name}.parquet").exists():
            row(name, "skipped: the public table is not on this machine")
            continue
        frame = pd.read_parquet(path)
        test = frame[::5]
        forest = daskforest.train(frame.drop(test.index), target).forest
        if metric == "rmse":
            value = quality(metric, test[target].to_numpy(), forest.predict(test))
        else:
            truth = forest.classes.searchsorted(test[target].to_numpy())
            value = quality(metric, truth, forest.predict_proba(test))
        met = value <= floor if metric == "rmse" else value >= floor
        row(name, metric, f"{value:.5g}", floor, "yes" if met else "NO")
