"""Options that are taken, but may not be meant."""

import warnings

import pytest

import daskforest
from daskforest.config import TrainOptions
from tests.helpers import make_table


@pytest.mark.parametrize(("given", "warned"), [(1.0, 1), ("1.0", 1), (1, 0), ("1", 0)])
def test_max_features_of_one_point_zero(given, warned):
    # As a flow's options travel.
    sent = TrainOptions(max_features=given).model_dump_json(include={"max_features"})
    for value in (given, TrainOptions.model_validate_json(sent).max_features):
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            run = daskforest.train(make_table(), "y", n_estimators=1, max_features=value)
        assert run.summary["inputs_tried"] == 1
        assert sum('Write "all"' in text for text in run.summary["warnings"]) == warned
