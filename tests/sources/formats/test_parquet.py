import os
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from urllib.parse import quote

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskforest import InputError
from daskforest.sources.files import list_files
from daskforest.sources.values import as_numbers
from tests.helpers import make_table, shared_data, write_parts

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than the baseline")


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize(
    ("folders", "values"),
    [
        (["-1", "2", "10", "__HIVE_DEFAULT_PARTITION__"], [-1, 2, 10, None]),
        (["00123", "123"], ["00123", "123"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["0.5", "2"], [0.5, 2]),
        (["NA", "a%2Fb%3D%20c"], ["NA", "a/b= c"]),
        (["2024-01-31"], [date(2024, 1, 31)]),
        (["2024-01-31 10%3A30%3A00"], [datetime(2024, 1, 31, 10, 30)]),
    ],
)
def test_hive_keys(read, tmp_path, folders, values):
    for index, folder in enumerate(folders):
        put(tmp_path / f"k={folder}" / "0.parquet", x=[index])
    found = read(tmp_path)
    assert dict(zip(found["x"], found["k"], strict=True)) == dict(enumerate(values))


@given(
    st.text(min_size=1, max_size=8).filter(lambda k: k[0] != "."), st.text(min_size=1, max_size=8)
)
def test_any_escaped_key_comes_back(tmp_path_factory, key, value):
    root = tmp_path_factory.mktemp("keys")
    put(root / f"{quote(key, safe='')}={quote(value, safe='')}" / "0.parquet", x=[1])
    assert list_files(str(root))[0].keys == ((key, value),)


def by_pandas(frame, folder):
    frame.set_axis(frame.index * 7 % 301).to_parquet(folder, partition_cols=["y"])


def by_dask(frame, folder):
    import dask.dataframe as dd

    dd.from_pandas(frame, 3).to_parquet(folder, partition_on=["y"], write_metadata_file=True)


def by_polars(frame, folder):
    pytest.importorskip("polars").from_pandas(frame).write_parquet(folder, partition_by="y")


def by_duckdb(frame, folder):
    with pytest.importorskip("duckdb").connect() as database:
        database.register("t", pa.Table.from_pandas(frame))
        database.execute(f"COPY t TO '{folder}' (FORMAT parquet, PARTITION_BY (y))")


@pytest.mark.parametrize("writer", [by_pandas, by_dask, by_polars, by_duckdb])
def test_a_target_in_folder_names(fit, tmp_path, writer):
    frame = make_table().sort_values("y", kind="stable", ignore_index=True)
    writer(frame, tmp_path / "t")
    assert fit(tmp_path / "t").forest.fingerprint == fit(frame).forest.fingerprint


def test_what_writers_leave_beside_the_data(read, tmp_path):
    put(tmp_path / "t" / "000000_0", x=[1])
    put(tmp_path / "t" / "part-1.snappy.parquet", x=pa.array([], pa.string()))
    put(tmp_path / "t" / "_temporary" / "0" / "part-2.parquet", x=[2])
    put(tmp_path / "elsewhere" / "part-3.parquet", x=[3])
    put(tmp_path / "single.parquet", x=[4])
    os.utime(tmp_path / "single.parquet", (0, 0))
    (tmp_path / "t" / "x-linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "t" / "z.parquet").symlink_to(tmp_path / "single.parquet")
    for name in ("_SUCCESS", ".000000_0.crc", "_metadata"):
        (tmp_path / "t" / name).touch()
    assert read(tmp_path / "t") == read(tmp_path / "t" / "*") == {"x": [1, 3, 4]}
    (tmp_path / "t" / "loop").symlink_to(tmp_path / "t")
    with pytest.raises(InputError, match="loop links to a folder above"):
        read(tmp_path / "t")


@pytest.mark.parametrize(("name", "kept"), [("b.parquet", 60), ("b", 60), ("b", 0), ("b.csv", 0)])
def test_a_truncated_or_stray_file_is_named(read, tmp_path, name, kept):
    put(tmp_path / "a.parquet", x=[1])
    (tmp_path / name).write_bytes((tmp_path / "a.parquet").read_bytes()[:kept])
    with pytest.raises(InputError, match=f"/{name}[: ]"):
        read(tmp_path)


@pytest.mark.parametrize("below", ["", "data", "data/k=1", "data/*/*.parquet"])
@pytest.mark.parametrize(
    ("log", "kind"), [("data/_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_the_bare_files_of_a_table_are_refused(read, tmp_path, log, kind, below):
    put(tmp_path / "data" / "k=1" / "0.parquet", x=[1])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    whole = (kind, below) == ("Delta", "data")  # Its log is empty.
    remedy = "cannot be read" if whole else "Give the table"
    with pytest.raises(InputError, match=f"{kind} table.*{remedy}"):
        read(tmp_path / below)


def test_a_url_with_a_glob(read, tmp_path):
    for key in (1, 2):
        with fsspec.open(f"memory://{tmp_path.name}/k={key}/0.parquet", "wb") as file:
            pq.write_table(pa.table({"x": [key * 10]}), file)
    assert read(f"memory://{tmp_path.name}/k=*/*.parquet") == {"x": [10, 20], "k": [1, 2]}


@pytest.mark.filterwarnings("ignore:.*stored pandas index")
def test_a_named_index_is_an_input_only_on_request(fit, tmp_path):
    path = tmp_path / "t.parquet"
    make_table().set_index("count").to_parquet(path)
    assert "count" not in fit(path).forest.schema.names
    assert fit(path, features=["count"]).forest.schema.names == ["count"]


@pytest.mark.filterwarnings("ignore:.*is absent from")
def test_drift_gives_the_forest_of_the_clean_table(fit, tmp_path):
    frame = make_table()
    frame.loc[:99, ["city", "gappy"]] = None
    frame.loc[200:, "x"] = None
    first = frame[:100].assign(city=np.nan, gappy=pd.Series([None] * 100, dtype="str"))
    second = frame[100:200].astype({"count": "uint8", "x": "float16", "colour": "category"})
    third = frame[200:].astype({"count": "float32", "city": "category"}).drop(columns="x")
    for index, part in enumerate([first, second.iloc[:, ::-1], third]):
        part.to_parquet(tmp_path / f"{index}.parquet")
    run = fit(tmp_path)
    assert run.forest.fingerprint == fit(frame).forest.fingerprint
    assert any('"x" is absent from 1 of 3 files' in text for text in run.summary["warnings"])


@pytest.mark.parametrize("notes", ["of both", "of Arrow", "of pandas"])
def test_a_category_of_integers_stays_one(fit, tmp_path, notes):
    frame = make_table().astype({"count": "category"})
    table = pa.Table.from_pandas(frame)
    written = table.replace_schema_metadata() if notes == "of Arrow" else table
    with pq.ParquetWriter(
        tmp_path / "t", written.schema, store_schema=notes != "of pandas"
    ) as file:
        file.write_table(written)
        if notes == "of pandas":
            file.add_key_value_metadata(table.schema.metadata)
    forest = fit(tmp_path).forest
    assert forest.schema.inputs[2].levels == ("0", "1", "2", "3", "4", "5")
    assert forest.fingerprint == fit(frame).forest.fingerprint


def test_a_number_here_and_text_there(fit, tmp_path):
    put(tmp_path / "a.parquet", zip=[7, 8], x=[1, 2], y=[0, 1])
    put(tmp_path / "b.parquet", zip=["007", "8"], x=[1, 2], y=[0, 1])
    with pytest.raises(InputError, match=r'b\.parquet: column "zip" is text .* number in .*a\.par'):
        fit(tmp_path)
    assert fit(tmp_path, categorical="zip").forest.schema.inputs[0].levels == ("007", "7", "8")
    assert fit(tmp_path, features="x").forest.schema.names == ["x"]


MOMENT = datetime(2001, 9, 9, 1, 46, 40, tzinfo=UTC)  # 10⁹ seconds after 1970


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
@pytest.mark.parametrize(
    ("value", "type", "number"),
    [
        (Decimal("0.10"), pa.decimal128(9, 2), 0.1),
        (np.float16(1.5), pa.float16(), 1.5),
        (2**64 - 1, pa.uint64(), 2.0**64),
        (date(1969, 12, 31), pa.date32(), -86_400),
        (time(1, 0, 1), pa.time32("s"), 3601),
        (timedelta(milliseconds=1500), pa.duration("ms"), 1.5),
        (MOMENT, pa.timestamp("ns", "Asia/Tokyo"), 1e9),
        (MOMENT, pa.timestamp("s"), 1e9),
    ],
)
def test_types(fit, tmp_path, value, type, number):
    values = pa.array([value, None], type)
    np.testing.assert_array_equal(as_numbers(values), [number, np.nan])
    put(tmp_path / "t.parquet", x=pa.concat_arrays([values] * 20), y=[1, 0] * 20)
    forest = fit(tmp_path).forest
    assert forest.predict(pa.table({"x": values})).tolist() == [1, 0]


def test_int96_keeps_far_years(read, tmp_path):
    moments = [datetime(1, 1, 2), datetime(9999, 12, 31)]
    pq.write_table(pa.table({"t": moments}), tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert read(tmp_path) == {"t": moments}


def test_text_that_is_not_utf8(read, tmp_path):
    put(tmp_path / "t.parquet", x=pa.array(["é".encode("cp1252")]).view(pa.string()))
    with pytest.raises(InputError, match=r't\.parquet: column "x" holds text that is not UTF-8'):
        read(tmp_path)


@pytest.mark.filterwarnings("ignore:.*has type .* is left out")
def test_nested_and_binary_columns(fit, tmp_path):
    put(tmp_path / "t.parquet", tags=[[1], []], raw=[b"a", b"b"], x=[1, 2], y=[0, 1])
    run = fit(tmp_path)
    assert run.forest.schema.names == ["x"]
    assert sum("left out" in text for text in run.summary["warnings"]) == 2
    with pytest.raises(InputError, match='"tags" has type list'):
        fit(tmp_path, features="tags")


def test_wide_files_with_a_filter(fit, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(4, size=(60, 140))).add_prefix("c")
    run = fit(write_parts(frame, tmp_path / "t", [25]), "c0", filters="c139 > 0")
    assert run.forest.fingerprint == fit(frame[frame["c139"] > 0], "c0").forest.fingerprint


def test_the_files_of_other_implementations(read):
    paths = sorted(shared_data("parquet-testing").glob("*.parquet"))
    assert paths
    for path in paths:
        if path.name == "int96_from_spark.parquet":
            with pytest.raises(InputError, match="outside the years 1 to 9999"):
                read(path)
            continue
        expected = pq.read_table(path, coerce_int96_timestamp_unit="us")
        for name, values in read(path, rows=5000).items():
            assert list(map(str, values)) == list(map(str, expected[name].to_pylist())), path.name
