import pickle
from traceback import format_exception_only

import pytest

import daskforest
from tests.helpers import make_table


def test_a_traceback_gives_the_keyword_of_each_flag(tmp_path):
    frame = make_table().drop(columns="constant")
    daskforest.train(frame, "y", n_estimators=1, out=tmp_path)
    with pytest.raises(daskforest.InputError) as raised:
        daskforest.train(frame, "y", max_depth=1, out=tmp_path, warm_start=True)
    # A worker's errors travel so.
    error = pickle.loads(pickle.dumps(raised.value))
    assert format_exception_only(error)[1:] == [
        "In Python, write overwrite= for --overwrite, warm_start= for --warm-start.\n"
    ]
    assert "In Python" not in str(error)
