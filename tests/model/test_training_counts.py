"""What a model keeps of its training rows, and every way that a model travels."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import daskforest
from tests.helpers import ROOT, make_table, write_parts

FRAME = make_table(400)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_it_counts_rows_and_not_weights(classes, monkeypatch):
    # The mean is of the model's own trees, and stand-ins would vote in oob_predictions.
    monkeypatch.setattr("daskforest.stages.trials._STAND_IN_WORK", 0)
    frame = make_table(400, classes)
    frame["w"] = np.where(frame["x"] > 0, 9.5, 1)
    run = daskforest.train(frame, "y", n_estimators=30, weight="w", oob_predictions=True)
    kept, names = run.forest.training_counts, run.forest.schema.names
    by_bin = dict(zip(names, kept.by_bin(), strict=True))
    for name in ("x", "gappy", "colour", "city"):
        expected = frame[name].value_counts().sort_index().tolist()
        assert by_bin[name][: len(expected)].tolist() == expected
        assert by_bin[name][255] == frame[name].isna().sum()
    assert [names[place] for place in kept.ranking] == run.importance["Variable"].tolist()
    assert kept.mean_prediction == pytest.approx(run.oob_predictions.filter(like="P_").mean())


def test_without_out_of_bag_rows_the_mean_is_of_all_trees():
    forest = daskforest.train(FRAME, "y", n_estimators=3, max_samples=1.0, max_depth=3).forest
    means = forest.predict_proba(FRAME).mean(axis=0)
    assert forest.training_counts.mean_prediction == pytest.approx(means)


def test_it_is_the_same_on_any_cluster(tmp_path, scheduler):
    frame = make_table(400, classes=0)
    frame["y"] /= 7
    data = write_parts(frame, tmp_path / "data", [90, 250])
    spread = daskforest.train(data, "y", n_estimators=4, scheduler=scheduler, partition_rows=37)
    alone = daskforest.train(frame, "y", n_estimators=4)
    assert spread.forest.training_counts == alone.forest.training_counts is not None


def test_it_survives_saving_pickling_and_a_warm_start(tmp_path):
    forest = daskforest.train(FRAME, "y", n_estimators=4).forest
    daskforest.train(FRAME, "y", n_estimators=2, out=tmp_path)
    daskforest.train(FRAME, "y", n_estimators=4, out=tmp_path, warm_start=True)
    estimator = daskforest.ForestClassifier(n_estimators=4)
    estimator = pickle.loads(pickle.dumps(estimator.fit(FRAME.drop(columns="y"), FRAME["y"])))
    for other in (
        daskforest.load(tmp_path),
        pickle.loads(pickle.dumps(forest)),
        estimator.run_.forest,
    ):
        assert other.training_counts == forest.training_counts is not None
    assert replace(forest, training_counts=None).fingerprint == forest.fingerprint


def test_a_model_of_format_1_has_none():
    assert daskforest.load(ROOT / "tests/compatibility/format-1/classes").training_counts is None
