"""Each value of a mapping means what it would alone in a pandas frame."""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.prediction.mappings import PlainRowBinner, few_rows
from tests.helpers import make_table, reference_trees, train_both

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*fare much worse",
    "ignore:.*constant or empty",
    "ignore:.*training never saw",
)

VALUES = [
    *(None, float("nan"), np.float32("nan"), np.float64("nan"), pd.NA, pd.NaT),
    *(0, 1, 3, -2, 2**53 + 1, 2**63, 10**30, np.int32(3), np.int64(1), np.uint8(2)),
    *(-0.0, 0.125, 3.0, 2.5, 1e300, float("inf"), np.float32(0.1), np.float32(3), np.float64(2)),
    *(True, False, np.True_, Decimal("0.1"), b"red", [1], {"a": 1}),
    *("red", "", "é", "mauve", "3", "3.0", "true", "True", "2020-01-03", np.str_("red")),
    *(date(2020, 1, 3), datetime(2020, 1, 3), datetime(2020, 1, 3, 0, 0, 0, 1), time(3)),
    datetime(2020, 1, 3, tzinfo=UTC),
    datetime(2020, 1, 3, tzinfo=timezone(timedelta(hours=9))),
    *(pd.Timestamp("2020-01-03"), pd.Timestamp("2020-01-03 00:00:00.000000001")),
    *(np.datetime64("2020-01-03"), timedelta(days=1)),
    *("2020-01-03 00:01", "2020-01-03T08:00:00+09:00", "2020-01-02T23:00:00.5-01:30"),
    pd.Timestamp("2020-01-03 00:30", tz="Europe/Paris"),
]
INPUTS = ["x", "flag", "colour", "code", "switch", "day", "holiday", "shop", "wait", "empty"]
INPUTS += ["born"]


@pytest.fixture(scope="module")
def table():
    frame = make_table(600, classes=0)
    rank = frame["y"].rank(method="first").astype(int)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rank % 5, "D")
    return frame.assign(
        code=rank % 4,
        switch=rank % 3 == 0,
        day=days,
        born=days.dt.date,
        holiday=days.dt.date,
        shop=(rank % 290).astype(str),
        wait=pd.to_timedelta(rank % 3, "D"),
        empty=None,
        y=frame["y"] + rank % 4 + rank % 5 + rank % 3,
    )


@pytest.fixture(scope="module")
def forest(table):
    categorical = ["code", "switch", "holiday"]
    return daskforest.train(table, "y", n_estimators=10, categorical=categorical).forest


