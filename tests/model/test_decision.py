"""The decision in a model's file."""

import pytest

import daskforest
from daskforest.errors import InputError
from tests.helpers import make_table
from tests.model.model_files import read, with_header, written

FRAME = make_table(120)


def line(votes, probabilities):
    return {"calibration": {"votes": votes, "probabilities": probabilities}}


@pytest.fixture(scope="module")
def data():
    options = {"calibrate": True, "threshold": 0.3, "event": "c0", "n_estimators": 3}
    return written(daskforest.train(FRAME, "y", **options).forest)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"threshold": 0.31}, "fingerprint"),
        ({"named_event": 1}, "fingerprint"),
        ({"calibration": None}, "fingerprint"),
        (line([0, 1], [0.1, 0.9]), "fingerprint"),
        ({"threshold": 2}, "does not suit"),
        ({"named_event": 2}, "does not suit"),
        ({"named_event": -1}, "does not suit"),
        (line([], []), "not valid"),
        (line([0, 1], [0.9, 0.1]), "not valid"),
        (line([0, 1], [0.5, 1]), "not valid"),
        (line([0, 0.5], [0.1, 0.9]), "not valid"),
        (line([0, 0.5, 1], [0.1, 0.9]), "not valid"),
        ({"colour": "red"}, "not valid"),
    ],
)
def test_an_altered_decision_is_refused(data, change, cause):
    with pytest.raises(InputError, match=f"damaged: .*{cause}"):
        read(with_header(data, lambda header: header["decision"].update(change)))


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
def test_the_part_is_optional():
    forest = daskforest.train(FRAME, "y", n_estimators=1).forest
    model = read(with_header(written(forest), lambda header: header.pop("decision")))
    assert model.fingerprint == forest.fingerprint
