"""Filters pass over row groups by their statistics, and never change the rows that pass."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskforest import InputError
from tests.helpers import make_table

STEPS = np.repeat([1, 2, 3], 4)
SORTED = pa.table(
    {
        "row": range(12),
        "n": STEPS,
        "huge": STEPS.astype(np.uint64) + np.uint64(2**63 - 2),
        "small": pa.array(STEPS / 10, pa.float32()),
        "price": [Decimal(int(step) - 2) / 10 for step in STEPS],
        "word": pa.array(np.array(["", "a", "z", "é"])[STEPS]).dictionary_encode(),
        "day": [date(2024, 1, step) for step in STEPS],
        "at": pd.to_datetime(STEPS, unit="D", utc=True).tz_convert("Asia/Tokyo"),
        "ok": STEPS == 2,
        "only": pa.array(STEPS, mask=STEPS != 2),
        "gap": pa.array(STEPS, mask=STEPS == 2),
    }
)


def damage(path, groups):
    metadata, content = pq.read_metadata(path), bytearray(path.read_bytes())
    for group in map(metadata.row_group, groups):
        for leaf in range(group.num_columns):
            start = group.column(leaf).data_page_offset
            content[start : start + 8] = b"\xff" * 8
    path.write_bytes(content)


@pytest.mark.parametrize(
    "text",
    [
        "n = 2",
        "n > 1 and n < 3",
        "n in (0, 2, 2.5)",
        "n not in (1, 3)",
        f"huge = {2**63}",
        "small = 0.2",
        "price >= 0 and price < 0.1",
        "word > a and word <= z",
        "day = 2024-01-02",
        "at = 1970-01-03 09:00",
        "ok != false",
        "only is not null",
        "only != 7",
        "gap is null",
    ],
)
def test_groups_that_are_ruled_out_are_not_read(read, tmp_path, text):
    pq.write_table(SORTED, path := tmp_path / "t.parquet", row_group_size=4)
    damage(path, [0, 2])
    for rows in (3, 1000):
        assert read(path, rows, filters=text)["row"] == [4, 5, 6, 7]
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read(path)


@pytest.mark.filterwarnings(
    "ignore:.*no better than the baseline", "ignore:The validation figures are mostly chance"
)
def test_the_forest_is_that_of_the_rows_that_pass(fit, tmp_path):
    frame = make_table().sort_values("x", ignore_index=True)
    frame.to_parquet(path := tmp_path / "t.parquet", row_group_size=25)
    damage(path, [0, 1, 11])
    run = fit(path, filters="x > -0.5 and x < 1", partition_rows=40, holdout=0.2)
    expected = fit(frame.query("-0.5 < x < 1"), holdout=0.2)
    assert run.forest.fingerprint == expected.forest.fingerprint
    assert run.summary["rows_read"] == expected.summary["rows_read"]


def test_numbers_that_are_read_as_text_keep_their_rows(read, tmp_path):
    pq.write_table(pa.table({"k": [2, 30, 100]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"k": ["x"]}), tmp_path / "b.parquet")
    assert read(tmp_path, categorical=["k"], filters="k = '30'") == {"k": [30]}


VALUES = {
    "n": st.sampled_from([None, -999, 0, 1, 2]),
    "f": st.sampled_from([None, np.nan, -np.inf, -0.0, 1.0, 1.5]),
    "w": st.sampled_from([None, "1", "10", "2", "02"]),
}
TESTS = [f"{test} {n}" for test in ("=", "!=", "<", "<=", ">", ">=") for n in (0, 1, 2, 10)]
TESTS += ["is null", "is not null", "in (0, 2)", "not in (1, 2)", "= '10'", "> '10'", "!= '2'"]


@settings(max_examples=150)
@given(st.lists(st.fixed_dictionaries(VALUES), min_size=1), st.sampled_from("nfw"), st.data())
def test_a_file_gives_the_rows_of_its_table(read, tmp_path_factory, rows, name, data):
    schema = pa.schema({"n": pa.int64(), "f": pa.float64(), "w": pa.string()})
    table = pa.Table.from_pylist(rows, schema).append_column("row", [range(len(rows))])
    path = tmp_path_factory.getbasetemp() / "groups.parquet"
    pq.write_table(table, path, row_group_size=data.draw(st.integers(1, 3)))
    options = {"filters": f"{name} {data.draw(st.sampled_from(TESTS))}", "missing_values": "-999"}
    assert read(path, **options)["row"] == read(table, **options)["row"]
