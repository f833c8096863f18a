"""The benchmarks' own parts, run small, so that they cannot rot between runs of `make bench`."""

import sys

import pandas as pd

import daskforest
from tests.benchmarks import measure, tables, traffic


def test_a_workload_has_its_rows_and_can_be_learnt(tmp_path):
    work = tables.workload(tmp_path, "dense", scale=0.01)
    daskforest.train(work.train, "y", n_estimators=10, out=tmp_path / "run")
    assert len(pd.read_parquet(work.train)) == 10_000
    assert measure.our_quality(tmp_path / "run", work) > 0.65


def test_a_commands_memory_includes_its_children():
    child = "import time; held = b'x' * 100_000_000; time.sleep(1.5)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    measured = measure.measure(sys.executable, "-c", parent)
    assert measured.total_mb > measured.worker_mb > 100 > measured.driver_mb > 0


def test_a_large_cluster_is_projected_from_one_workers_rows():
    nodes, *_, counts_mb, _, _ = traffic.projection(1000, 20_000)
    # A node has at most 5 × 256 cells, and here each of a cell's 3 sums fits in a byte.
    assert 0 < float(counts_mb) <= int(nodes) * 0.005
