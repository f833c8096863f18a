"""When a job on files does without a cluster."""

import os

import pytest

import daskforest
from daskforest.config import EvaluateOptions, ScoreOptions, TrainOptions
from daskforest.jobs import pool_choice
from tests.helpers import make_table, run_python

SIZES = {"a.parquet": 10**8, "b.PQ": 10**8, "c.csv": 10**8, "small.csv": 10**6}


@pytest.fixture
def suits(tmp_path, monkeypatch):
    for name, size in SIZES.items():
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, size)
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    monkeypatch.setattr(pool_choice, "available_memory", lambda: 16 * 10**9)

    def suits(data="*.parquet", kind=ScoreOptions, **options):
        place = data if "://" in data else str(tmp_path / data)
        return pool_choice.suits_threads(kind(data=place, **options))

    return suits


@pytest.mark.parametrize("kind", [TrainOptions, EvaluateOptions, ScoreOptions])
def test_local_parquet_and_small_files_suit_threads(suits, kind):
    assert suits("[ab].*", kind)
    assert suits("small.csv", kind)
    assert not suits("[ac].*", kind)
    assert not suits("memory://rows.parquet", kind)


@pytest.mark.parametrize(
    "option",
    [
        {"scheduler": "tcp://127.0.0.1:1"},
        {"cluster_class": "distributed.LocalCluster"},
        {"workers": 1},
        {"threads": 1},
        {"memory_limit": "1GB"},
    ],
)
def test_an_option_of_the_cluster_asks_for_one(suits, option):
    assert not suits("small.csv", **option)


def test_many_cores_need_processes_for_all_but_small_files(suits, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    assert suits()
    assert not suits(kind=TrainOptions)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert not suits()
    assert suits("small.csv")


def test_a_table_that_may_not_fit_in_memory_is_left_to_workers(suits, monkeypatch):
    monkeypatch.setattr(pool_choice, "available_memory", lambda: 10**9)
    assert not suits(kind=TrainOptions)
    assert not suits(kind=EvaluateOptions)
    assert suits(kind=ScoreOptions)


def test_commands_on_a_small_file_never_import_a_cluster(tmp_path):
    frame = make_table().drop(columns="constant")
    frame.to_parquet(tmp_path / "rows.parquet")
    expected = daskforest.train(frame, "y", n_estimators=3, max_features="sqrt").forest
    script = """
import sys
from daskforest.cli.main import commands
for line in (
    "train --target y --out run --n-estimators 3 --max-features sqrt",
    "evaluate run",
    "score run --out scores",
):
    commands([*line.split(), "--data", "rows.parquet", "--no-prefect"], standalone_mode=False)
print("distributed" in sys.modules, "multiprocessing.forkserver" in sys.modules)
"""
    done = run_python("-c", script, cwd=tmp_path)
    assert done.stdout.splitlines()[-1:] == ["False False"], done.stderr
    assert daskforest.load(tmp_path / "run").fingerprint == expected.fingerprint
