"""When `daskforest score` does without a cluster."""

import pytest

from daskforest.config import ScoreOptions
from daskforest.jobs import scoring_place


@pytest.fixture
def suits(tmp_path, monkeypatch):
    for name in ("a.parquet", "b.PQ", "c.csv"):
        (tmp_path / name).touch()
    monkeypatch.setattr("os.cpu_count", lambda: 4)

    def suits(data="*.parquet", **options):
        place = data if "://" in data else str(tmp_path / data)
        return scoring_place.suits_threads(ScoreOptions(data=place, **options))

    return suits


def test_only_local_parquet_suits_threads(suits):
    assert suits("[ab].*")
    assert not suits("[ac].*")
    assert not suits("memory://rows.parquet")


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
    assert not suits(**option)


def test_many_cores_need_processes(suits, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert not suits()
