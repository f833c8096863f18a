"""Populations that are hard on a test of drift, and fresh samples of them without any."""

import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa

import daskforest
from daskforest.evaluation.drift.bin_groups import BinGroups
from daskforest.evaluation.drift.measures import measure_drift

LEVELS = np.array([f"level {number}" for number in np.random.default_rng(0).permutation(20_000)])


def _levels(random, rows, count, power):
    chances = np.arange(1.0, count + 1) ** -power
    return LEVELS[random.choice(count, rows, p=chances / chances.sum())]


INPUTS = {
    "normal": lambda random, rows: random.normal(size=rows),
    "skewed": lambda random, rows: random.lognormal(0, 3, rows),
    "seldom missing": lambda r, rows: np.where(r.random(rows) < 0.002, np.nan, r.random(rows)),
    "mostly missing": lambda r, rows: np.where(r.random(rows) < 0.97, np.nan, r.random(rows)),
    "mostly zero": lambda random, rows: (random.random(rows) < 0.003) * random.random(rows),
    "counts": lambda random, rows: random.poisson(0.3, rows),
    "rare flag": lambda random, rows: random.random(rows) < 0.005,
    "few rare levels": lambda random, rows: _levels(random, rows, 10, 4),
    "many rare levels": lambda random, rows: _levels(random, rows, 250, 1.2),
    "even levels": lambda random, rows: _levels(random, rows, 200, 0),
    "pooled levels": lambda random, rows: _levels(random, rows, 1500, 0),
    "nearly ids": lambda random, rows: _levels(random, rows, 20_000, 0.7),
}


def sample(random, rows, copies=1):
    return pd.DataFrame(
        {f"{name} {n}": draw(random, rows) for n in range(copies) for name, draw in INPUTS.items()}
    )


def trained(frame, **options):
    """With weights that follow an input, which the rows to score will not have."""
    first = frame.iloc[:, 0]
    with warnings.catch_warnings():
        # One split is all that is grown, on a target that an input gives away or that is rare.
        warnings.filterwarnings("ignore", ".*(almost perfectly|no better than|constant or empty)")
        warnings.filterwarnings("ignore", ".*looks? like (an id|ids)")  # Some inputs are meant to.
        frame = frame.assign(y=first > 0, w=np.where(first > 1, 50.0, 1.0))
        return daskforest.train(
            frame, "y", weight="w", n_estimators=1, max_depth=1, **options
        ).forest


def drifts(forest, frame, rows):
    """Of each run of so many rows."""
    groups, schema = BinGroups.from_model(forest), forest.schema.unordered
    table, bins = pa.Table.from_pandas(frame), schema.empty_bins(len(frame))
    schema.bin(table, bins, Counter())
    # Only an unseen level has the missing bin without being missing.
    unseen = (bins[:, : frame.shape[1]] == 255) & frame.notna().to_numpy()
    for start in range(0, len(frame), rows):
        counts = groups.count(bins[start : start + rows], [np.zeros(rows)] * 2)
        counts += groups.count_dates(table.slice(start, rows))
        strangers = dict(zip(frame, unseen[start : start + rows].sum(axis=0), strict=True))
        yield measure_drift(forest, groups, counts, strangers)
