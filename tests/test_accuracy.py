"""Accuracy with the default options. The floors come from other forests on the same rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import daskforest
from tests.helpers import make_table, shared_data


def train_and_hold_out(name, target):
    frame = pd.read_parquet(shared_data(f"tables/{name}.parquet"))
    held_out = np.arange(len(frame)) % 5 == 0
    return daskforest.train(frame[~held_out], target).forest, frame[held_out]


@pytest.mark.filterwarnings("ignore:.*training never saw")
@pytest.mark.parametrize(
    ("name", "target", "floor"),
    [
        ("spambase", "spam", 0.983),
        ("adult", "income", 0.916),
        ("hmeq", "BAD", 0.956),
        ("bank_marketing", "y", 0.922),
    ],
)
def test_auc(name, target, floor):
    forest, test = train_and_hold_out(name, target)
    auc = roc_auc_score(test[target] == forest.classes[1], forest.predict_proba(test)[:, 1])
    assert auc >= floor


def test_rmse():
    forest, test = train_and_hold_out("california_housing", "median_house_value")
    assert np.mean((forest.predict(test) - test["median_house_value"]) ** 2) ** 0.5 <= 48_600


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("smoothing", [0, "auto"])
def test_random_labels_score_at_chance_out_of_bag(smoothing):
    frame = make_table(4000).assign(y=np.random.default_rng(5).integers(2, size=4000))
    run = daskforest.train(frame, "y", n_estimators=50, smoothing=smoothing)
    fit = run.fit_statistics.iloc[-1]
    assert (fit["MiscAll"] < 0.1) == (smoothing == 0)  # Only plain leaves learn noise by heart.
    assert fit["MiscOob"] == pytest.approx(0.5, abs=0.035)
    assert run.summary["oob"]["auc"] == pytest.approx(0.5, abs=0.04)
    assert run.importance["Unbiased"].abs().max() < 0.01
