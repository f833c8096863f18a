"""Free text does not swell batches or the sample, and a frequent long value keeps its bin."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskforest.binning import sample
from daskforest.binning.cuts import choose_levels
from daskforest.sources import partitions
from daskforest.sources.files import list_files
from daskforest.sources.formats import parquet
from daskforest.sources.formats.parquet import Footers
from daskforest.sources.fragments import Segment
from daskforest.sources.projection import Projection, read_segment
from tests.helpers import write_parts

LONG = "a standard letter " * 28


@pytest.fixture
def notes():
    """Of 20,000 notes, 400 are one long letter, 300 short ones come 30 times, and the rest once."""
    texts = [LONG] * 400 + [f"short {number}" for number in range(300)] * 30
    texts += [f"{number:05d}{'.' * 995}" for number in range(20_000 - len(texts))]
    frame = pd.DataFrame({"note": np.random.default_rng(0).permutation(np.array(texts, object))})
    return frame.assign(y=frame["note"] == LONG, key=frame["note"].str[::-1])


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_long_values_are_sampled_less_and_ranked_as_they_occur(fit, notes, tmp_path, monkeypatch):
    sizes, choose = [], sample.choose_levels

    def measured(drawn, *rest):
        sizes.append(drawn.nbytes)
        return choose(drawn, *rest)

    monkeypatch.setattr(sample, "choose_levels", measured)
    monkeypatch.setattr(sample, "_LABEL_BYTES", 0)
    forest = fit(notes, drop=["key"]).forest
    assert LONG in forest.schema.inputs[0].levels
    assert sizes[0] < 20_000 * (sample._SHORT_LABEL + 8) < notes["note"].str.len().sum() / 7
    files = write_parts(notes, tmp_path / "data", [777])
    assert fit(files, drop=["key"], partition_rows=3000).forest.fingerprint == forest.fingerprint


def test_a_long_value_that_is_drawn_less_often_than_short_ones_still_outranks_them():
    drawn = pd.Series([LONG] * 2 + [f"{number}" for number in range(300)] * 10)
    labels = pa.array(drawn, pa.large_string())
    assert LONG in choose_levels(labels, None, longest=64)  # 2 draws stand for 16.
    assert LONG not in choose_levels(labels, None, longest=len(LONG))


@pytest.mark.parametrize(
    ("texts", "writing"),
    [
        ("distinct", {}),
        ("long only later", {}),
        ("repeated", {}),
        ("repeated", {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}),
        ("repeated after nulls", {}),
        ("repeated after nulls", {"row_group_size": 6000}),
        ("repeated after nulls", {"max_rows_per_page": 100, "data_page_version": "2.0"}),
        ("few and huge", {}),
    ],
)
def test_batches_are_cut_by_bytes(notes, texts, writing, tmp_path, monkeypatch):
    if texts.startswith("repeated"):
        notes["note"] = LONG
    if texts == "repeated after nulls":
        notes.loc[:7000, "note"] = None
    if texts == "few and huge":
        notes = notes[:1000].assign(note=LONG * 20)
    if texts == "long only later":
        notes.loc[:1000, "note"] = "short"
    for module in (parquet, partitions):
        monkeypatch.setattr(module, "BATCH_BYTES", 1_000_000)
    notes.to_parquet(tmp_path / "notes.parquet", **writing)
    (file,) = list_files(str(tmp_path / "notes.parquet"))
    fragment = Footers().inspect(file)
    segment = Segment(fragment.name, file, 0, fragment.rows, fragment.format_reader)
    batches = read_segment(segment, Projection(fragment.columns[:1], (), fragment.rows))
    tables = list(partitions.coalesced(batches, fragment.rows))
    assert pa.concat_tables(tables)["note"].to_pylist() == pa.array(notes["note"]).to_pylist()
    assert max(table.nbytes for table in tables) < 2_500_000


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_long_ids_are_written_in_several_blocks(fit, score, notes, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1_000_000)
    monkeypatch.setattr(partitions, "BATCH_BYTES", 1)
    monkeypatch.setattr("daskforest.binning.blocks._COPIED_BYTES", 1)
    notes.to_parquet(tmp_path / "notes.parquet")
    run = fit(tmp_path / "notes.parquet", id=["key"], oob_predictions=True)
    found, _ = score(run, tmp_path / "notes.parquet")
    assert found["key"] == list(notes["key"])
    assert found["P_ytrue"] == list(run.forest.predict_proba(notes)[:, 1])
    whole = fit(notes, id=["key"], oob_predictions=True).oob_predictions
    pd.testing.assert_frame_equal(run.oob_predictions, whole)
