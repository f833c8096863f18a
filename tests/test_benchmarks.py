"""The benchmarks' own parts, run small, so that they cannot rot between runs of `make bench`."""

import pandas as pd

from tests.benchmarks import measure, speed, tables, traffic


def test_we_and_a_peer_are_measured_on_the_same_work(tmp_path):
    work = tables.workload(tmp_path, "dense", scale=0.01)
    ours, summary = measure.train(work.train, tmp_path / "run", *measure.MATCHING)
    _, found = speed.peer("sklearn", 30, work)
    assert summary["rows_used"] == len(pd.read_parquet(work.train)) == 10_000
    assert ours.total_mb > ours.driver_mb > 0
    assert found["quality"] > 0.65
    assert measure.our_quality(tmp_path / "run", work) > found["quality"] - 0.01


def test_a_large_cluster_is_projected_from_one_workers_rows():
    nodes, *_, counts_mb, _, _ = traffic.projection(1000, 20_000)
    # A node has at most 5 × 256 cells, and here each of a cell's 3 sums fits in a byte.
    assert 0 < float(counts_mb) <= int(nodes) * 0.005
