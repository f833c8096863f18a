"""What it costs to read a text file in many partitions."""

import bz2
import gzip
import pickle

import pytest

from daskforest.config import ReadOptions
from daskforest.sources.files import list_files
from daskforest.sources.formats import delimited
from daskforest.sources.partitions import plan_partitions, read_partition
from daskforest.sources.projection import Projection, table_columns


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    """The fragment of a file of the numbers below `rows`, in chunks of ten rows."""
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 50)
    monkeypatch.setattr(delimited, "_BYTES_A_COLUMN", 0)

    def inspect(rows, save=bytes, encoding=None):
        text = "x\n" + "".join(f"{number:4}\n" for number in range(rows))
        (tmp_path / "t.csv").write_bytes(save(text.encode(encoding or "utf-8")))
        (file,) = list_files(str(tmp_path / "t.csv"))
        return delimited.inspect(file, ReadOptions(encoding=encoding))

    return inspect


def numbers(fragment, partitions):
    selection = Projection(tuple(table_columns([fragment]).values()), (), 100)
    batches = (batch for partition in partitions for batch in read_partition(partition, selection))
    return [number for batch in batches for number in batch.table["x"].to_pylist()]


@pytest.mark.parametrize(
    ("save", "encoding", "count"),
    [
        (bytes, None, 20),
        (gzip.compress, None, 3),
        (bz2.compress, None, 3),
        (bytes, "utf-16", 3),
        (bytes, "cp1252", 3),
    ],
)
def test_a_file_that_is_decoded_from_its_start_is_cut_seldom(inspect, save, encoding, count):
    fragment = inspect(200, save, encoding)
    partitions = plan_partitions([fragment], rows=10, most_cuts=3)
    assert len(partitions) == count
    assert numbers(fragment, partitions) == list(range(200))


@pytest.mark.parametrize("rows", [7, 10, 35])
def test_a_task_does_not_grow_with_the_file(inspect, rows):
    sizes = []
    for length in (100, 1000):
        fragment = inspect(length)
        partitions = plan_partitions([fragment], rows, None)
        assert numbers(fragment, partitions) == list(range(length))
        sizes.append(max(len(pickle.dumps(partition)) for partition in partitions))
    assert sizes[1] < 1.1 * sizes[0]
