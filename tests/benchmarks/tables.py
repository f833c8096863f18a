"""The benchmarks' tables: synthetic ones, written a part at a time, and public ones."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

ROOT = Path(__file__).parents[2]
PUBLIC = ROOT.parent / "shared" / "data" / "tables"
COLUMNS = {"dense": 28, "regress": 28, "multi": 54, "classes": 28, "wide": 2000, "wider": 20_000}


@dataclass(frozen=True)
class Workload:
    name: str
    train: Path
    test: Path
    metric: str  # auc, accuracy or rmse


def signal(x):
    """A fixed non-linear function of the first 16 columns; the others are noise."""
    return (
        0.9 * x[0] * x[1]
        + np.sin(2 * x[2])
        + 0.7 * (np.abs(x[3]) - 0.8)
        + 0.8 * (x[4] > 0.5) * x[5]
        + 0.4 * (x[6] ** 2 - 1)
        - 0.5 * x[7]
        + 0.6 * np.tanh(x[8] + x[9] * x[10])
        + 0.15 * x[11:16].sum(axis=0)
    )


def make_part(kind, rows, rng):
    x = rng.standard_normal((COLUMNS[kind], rows), dtype=np.float32)
    if kind == "regress":
        y = (signal(x) + rng.standard_normal(rows)).astype(np.float32)
    elif kind == "classes":
        y = np.argmax(2 * x[:26] + rng.gumbel(size=(26, rows)), axis=0).astype(np.int8)
    elif kind == "multi":
        x[20:] = x[20:] > 1.0
        scores = [
            2 * signal(np.roll(x[:20], 2 * k, axis=0)) + 2 * x[20 + k] - 0.4 * k for k in range(7)
        ]
        y = np.argmax(scores + rng.gumbel(size=(7, rows)), axis=0).astype(np.int8)
    else:
        y = (signal(x) + 0.8 * rng.logistic(size=rows) > 0).astype(np.int8)
    return pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})


def parts(kind, rows, seed=0):
    size = 25_000 if kind == "wide" else 250_000
    for part, start in enumerate(range(0, rows, size)):
        yield make_part(kind, min(size, rows - start), np.random.default_rng([seed, part]))


def write_parts(folder, tables, **settings):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for part, table in enumerate(tables):
        pq.write_table(table, folder / f"part-{part:05d}.parquet", use_dictionary=False, **settings)
    return folder


def synthetic(scratch, kind, rows, seed=0):
    folder = scratch / f"{kind}-{rows}-{seed}"
    return folder if folder.exists() else write_parts(folder, parts(kind, rows, seed))


def workload(scratch, name, scale=1.0):
    """None if the table is a public one that is not on this machine."""
    if name in COLUMNS:
        rows = {"multi": 500_000, "wide": 50_000}.get(name, 1_000_000)
        train = synthetic(scratch, name, int(rows * scale))
        test = synthetic(scratch, name, int(rows * scale / 5), seed=1)
        metric = {"regress": "rmse", "multi": "accuracy"}.get(name, "auc")
        return Workload(name, train, test, metric)
    if name == "flights":
        frame = pd.read_parquet(ROOT / "data" / "flights").drop(columns="date")
        frame = frame.astype({"month": int, "delayed": "int8"}).rename(columns={"delayed": "y"})
        rows, metric = 262_000, "auc"
    elif (PUBLIC / "covertype.parquet").exists():
        frame = pd.read_parquet(PUBLIC / "covertype.parquet").rename(columns={"Cover_Type": "y"})
        frame["y"] -= 1
        rows, metric = 480_000, "accuracy"
    else:
        return None
    frame = frame.sample(frac=scale, random_state=0)
    rows = int(rows * scale)
    train = scratch / f"{name}-{rows}-train"
    test = scratch / f"{name}-{rows}-test"
    for folder, some in ((train, frame[:rows]), (test, frame[rows:])):
        if not folder.exists():
            write_parts(folder, [pa.Table.from_pandas(some, preserve_index=False)])
    return Workload(name, train, test, metric)