def outcome(forest, rows):
    """The predictions and the warnings, or the error less the name of its place."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return forest.predict(rows).tolist(), [str(warning.message) for warning in caught]
        except daskforest.InputError as error:
            return str(error).replace("The list of rows", "").replace("The frame", "").strip()


def outcome_as_a_long_frame(forest, frame):
    with mock.patch("daskforest.prediction.mappings._FEW_ROWS", 0):
        return outcome(forest, frame)


@pytest.mark.parametrize("classes", [2, 3, 0])
def test_rows_get_the_mean_of_the_trees(classes):
    frame = make_table(classes=classes)
    run, reference = train_both(frame, n_estimators=7)
    forest, rows = run.forest, frame.to_dict("records")
    expected = reference.votes(reference_trees(forest), reference.encode(frame)).mean(axis=0)
    vote = forest.predict_proba if classes else forest.predict
    singly = np.concatenate([vote(row) for row in rows])
    np.testing.assert_allclose(singly.reshape(expected.shape), expected, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(singly, vote(frame), strict=True)
    np.testing.assert_array_equal(vote(rows), vote(frame), strict=True)
    for given, same in [(MappingProxyType(rows[0]), frame[:1]), ([], frame[:0])]:
        np.testing.assert_array_equal(forest.predict(given), forest.predict(same), strict=True)


@pytest.mark.parametrize("name", INPUTS)
def test_any_value_means_what_it_does_in_a_frame(table, forest, name):
    plain = table.assign(wait=None).iloc[:2].to_dict("records")
    assert PlainRowBinner(forest.schema).bin(plain) is not None
    random = np.random.default_rng(0)
    cases = [[value] for value in VALUES] + [[value, None] for value in VALUES]
    cases += [[VALUES[i] for i in pair] for pair in random.integers(len(VALUES), size=(20, 2))]
    for values in cases:
        rows = [row | {name: value} for row, value in zip(plain, values, strict=False)]
        together = outcome(forest, rows)
        if len(rows) == 1:
            assert together == outcome_as_a_long_frame(forest, pd.DataFrame(rows)), values
            continue
        alone = [outcome(forest, [row]) for row in rows]
        # A column of text has one format, so it may refuse a boolean beside a number.
        refused = isinstance(together, str) and all(isinstance(value, str) for value in values)
        if not refused and not any(isinstance(answer, str) for answer in alone):
            assert together[0] == [answer[0][0] for answer in alone], values


@pytest.mark.parametrize("name", INPUTS)
def test_a_short_frame_means_what_a_long_one_does(table, forest, name):
    plain = table.assign(wait=None)[:2]
    assert PlainRowBinner(forest.schema).bin(few_rows(plain)) is not None
    columns = [pd.Series([value, value]) for value in VALUES]
    for dtype in ("float32", "Float32", "Float64", "Int8", "uint64", "category", "float[pyarrow]"):
        columns += [pd.Series([1, 3]).astype(dtype)]
    for dtype in ("float64", "str", "string", "Int64", "boolean", "datetime64[s]", "category"):
        columns += [pd.Series([None, None], dtype=dtype)]
    columns += [pd.Series([1, "red"]), pd.Series([True, 2.5]), pd.Series(["3", None])]
    for column in columns:
        frame = plain.assign(**{name: column})
        assert outcome(forest, frame) == outcome_as_a_long_frame(forest, frame), column


def test_the_missing_values_of_pandas_take_the_quick_way(table, forest):
    frame = table[:1].assign(wait=None, day=pd.NaT, x=pd.array([None], "Float64"))
    assert PlainRowBinner(forest.schema).bin(few_rows(frame)) is not None


def test_a_key_may_be_absent_from_some_rows_but_not_from_all(table, forest):
    whole, short = table[:2].assign(wait=None).to_dict("records")
    del short["x"]
    assert outcome(forest, [whole, short]) == outcome(forest, [whole, short | {"x": None}])
    with pytest.raises(daskforest.InputError, match=r'The row.* no column "x"'):
        forest.predict(short)


def test_what_is_no_row_is_named(table, forest):
    with pytest.raises(daskforest.InputError, match="Item 1 of the list is of type list"):
        forest.predict([{}, [1, 2]])
    with pytest.raises(daskforest.InputError, match='column "x"'):
        forest.predict(table.to_dict("list"))


def test_the_warning_of_an_unseen_level_blames_the_caller(table, forest):
    row = table[:1].assign(wait=None, colour="mauve").to_dict("records")[0]
    with pytest.warns(UserWarning, match='"colour" has categories') as caught:
        forest.predict(row)
    assert [warning.filename for warning in caught] == [__file__]


def test_many_threads_may_make_the_first_call_together(table, forest):
    frame, fresh = table.assign(wait=None), pickle.loads(pickle.dumps(forest))
    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(fresh.predict, [*frame.to_dict("records"), frame]))
    np.testing.assert_array_equal(np.concatenate(found), np.tile(forest.predict(frame), 2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_processes_may_share_a_model_that_is_in_a_file(table, forest, monkeypatch):
    monkeypatch.setattr("daskforest.model.packed_trees._MEMORY_BYTES", 5000)
    monkeypatch.setattr("daskforest.model.ready_trees._KEPT_BYTES", 0)
    frame, fresh = table[:100].assign(wait=None), pickle.loads(pickle.dumps(forest))
    rows, expected = frame.to_dict("records"), forest.predict(frame).tolist()
    fresh.predict(rows[0])
    same = False
    child = os.fork()
    try:
        same = [fresh.predict(row)[0] for row in rows] == expected
    finally:
        if not child:
            os._exit(not same)
    assert same
    assert os.waitpid(child, 0)[1] == 0
