"""What telling drift adds to `score`: one model, with its training counts and without."""

import time
from dataclasses import replace
from functools import partial

import daskforest
from daskforest.config import ScoreOptions
from daskforest.jobs.score import ScoreJob
from daskforest.model.storage import write_model
from daskforest.monitor import Monitor, run_stages
from tests.benchmarks import tables
from tests.benchmarks.measure import heading, row, score, train
from tests.benchmarks.speed import times

TURNS = 7
# The kind of table, its rows for training and for scoring, and the trees.
CASES = [
    ("dense", 100_000, 1_000_000, 100),
    ("regress", 100_000, 1_000_000, 10),
    ("wide", 5000, 50_000, 100),
]


def _on_threads(model, data, out):
    """Without the command's start, which would hide the cost."""
    options = ScoreOptions(run=model, data=data, out=out, overwrite=True)
    start = time.perf_counter()
    with ScoreJob(options, Monitor(), on_threads=True) as scoring:
        run_stages(scoring.stages)
    return time.perf_counter() - start


def _on_a_cluster(model, data, out):
    return score(model, data, out, "--workers", 2).seconds


def _turns(seconds, models, count):
    """The first turn is not counted, and the sides take it in turns to go first."""
    pairs = []
    for turn in range(count + 1):
        order = -1 if turn % 2 else 1
        pairs.append([1000 * seconds(model) for model in models[::order]][::order])
    return times(*pairs[1:])


def drift(scratch, scale):
    heading("Drift", "Work", "Timed", "Without, ms", "With, ms", "Ratio")
    models = scratch / "bare.forest", scratch / "run"
    for kind, past, rows, trees in CASES:
        train(
            tables.synthetic(scratch, kind, int(past * scale)), models[1], "--n-estimators", trees
        )
        with models[0].open("wb") as file:
            write_model(replace(daskforest.load(models[1]), training_counts=None), file)
        data = tables.synthetic(scratch, kind, int(rows * scale), seed=1)
        places = {"data": data, "out": scratch / "scored"}
        work = f"`{kind}`: {int(rows * scale):,} × {tables.COLUMNS[kind]:,}, {trees} trees"
        row(work, "on threads", *_turns(partial(_on_threads, **places), models, TURNS))
    row(work, "command, 2 workers", *_turns(partial(_on_a_cluster, **places), models, 3))
