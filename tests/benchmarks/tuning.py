"""What `tune` gains and costs, beside the peers and beside scikit-learn's search."""

import warnings

import numpy as np
import pandas as pd
from sklearn import datasets

import daskforest
from tests.benchmarks import peers, tables
from tests.benchmarks.measure import heading, our_quality, quality, row, train
from tests.benchmarks.speed import FLOORS, peer, times

# The better of scikit-learn and YDF, with 100 trees of depth 20 and leaves of 1.
BETTER_PEER = {
    "spambase": 0.987,
    "hmeq": 0.965,
    "california_housing": 47_210,
    "bank_marketing": 0.929,
    "adult": 0.921,
    "flights": 0.748,
    "covertype": 0.954,
}
_MOST_HALVING_ROWS = 50_000  # It would take many minutes on the larger tables.
_FEW_ROWS = 2500


def _split(scratch, name, frame, metric, fifth=0):
    """The target is "y", with classes numbered from 0."""
    if metric != "rmse":
        frame = frame.assign(y=pd.factorize(frame["y"], sort=True)[0])
    test, paths = frame[fifth::5], [scratch / f"{name}-{side}.parquet" for side in "ab"]
    frame.drop(test.index).to_parquet(paths[0], index=False)
    test.to_parquet(paths[1], index=False)
    return tables.Workload(name, *paths, metric)


def _plain_and_tuned(work, run):
    """The cells of a row: both qualities, both times and their ratio, and the chosen options."""
    plain, before = train(work.train, run)[0], our_quality(run, work)
    tuned, summary = train(work.train, run, "--tune")
    chosen = ", ".join(map(str, summary["tuned"].values()))
    qualities = (f"{value:.5g}" for value in (before, our_quality(run, work)))
    return *qualities, *times((plain.seconds, tuned.seconds)), chosen


def tuning(scratch, scale, names=(*BETTER_PEER, "dense")):
    heading(
        "Tuning",
        *("Table", "Metric", "Better peer", "Defaults", "`tune`", "Plain, s", "`tune`, s", "Ratio"),
        *("Chosen", "Halving", "Halving, s"),
    )
    for name in names:
        if name == "dense":
            work, small = tables.workload(scratch, name, scale), False
        elif (path := tables.PUBLIC / f"{name}.parquet").exists():
            target, metric, _ = FLOORS[name]
            frame = pd.read_parquet(path).rename(columns={target: "y"})
            work, small = _split(scratch, name, frame, metric), len(frame) <= _MOST_HALVING_ROWS
        else:
            row(name, "skipped: the public table is not on this machine")
            continue
        ours, theirs = _plain_and_tuned(work, scratch / "run"), ("", "")
        if small:
            _, found = peer("halving", 100, work)
            theirs = f"{found['quality']:.5g}", f"{found['seconds']:.1f}"
        row(name, work.metric, BETTER_PEER.get(name, ""), *ours, *theirs)


def _other_tables():
    """None of these had a part in the design of the search."""

    def framed(inputs, target):
        return pd.DataFrame(inputs).add_prefix("x").assign(y=target)

    if (path := tables.PUBLIC / "titanic.parquet").exists():
        # The boat and the body are known only afterwards, and the others name a passenger.
        frame = pd.read_parquet(path).drop(columns=["boat", "body", "name", "ticket"])
        yield "titanic", "auc", frame.rename(columns={"survived": "y"})
    yield "breast cancer", "auc", framed(*datasets.load_breast_cancer(return_X_y=True))
    yield "digits", "accuracy", framed(*datasets.load_digits(return_X_y=True))
    yield "diabetes", "rmse", framed(*datasets.load_diabetes(return_X_y=True))
    yield (
        "Friedman 1",
        "rmse",
        framed(*datasets.make_friedman1(10_000, 20, noise=1, random_state=0)),
    )
    yield "Hastie", "auc", framed(*datasets.make_hastie_10_2(10_000, random_state=0))
    wide = datasets.make_classification(4000, 200, n_informative=8, flip_y=0.1, random_state=0)
    yield "200 inputs, 10 useful", "auc", framed(*wide)
    rare = datasets.make_classification(20_000, n_informative=6, weights=[0.97], random_state=0)
    yield "3% events", "auc", framed(*rare)


def tuning_elsewhere(scratch, scale):
    """A small table gives the mean over all five fifths."""
    warnings.simplefilter("ignore", UserWarning)
    heading(
        "Tuning on other tables", "Table", "Metric", "Defaults", "`tune`", "scikit-learn", "YDF"
    )
    for name, metric, frame in _other_tables():
        found = []
        for fifth in range(5 if len(frame) <= _FEW_ROWS else 1):
            work, regression = _split(scratch, "other", frame, metric, fifth), metric == "rmse"
            rows, test = pd.read_parquet(work.train), pd.read_parquet(work.test)
            forests = (daskforest.train(rows, "y", tune=tune).forest for tune in (False, True))
            ours = [(f.predict if regression else f.predict_proba)(test) for f in forests]
            fits = (peers.sklearn(100, regression), peers.ydf(100, regression))
            predictions = [*ours, *(fit(work.train)(work.test) for fit in fits)]
            found.append([quality(metric, test["y"].to_numpy(), own) for own in predictions])
        row(name, metric, *(f"{value:.4g}" for value in np.mean(found, axis=0)))
