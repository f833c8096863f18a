"""Tables, files and comparisons that several test modules share."""

import os
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.kernels.layout import LEAF, MISSING, MISSING_LEFT, NUMERIC_RULES
from tests.reference import Node, Reference

ROOT = Path(__file__).parents[1]
CLASSIC = tomllib.loads((ROOT / "configs" / "hpforest.toml").read_text())
# The trial of max_features is most of the time of a tiny run. The forest is still smoothed.
NO_TRIAL = {"max_features": "sqrt"}
# Shared clusters are idle for most of the session, and Dask's watch on itself would take a core.
IDLE_CHEAPLY = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
}


def shared_data(name):
    """A file of public test data that is not part of the project. Skips the test without it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public test data {name} is not in ../shared/data")
    return path


def make_table(rows=300, classes=2, seed=0):
    """Inputs of every kind, and a target "y" that is numeric if `classes` is 0.

    Numbers have few bits, so their sums are exact and means that tie do so in any arithmetic.
    """
    random = np.random.default_rng(seed)
    x, gappy = (np.round(random.normal(size=rows) * 8) / 8 for _ in range(2))
    colour, city = random.integers(5, size=rows), (45 * random.random(rows) ** 2).astype(int)
    flag, gaps = random.random(rows) < 0.3, random.random((3, rows)) < 0.15
    score = x + np.where(gaps[0], 1, gappy / 2) + colour % 2 + city % 3 - flag
    score += random.normal(size=rows)
    frame = pd.DataFrame(
        {
            "x": x,
            "gappy": np.where(gaps[0], np.nan, gappy),
            "count": random.integers(6, size=rows),
            "colour": pd.Series(np.array(["red", "Blue", "green", "é", ""])[colour]).mask(gaps[1]),
            "city": pd.Series([f"city {number}" for number in city]).mask(gaps[2]),
            "flag": flag,
            "constant": 1.0,
        }
    )
    if not classes:
        return frame.assign(y=np.round(score * 16) / 16)
    ranks = score.argsort().argsort()
    return frame.assign(y=[f"c{label}" for label in ranks * classes // rows])


def make_sparse_table(rows, classes):
    """70 inputs, most of them rare flags, which turn constant as a tree grows."""
    random = np.random.default_rng(0)
    shares = random.choice([0, 0.002, 0.02, 0.3], 70)
    frame = pd.DataFrame(random.random((rows, 70)) < shares, dtype=float).add_prefix("x")
    frame["x3"], frame["x66"] = random.integers(60, size=(2, rows))
    score = frame["x3"] + frame["x66"] + 20 * frame.iloc[:, 4:12].sum(axis=1)
    ranks = (score + 10 * random.normal(size=rows)).rank(method="first").astype(int) - 1
    return frame.assign(y=ranks * classes // rows)


def make_employers(rows, effect=1.0, classes=0, levels=600, seed=0):
    """A target "y" of `x`, of noise, and of an employer whose own effect has that spread.

    Every seed has the same employers. With two classes, about a tenth of the rows are "yes".
    """
    effects = effect * np.random.default_rng(99).normal(size=levels)
    random = np.random.default_rng(seed)
    shares = 1 / np.sqrt(np.arange(1, levels + 1))
    employer = random.choice(levels, rows, p=shares / shares.sum())
    x, z, noise = random.normal(size=(3, rows))
    score = x + effects[employer] + noise
    names = pd.Series([f"e{number}" for number in employer]).mask(random.random(rows) < 0.05)
    y = np.where(score > 1.3 * np.sqrt(2 + effect**2), "yes", "no") if classes else score
    return pd.DataFrame({"x": x, "employer": names, "z": z, "y": y})


def write_parts(frame, folder, cuts=()):
    """Write a frame as Parquet files that are cut at the given rows."""
    folder.mkdir(parents=True)
    bounds = [0, *cuts, len(frame)]
    for index in range(len(bounds) - 1):
        part = frame.iloc[bounds[index] : bounds[index + 1]]
        # From 8 on, so that natural order differs from the order of the names as text.
        part.to_parquet(folder / f"part.{index + 8}.parquet", index=False)
    return folder


@contextmanager
def local_cluster(workers):
    """Yield the address of a cluster of worker processes."""
    from distributed import LocalCluster

    with dask.config.set(IDLE_CHEAPLY):
        cluster = LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit="2GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
    with cluster:
        yield cluster.scheduler_address


def run_python(*arguments, cwd=ROOT, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        encoding="utf-8",
        check=False,
    )


def reference_trees(forest):
    return [reference_node(tree, 0) for tree in forest.trees.decoded()]


def reference_node(tree, node):
    if tree.feature[node] == LEAF:
        return Node()
    rule = int(tree.rule[node])
    if rule >= NUMERIC_RULES:
        goes_right = np.unpackbits(tree.subsets[rule - NUMERIC_RULES], bitorder="little") == 1
    else:
        goes_right = np.append(np.arange(MISSING) > rule % MISSING_LEFT, rule < MISSING_LEFT)
    children = tuple(reference_node(tree, tree.left[node] + side) for side in range(2))
    return Node(int(tree.feature[node]), goes_right, children)


def train_both(frame, local_rows=None, **options):
    """A run on a table like `make_table`'s, and the reference for it."""
    options["task"] = "regression" if frame["y"].dtype.kind == "f" else "classification"
    run = daskforest.train(frame, "y", local_rows=local_rows, **CLASSIC | options)
    return run, Reference(frame, "y", **options)


def assert_best_splits(run, reference):
    """Each node is a leaf where the reference's is, or has one of its splits of the best gain."""
    for tree, root in enumerate(reference_trees(run.forest)):
        weights = reference.rows.growth_weight * reference.bag(tree)
        for node, key, depth, rows in reference.walk(root, reference.rows, np.flatnonzero(weights)):
            place = f"tree {tree}, depth {depth}, rows {rows}"
            splits = reference.splits(tree, key, depth, rows, weights)
            assert bool(node.children) == bool(splits), place
            if splits:
                gains = [
                    split.gain
                    for split in splits
                    if split.feature == node.feature and (split.goes_right == node.goes_right).all()
                ]
                best = max(split.gain for split in splits)
                assert gains, f"no such cut is allowed at {place}"
                assert gains[0] == pytest.approx(best, rel=0, abs=1e-9), place


def assert_same_table(found, expected, tolerance=1e-9):
    pd.testing.assert_frame_equal(
        found,
        expected,
        check_like=True,
        check_dtype=False,
        check_index_type=False,
        check_names=False,
        rtol=0,
        atol=tolerance,
    )


def assert_same_statistics(run, reference):
    roots = reference_trees(run.forest)
    assert_same_table(run.importance.set_index("Variable"), reference.importance(roots))
    assert_same_table(run.fit_statistics, reference.fit_statistics(roots))
    names = {"Pred": "average_square_error", "Misc": "misclassification", "LogLoss": "log_loss"}
    baseline = {names[name]: value for name, value in reference.baseline().items()}
    reported = {name: run.summary["baseline"][name] for name in baseline}
    assert reported == pytest.approx(baseline, rel=0, abs=1e-9)
