"""Prediction intervals on new rows beside quantile-forest's, and what their table costs a run."""

import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pandas as pd

import daskforest
from daskforest.evaluation.fit import sums
from daskforest.evaluation.intervals import Residuals, Targets
from daskforest.stages import assess
from tests.benchmarks import tables
from tests.benchmarks.measure import heading, row

ENDS = [0.05, 0.95]
SPLITS = 3
CALIFORNIA = tables.PUBLIC / "california_housing.parquet"
# All that a run does for its intervals.
WORK = {
    sums: ["count_residuals"],
    Residuals: ["__add__"],
    Targets: ["from_rows"],
    assess: ["_residual_grid", "_intervals"],
}


def _growing_noise(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((rows, 6))).add_prefix("x")
    mean = 1 + 6 * frame["x0"] + 3 * frame["x1"]
    return frame.assign(y=mean * (1 + 0.2 * rng.normal(size=rows)))


def _ours(train, test):
    forest = daskforest.train(train, "y").forest
    return forest.predict_quantiles(test, ENDS), forest.predict(test)


def _theirs(train, test):
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(
        100, max_depth=20, max_features="sqrt", n_jobs=-1, random_state=0
    )
    inputs = pd.concat([train, test]).drop(columns="y")
    # As codes, so that both forests try as large a share of the inputs.
    texts = inputs.select_dtypes(exclude="number")
    inputs = inputs.assign(**{name: pd.factorize(texts[name])[0] for name in texts})
    inputs = inputs.fillna(inputs[: len(train)].median()).to_numpy(float)
    forest.fit(inputs[: len(train)], train["y"])
    found = forest.predict(inputs[len(train) :], [*ENDS, 0.5])
    return found[:, :2], found[:, 2]


def _judged(method, frame, seed):
    """The coverage, the width, the interval score, and the coverage of each fifth."""
    frame, cut = frame.sample(frac=1, random_state=seed), int(0.8 * len(frame))
    bounds, predictions = method(frame[:cut], frame[cut:])
    (lower, upper), truth = bounds.T, frame["y"].to_numpy()[cut:]
    miss = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    fifths = [(own == 0).mean() for own in np.array_split(miss[np.argsort(predictions)], 5)]
    return (miss == 0).mean(), (upper - lower).mean(), (upper - lower + 20 * miss).mean(), *fifths


def intervals(scratch, scale):
    heading("90% intervals", "Table", "Method", "Coverage", "Worst fifth", "Width", "Score")
    frames = {"Growing noise": _growing_noise(int(20_000 * scale))}
    if CALIFORNIA.exists():
        frame = pd.read_parquet(CALIFORNIA).rename(columns={"median_house_value": "y"})
        frames["California housing"] = frame.assign(y=frame["y"] / 1000)
    for name, frame in frames.items():
        for title, method in {"daskforest": _ours, "quantile-forest": _theirs}.items():
            found = np.mean([_judged(method, frame, seed) for seed in range(SPLITS)], axis=0)
            shares = f"{found[0]:.1%}", f"{found[3:].min():.1%}"
            row(name, title, *shares, f"{found[1]:.4g}", f"{found[2]:.4g}")


def intervals_cost(scratch, scale):
    """Timed inside the run, since the cost is less than two runs differ by."""
    heading("The table of intervals", "Rows", "Trees", "Run, CPU s", "Intervals, CPU s", "Share")
    for rows, trees in [(20_000, 100), (300_000, 10), (300_000, 100)]:
        frame = pd.read_parquet(tables.synthetic(scratch, "regress", int(rows * scale)))
        daskforest.train(frame[:40_000], "y", n_estimators=1)
        spent = []
        with ExitStack() as patches:
            for owner, names in WORK.items():
                for name in names:
                    timed = _timed(getattr(owner, name), spent)
                    patches.enter_context(mock.patch.object(owner, name, timed))
            start = time.process_time()
            daskforest.train(frame, "y", n_estimators=trees)
            whole = time.process_time() - start
        own = sum(spent)
        row(f"{len(frame):,}", trees, f"{whole:.2f}", f"{own:.3f}", f"{own / whole:.1%}")


def _timed(function, spent):
    def timed(*arguments):
        start = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - start)
        return result

    return timed
