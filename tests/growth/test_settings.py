"""How options become the settings of growth."""

import pytest

from daskforest.config import TrainOptions
from daskforest.growth.settings import features_tried


@pytest.mark.parametrize(("given", "tried"), [(1.0, 7), ("1.0", 7), (1, 1), ("1", 1)])
def test_a_fraction_of_one_is_all_inputs_and_a_whole_one_is_one(given, tried):
    options = TrainOptions.parse({"max_features": given})
    assert features_tried(options, 7) == tried
    sent = options.model_dump_json(include={"max_features"})  # as a flow's options travel
    assert features_tried(TrainOptions.model_validate_json(sent), 7) == tried
