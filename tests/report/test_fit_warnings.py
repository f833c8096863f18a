"""The warnings that the figures may mislead: each comes when it should, and only then."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from tests.designs import design
from tests.helpers import shared_data

WORDS = {
    "time": "The latest rows by",
    "seen": "are also training rows",
    "copies": "are duplicates",
    "worse": "validation rows fare much worse",
    "no skill": "no better than the baseline",
}


def doubts(frame, target="y", **options):
    usual = {"n_estimators": 30, "min_samples_leaf": 5}
    warnings = daskforest.train(frame, target, **usual | options).summary["warnings"]
    return [name for text in warnings for name, words in WORDS.items() if words in text]


def shuffled(frame):
    return frame.assign(y=frame["y"].sample(frac=1, random_state=0).to_numpy())


def strong(seed, classes, rows=2000):
    frame = design(seed, rows, noise=2)
    score = frame["b"] + frame["a"] + np.random.default_rng(seed).normal(size=rows) / 2
    return frame.assign(y=pd.qcut(score, classes, labels=False) if classes else score)


@pytest.mark.filterwarnings(
    "ignore:.*are also training rows",
    "ignore:.*duplicates of others",
    "ignore:.*fare much worse",
    "ignore:.*no better than the baseline",
)
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_each_cause(classes):
    frame, other = strong(0, classes), strong(1, classes)
    dated = frame.assign(day=pd.date_range("2030-01-01", periods=len(frame)))
    assert doubts(frame) == doubts(frame, validation=other[:100]) == []
    assert doubts(dated) == []
    assert doubts(pd.concat([dated[:1800], shuffled(dated[1800:])])) == ["time"]
    assert doubts(dated, time="day", holdout=0.2) == []
    assert doubts(frame, validation=pd.concat([other[:900], frame[:100]])) == ["seen"]
    assert doubts(pd.concat([frame, frame[:600]])) == ["copies"]
    assert doubts(frame, validation=shuffled(other)) == ["worse", "no skill"]
    assert doubts(shuffled(frame)) == ["no skill"]


@pytest.mark.filterwarnings("ignore:.*constant or empty", "ignore:.*duplicates of others")
@pytest.mark.filterwarnings("ignore:There is no backtest")
def test_they_are_ranked_above_the_others_and_printed_after_the_tables(cli, tmp_path):
    frame = strong(0, 2).assign(constant=1, day=pd.Timestamp(0))
    daskforest.train(pd.concat([frame] * 2), "y", n_estimators=5, time="day", out=tmp_path)
    printed = cli("report", tmp_path).out
    texts = [
        "Loss reduction",
        "There is no backtest",
        "50% of the rows",
        "constant or",
    ]
    assert sorted(texts, key=printed.index) == texts


@pytest.mark.filterwarnings("ignore:.*are also training rows")
def test_a_small_validation_table_is_found_within_a_large_one():
    frame = design(0, 60_000, noise=4)
    assert doubts(frame, validation=frame[:40], n_estimators=1, max_depth=3)[0] == "seen"


def test_rows_that_are_alike_by_chance_are_no_copies():
    random = np.random.default_rng(0)
    # Answers that follow one trait are alike far more often than independent ones.
    answers = random.normal(size=(6000, 1)) * 2 + random.normal(size=(6000, 16)) > 0
    frame = pd.DataFrame(answers).add_prefix("q").rename(columns={"q0": "y"})
    assert frame.duplicated().mean() > 0.5
    assert doubts(frame, holdout=0.2) == []
    assert doubts(frame[["q1", "q2"]].assign(y=frame["q1"] ^ frame["q2"]), holdout=0.2) == []


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}])
def test_a_weak_model_of_rare_events_that_ranks_them_is_sound(options):
    assert doubts(design(0, 20_000, -3, noise=4), holdout=0.3, **options) == []


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("spambase", "spam"),
        ("adult", "income"),
        ("hmeq", "BAD"),
        ("california_housing", "median_house_value"),
    ],
)
def test_public_tables_have_none(name, target):
    assert doubts(pd.read_parquet(shared_data(f"tables/{name}.parquet")), target, holdout=0.2) == []
