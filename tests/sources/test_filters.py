import sqlite3
from contextlib import closing, suppress
from datetime import date, timedelta

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskforest import InputError
from daskforest.sources.filters import parse_filter
from tests.helpers import make_table

TABLE = pa.table(
    {
        "row": [0, 1, 2, 3],
        "big": [2**53, 2**53 + 1, None, -1],
        "net pay": pa.array([0.1, 2.5, float("nan"), None], pa.float32()),
        "city": pa.array(["Oslo", "O'Fallon, IL", None, "today"]).dictionary_encode(),
        "code": ["06", "6", "00123", "10"],
        "ok": [True, False, None, True],
        "at": pd.date_range("2024-01-01 23:00", periods=4, freq="h", tz="Asia/Tokyo"),
    }
)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("big == 9007199254740993", [1]),
        ("big != -1", [0, 1]),
        ("`net pay` <= 0.1", [0]),
        ('"net pay" is null', [2, 3]),
        ("city IS NOT NULL and row>0", [1, 3]),
        ("city in (Oslo, 'O''Fallon, IL')", [0, 1]),
        ("city not in ['today']", [0, 1]),
        ("code = 6", [0, 1]),
        ("code = '6'", [1]),
        ("code = 00123", [2]),
        ("code > 6", [2, 3]),
        ("ok = true", [0, 3]),
        ("at >= 2024-01-02", [1, 2, 3]),
        ("at < 2024-01-01 15:30Z", [0, 1]),
    ],
)
def test_rows_that_pass(read, text, rows):
    assert read(TABLE, filters=text)["row"] == rows


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("citty = a", 'Did you mean "city"'),
        ("row", "expected a comparison at the end"),
        ("row = 1 or row = 2", 'at "or row = 2"'),
        ("row in (1, 2", "closing bracket"),
        ("row > many", "Compare it with a number"),
        ("row > today", "Compare it with a number"),
        ("at > 2024-02-30", "Compare it with a date"),
        ("at > today - 3 months", 'at "months"'),
        ("city > 3", '"Oslo", which is no number'),
        ("city > today", '"Oslo", which is no date'),
        ("city = null", '"is null"'),
    ],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(TABLE, filters=text)


@pytest.mark.parametrize(
    ("value", "day"),
    [("today", "2024-03-01"), ("today-1", "2024-02-29"), ("TODAY + 2 weeks", "2024-03-15")],
)
def test_today(value, day):
    assert parse_filter(f"d < {value}", date(2024, 3, 1))[0].values[0].text == day


def test_the_last_90_days_skip_older_files_unopened(read, tmp_path):
    for age in (0, 80, 100):
        folder = tmp_path / f"day={date.today() - timedelta(age)}"
        folder.mkdir()
        pd.DataFrame({"age": [age]}).to_parquet(folder / "0.parquet")
    (folder / "0.parquet").write_text("broken")
    assert read(tmp_path, filters="day >= today - 90 days")["age"] == [80, 0]
    with pytest.raises(InputError, match="no file passes"):
        read(tmp_path, filters="day > today + 2")


def test_a_stored_column_outranks_its_key(read, tmp_path):
    for month in ("2024-01", "2024-02"):
        (tmp_path / f"day={month}").mkdir()
        (tmp_path / f"day={month}" / "0.csv").write_text(f"day,x\n{month}-20,1\n")
    assert read(tmp_path, filters="day > '2024-01-15'")["x"] == [1, 1]


@pytest.mark.filterwarnings(
    "ignore:.*are also training rows",
    "ignore:.*no better than the baseline",
    "ignore:.*training never saw",
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_training_is_filtered_and_validation_is_not(fit, tmp_path, suffix):
    frame, path = make_table().drop(columns="colour"), tmp_path / f"t.{suffix}"
    getattr(frame, f"to_{suffix}")(path, index=False)
    options = {"drop": "count", "partition_rows": 7}
    run = fit(path, filters=["count >= 3", "x < 1"], validation=path, **options)
    kept = frame.query("count >= 3 and x < 1")
    assert run.forest.fingerprint == fit(kept, **options).forest.fingerprint
    assert (run.summary["rows_read"], run.summary["validation_rows"]) == (len(kept), 300)


WORDS = st.text("ab' ,)é", max_size=2)


@st.composite
def conditions(draw):
    name = draw(st.sampled_from("nw"))
    quoted = WORDS.map(lambda word: "'" + word.replace("'", "''") + "'")
    value = quoted if name == "w" else st.integers(-6, 6).map(lambda n: f"{n / 2:g}")
    test = draw(st.sampled_from(["=", "!=", "<", "<=", ">", ">=", "in", "not in", "is", "is not"]))
    if test.endswith("in"):
        return f"{name} {test} ({', '.join(draw(st.lists(value, min_size=1, max_size=3)))})"
    return f"{name} {test} {'null' if test.startswith('is') else draw(value)}"


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.none() | st.integers(-3, 3), st.none() | WORDS), min_size=1),
    st.lists(conditions(), min_size=1, max_size=2).map(" and ".join),
)
def test_filters_agree_with_sqlite(read, rows, text):
    numbers, words = zip(*rows, strict=True)
    found = read(pa.table({"n": numbers, "w": words}), filters=text)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (n, w)")
        database.executemany("INSERT INTO t VALUES (?, ?)", rows)
        expected = database.execute(f"SELECT * FROM t WHERE {text}").fetchall()
    assert list(zip(found["n"], found["w"], strict=True)) == expected


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"x1'\"`(),<=- ", " in ", "today", " and ", " is null"])))
def test_any_text_is_a_filter_or_refused(pieces):
    with suppress(InputError):
        assert parse_filter("".join(pieces), date(2024, 1, 1))
