"""Rare events: balanced bags beside class weights."""

import statistics

import numpy as np
import pyarrow as pa

from tests.benchmarks import tables
from tests.benchmarks.measure import heading, our_quality, row, train
from tests.benchmarks.speed import times

CASES = {
    "`balanced_bags`": ["--balanced-bags"],
    "`class_weight = balanced`": ["--class-weight", "balanced"],
}


def _one_in_a_hundred(folder, rows, seed):
    """`dense`, whose events are only the highest 1% of its noisy signal."""

    def parts():
        random = np.random.default_rng(seed)
        for part in tables.parts("dense", rows, seed):
            part = part.drop_columns("y")
            score = tables.signal(np.array(part).T) + 0.8 * random.logistic(size=len(part))
            yield part.append_column("y", pa.array(score > np.quantile(score, 0.99)).cast("int8"))

    return tables.write_parts(folder, parts())


def rare(scratch, scale, repeats):
    heading(
        "At 1% events",
        *("Run", "Seconds", "Against the first", "Growth, s", "Against the first"),
        *("Evaluation, s", "AUC out of bag", "AUC on new rows"),
    )
    data = _one_in_a_hundred(scratch / "rare", int(1e6 * scale), 0)
    new = _one_in_a_hundred(scratch / "rare-test", int(5e5 * scale), 1)
    work, run = tables.Workload("rare", data, new, "auc"), scratch / "run"
    train(new, run, "--balanced-bags", "--n-estimators", 2)  # It has a kernel of its own.
    turns, quality = {name: [] for name in CASES}, {}
    for turn in range(repeats):
        for name in list(CASES)[:: (-1) ** turn]:  # So that a drift favours none.
            result, summary = train(data, run, *CASES[name])
            turns[name].append({"all": result.seconds, **summary["seconds"]})
            if name not in quality:
                quality[name] = f"{summary['oob']['auc']:.4f}", f"{our_quality(run, work):.4f}"
    first = next(iter(turns.values()))
    for name, own in turns.items():
        whole, growth = (
            times(*((a[stage], b[stage]) for a, b in zip(first, own, strict=True)))[1:]
            for stage in ("all", "grow")
        )
        evaluation = statistics.median(seconds["evaluate"] for seconds in own)
        row(name, *whole, *growth, f"{evaluation:.1f}", *quality[name])
