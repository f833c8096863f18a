"""Levels and classes are found in whatever type they come."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest import ForestClassifier, InputError
from tests.helpers import make_table

pytestmark = pytest.mark.filterwarnings("ignore:Column .* (alone|constant)")


@pytest.mark.filterwarnings("error:.*never saw")
@pytest.mark.parametrize(("trained", "scored"), [("float64", "float32"), ("float32", "float64")])
def test_fractions_in_another_precision(trained, scored):
    frame = pd.DataFrame({"dose": [0.1, 0.25, -0.7, 3, 1e-7] * 20, "y": list("abcde") * 20})
    run = daskforest.train(frame.astype({"dose": trained}), "y", categorical="dose", n_estimators=3)
    new = frame[:5].astype({"dose": scored})
    assert run.forest.predict(new).tolist() == list("abcde")
    assert run.forest.predict({"dose": new["dose"][0]}).tolist() == ["a"]


def test_levels_that_float32_cannot_tell_apart_are_unseen_in_it():
    frame = pd.DataFrame({"dose": [0.1, 0.1 + 1e-12] * 20, "y": list("ab") * 20})
    forest = daskforest.train(frame, "y", categorical="dose", n_estimators=3).forest
    assert forest.predict(frame[:2]).tolist() == ["a", "b"]
    with pytest.warns(UserWarning, match="never saw, in 2 of"):
        forest.predict(frame[:2].astype({"dose": "float32"}))


@pytest.mark.parametrize("type", [bool, "boolean", "bool[pyarrow]", "category", object, int])
@pytest.mark.parametrize("keys", [(0, 1), (False, True), (np.False_, np.True_)])
def test_class_weights_of_a_boolean_target(type, keys):
    X = pd.DataFrame({"x": np.zeros(40)})
    y, weights = pd.Series([False, True] * 20).astype(type), dict(zip(keys, (1, 3), strict=True))
    options = {"n_estimators": 1, "max_samples": 1.0, "class_weight": weights}
    models = [daskforest.train(X.assign(y=y), "y", **options).forest]
    if type is not object:  # which scikit-learn refuses
        models.append(ForestClassifier(**options).fit(X, y))
    for model in models:
        assert model.predict_proba(X[:1]).tolist() == [[0.25, 0.75]]


def test_a_class_that_is_nearly_one_of_training():
    frame = make_table()[["x", "y"]].replace({"c0": "low", "c1": "high"})
    with pytest.raises(InputError, match=r'"high\.", which .* Did you mean "high"\? Then spell'):
        daskforest.train(frame, "y", validation=frame.assign(y=frame["y"] + "."))
    with pytest.raises(InputError, match=r'"other", which the training rows lack\. Remove its'):
        daskforest.train(frame, "y", validation=frame.assign(y="other"))
