"""What `tune` gains and costs, beside the peers and beside scikit-learn's search."""

import io
import shutil
import subprocess
import warnings

import numpy as np
import pandas as pd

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
# None had a part in the design of the search. Each has its target and metric, and then any columns
# that name a row or are known only afterwards.
_OTHER_TABLES = [
    ("modeldata", "attrition", "Attrition", "auc"),
    ("modeldata", "cells", "class", "auc", "case"),
    ("modeldata", "credit_data", "Status", "auc"),
    ("modeldata", "lending_club", "Class", "auc"),
    ("modeldata", "mlc_churn", "churn", "auc"),
    ("modeldata", "stackoverflow", "Remote", "auc"),
    ("modeldata", "wa_churn", "churn", "auc"),
    ("modeldata", "hpc_data", "class", "accuracy"),
    ("mlbench", "Soybean", "Class", "accuracy"),
    ("mlbench", "Vehicle", "Class", "accuracy"),
    ("mlbench", "Vowel", "Class", "accuracy", "V1"),
    ("modeldata", "ames", "Sale_Price", "rmse"),
    ("modeldata", "check_times", "check_time", "rmse", "package", "status"),
    ("modeldata", "Chicago", "ridership", "rmse", "date"),
    ("modeldata", "concrete", "compressive_strength", "rmse"),
]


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
    """From Debian's r-cran-modeldata and r-cran-mlbench."""
    for package, name, target, metric, *dropped in _OTHER_TABLES:
        script = f"data({name}, package='{package}'); write.csv({name}, row.names=FALSE)"
        text = subprocess.run(["Rscript", "-e", script], capture_output=True, check=True).stdout
        frame = pd.read_csv(io.BytesIO(text)).drop(columns=dropped)
        yield name, metric, frame.rename(columns={target: "y"})


def _lead(metric, fifths):
    """Of `tune` over the better peer, with a paired standard error from resampled test rows."""

    def means(choose):
        found = []
        for truth, predictions in fifths:
            rows = choose(len(truth))
            found.append([quality(metric, truth[rows], own[rows]) for own in predictions])
        return np.mean(found, axis=0)

    random, sign = np.random.default_rng(0), -1 if metric == "rmse" else 1
    figures = means(np.arange)
    better = 2 + np.argmax(sign * figures[2:])
    again = np.array([means(lambda rows: random.integers(rows, size=rows)) for _ in range(100)])
    lead, error = sign * (figures[1] - figures[better]), np.std(again[:, 1] - again[:, better])
    return *(f"{value:.5g}" for value in figures), f"{lead / error:+.1f}"


def tuning_elsewhere(scratch, scale):
    """Each figure is the mean over all five fifths."""
    warnings.simplefilter("ignore", UserWarning)
    heading(
        "Tuning on other tables",
        *("Table", "Metric", "Defaults", "`tune`", "scikit-learn", "YDF", "Lead, standard errors"),
    )
    if not shutil.which("Rscript"):
        row("skipped: apt install r-cran-modeldata r-cran-mlbench")
        return
    for name, metric, frame in _other_tables():
        fifths = []
        for fifth in range(5):
            work, regression = _split(scratch, "other", frame, metric, fifth), metric == "rmse"
            rows, test = pd.read_parquet(work.train), pd.read_parquet(work.test)
            forests = (daskforest.train(rows, "y", tune=tune).forest for tune in (False, True))
            ours = [(f.predict if regression else f.predict_proba)(test) for f in forests]
            fits = (peers.sklearn(100, regression), peers.ydf(100, regression))
            predictions = [*ours, *(fit(work.train)(work.test) for fit in fits)]
            fifths.append((test["y"].to_numpy(), predictions))
        row(name, metric, *_lead(metric, fifths))
