"""Frames, odd values and odd tables, and the warnings that they draw."""

import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskforest import InputError, load
from tests.helpers import make_table, shared_data

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*almost perfectly", "ignore:.*no better than the baseline"
)


def lazy(frame):
    import dask.dataframe as dd

    parts = [frame[:0], frame[:110], frame[:0], frame[110:]]
    return dd.from_map(lambda i: parts[i], range(4), meta=frame[:0]).astype({"city": "category"})


FRAMES = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda frame: frame.astype({"city": "category", "y": "category"}),
    "object": lambda frame: frame.astype(object),
    "sparse": lambda frame: frame.astype({"gappy": "Sparse[float]"}),
    "Arrow": pa.Table.from_pandas,
    "Arrow with views and NaN": lambda frame: pa.table(
        {name: pa.array(frame[name]) for name in frame}
        | {"gappy": frame["gappy"].to_numpy(), "y": pa.array(list(frame["y"]), pa.string_view())}
    ),
    "Dask": lazy,
}


@pytest.mark.parametrize("convert", FRAMES.values(), ids=FRAMES)
def test_every_kind_of_frame_gives_one_forest(fit, convert):
    frame = make_table()
    assert fit(convert(frame)).forest.fingerprint == fit(frame).forest.fingerprint


@pytest.mark.filterwarnings("ignore:.*constant or empty")
def test_a_column_of_mixed_types(fit):
    frame = pd.DataFrame({"x": [3, 3.0, "3", "a", None], "z": 1, "y": [0, 0, 0, 1, 1]})
    with pytest.raises(InputError, match=r'(?s)"x" cannot be read as one type.*--categorical x'):
        fit(frame)
    assert fit(frame, categorical="x").forest.schema.inputs[0].levels == ("3", "a")
    assert fit(frame, drop="x").forest.schema.names == ["z"]


def test_duplicate_names(fit):
    with pytest.raises(InputError, match='two columns are named "x"'):
        fit(pd.DataFrame([[1, 2, 3]], columns=["x", "x", "y"]))


@pytest.mark.parametrize("form", ["frame", "csv"])
def test_extreme_values_each_get_their_leaf(fit, tmp_path, form):
    values = [-np.inf, -1e308, 0.0, 1e-9, 2**24, 2**24 + 1, 1e308, np.inf, np.nan]
    frame = pd.DataFrame({"x": values * 20, "y": list(range(9)) * 20})
    frame.to_csv(tmp_path / "t.csv", index=False)
    forest = fit(frame if form == "frame" else tmp_path).forest
    assert forest.predict(pd.DataFrame({"x": [*values, -0.0]})).tolist() == [*range(9), 2]


def test_a_rare_value_can_be_split_off(fit):
    x = np.random.default_rng(0).normal(size=100_000)
    x[::5000] = 0.25
    forest = fit(pd.DataFrame({"x": x, "y": x == 0.25})).forest
    assert forest.predict(pd.DataFrame({"x": [0.249, 0.25, 0.251]})).tolist() == [0, 1, 0]


@pytest.mark.filterwarnings("ignore:.*too many categories")
@pytest.mark.parametrize("levels", [255, 256, 257, 4000])
def test_many_levels_are_pooled_and_reported(fit, levels):
    codes = np.arange(3 * levels) % levels
    run = fit(pd.DataFrame({"x": codes.astype(str), "y": codes % 2}), level_means=False)
    pooled = 0 if levels == 255 else 1 - 254 / levels
    assert run.summary["inputs"][0]["pooled_share"] == pytest.approx(pooled)
    assert any("pooled" in text for text in run.summary["warnings"]) == bool(pooled)


@pytest.mark.filterwarnings("ignore:.*nearly every row has a value")
def test_a_million_levels(fit):
    codes = np.arange(1_000_000)
    run = fit(pa.table({"x": pa.array(codes).cast(pa.string()), "y": codes % 2}), n_estimators=1)
    assert run.summary["inputs"][0]["pooled_share"] == 1
    assert any('"x" looks like an id' in text for text in run.summary["warnings"])


@pytest.mark.filterwarnings(
    "ignore:.*constant or empty",
    "ignore:.*differ only in case",
    "ignore:.*nearly every row has a value",
)
@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"row": range(300)}, '"row" looks like an id'),
        ({"name": [f"n{i}" for i in range(300)]}, '"name" looks like an id'),
        ({"same": "a"}, '"same" is constant'),
        ({"leak": lambda f: f["y"] == "c1"}, '"leak" alone predicts "y"'),
        ({"y": lambda f: f["x"] * 3}, '"x" alone predicts "y"'),
        ({"answer": ["Yes", "yes ", "no"] * 100}, '"answer" has values.*"Yes", "yes "'),
        ({"answer": ["Yes", "Yes.", "no"] * 100}, '"answer" has values.*"Yes", "Yes."'),
        (
            {"y": lambda f: np.select([f["x"] < 0, f["flag"] == 1], ["no", "Yes"], "yes ")},
            '"y" has values.*"Yes", "yes "',
        ),
    ],
)
def test_warnings(fit, change, warning):
    frame = make_table().drop(columns="constant")
    assert fit(frame).summary["warnings"] == []
    (found,) = fit(frame.assign(**change)).summary["warnings"]
    assert pd.Series([found]).str.contains(warning).all()


@pytest.mark.filterwarnings("ignore:.*differ only in case", "ignore:.*nearly every row has a value")
def test_titanic(fit):
    found = " ".join(fit(shared_data("tables/titanic.parquet"), "survived").summary["warnings"])
    assert 'Column "boat" alone predicts' in found
    assert 'Column "name" looks like an id' in found


@pytest.mark.parametrize("values", [[3, 4], [3.0, 4.0], ["3", "4"]])
def test_numbers_and_text_match_a_category(fit, values):
    forest = fit(pd.DataFrame({"x": [3, 4] * 20, "y": ["a", "b"] * 20}), categorical="x").forest
    assert forest.predict(pd.DataFrame({"x": values})).tolist() == ["a", "b"]


def test_an_empty_column_may_have_any_type_at_scoring(fit):
    forest = fit(pd.DataFrame({"x": [1, None] * 20, "y": ["a", "b"] * 20})).forest
    assert forest.predict(pd.DataFrame({"x": pd.Series([None], dtype="str")})).tolist() == ["b"]


@pytest.mark.filterwarnings("ignore:.*constant or empty", "ignore:The target .* is constant")
@pytest.mark.parametrize(
    ("x", "y"),
    [([1, 2], ["a", "b"]), ([1] * 6, ["a", "b"] * 3), (range(6), [*"aaaaab"]), ([1], [0.5])],
)
def test_tiny_tables_predict_among_their_targets(fit, x, y):
    frame = pd.DataFrame({"x": x, "y": y})
    assert set(fit(frame, n_estimators=10).forest.predict(frame)) <= set(y)


def test_a_model_that_declares_a_vast_header(tmp_path):
    (tmp_path / "m.forest").write_bytes(struct.pack("<8sIQ", b"\x89FOREST\n", 1, 2**60) + bytes(32))
    with pytest.raises(InputError, match="header of more than 1 GiB"):
        load(tmp_path / "m.forest")
