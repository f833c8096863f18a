from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.lakehouse import catalog_settings, iceberg_catalog


@pytest.fixture
def numbered():
    """Rows that `n` tells apart."""

    def numbered(start, stop):
        n = range(start, stop)
        a, b = [i % 7 for i in n], [100 + i for i in n]
        return pa.table({"n": n, "a": a, "b": b, "word": [f"w{i % 3}" for i in n]})

    return numbered


@pytest.fixture
def keyed():
    """Values that the name of a folder would spoil."""
    return pa.table(
        {
            "n": range(6),
            "text": ["a/b c", "50%25=é", None, "007", "__HIVE_DEFAULT_PARTITION_", "x:y?#[1]"],
            "day": [date(2031, 1, 31), None, date(1969, 12, 31)] * 2,
            "at": pa.array([datetime(2031, 1, 2, 3, 4, 5, 6, UTC), None] * 3),
            "count": pa.array([-1, 10, 2, None, 2, 2], pa.int32()),
            "flag": [True, False, None] * 2,
            "price": pa.array([Decimal("1.50"), None] * 3, pa.decimal128(20, 2)),
        }
    )


@pytest.fixture
def same(read):
    """Asserts that we read the rows of a library's scan, in partitions of any size."""

    def same(location, scan, **options):
        expected = scan.sort_by("n").to_pylist()
        assert expected
        found = read(location, **options)
        assert list(found) == scan.column_names
        assert read(location, rows=7, **options) == found
        rows = [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]
        assert sorted(rows, key=lambda row: row["n"]) == expected
        return found

    return same


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    """It is `lake` in PyIceberg's configuration, and has the namespace `sales`."""
    configuration = {"catalog": {"lake": catalog_settings(tmp_path)}}
    monkeypatch.setattr("pyiceberg.catalog._ENV_CONFIG.config", configuration)
    with iceberg_catalog(tmp_path) as catalog:
        yield catalog
