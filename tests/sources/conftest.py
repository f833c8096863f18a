import pyarrow as pa
import pytest

import daskforest
from daskforest.cluster.threads import thread_pool
from daskforest.config import ReadOptions
from daskforest.resident import source as tables
from daskforest.sources.columns import Kind
from daskforest.sources.partitions import plan_partitions, read_partition
from daskforest.sources.projection import Projection, table_columns
from daskforest.sources.tables.pinning import pinned
from tests.helpers import NO_TRIAL


@pytest.fixture(autouse=True)
def _on_threads(on_threads):
    """Files are read on threads here, which saves starting a cluster for each."""


@pytest.fixture(scope="session")
def read():
    """A table's values by column, as training reads them, in partitions of `rows` rows."""

    def read(data, rows=1000, categorical=(), version=None, **options):
        data = data if hasattr(data, "columns") else pinned(str(data), version)
        with thread_pool(2, None) as pool:
            source = tables.open_source(pool, data, ReadOptions(**options), "The frame")
        found = table_columns(source.fragments, categorical).values()
        columns = tuple(c.checked() for c in found if c.checked().kind != Kind.UNSUPPORTED)
        values = {column.name: [] for column in columns}
        selection = Projection(columns, source.conditions, rows)
        for partition in plan_partitions(source.fragments, rows, None) if columns else ():
            frame = None if partition.frame is None else source.frames[partition.frame]
            for batch in read_partition(partition, selection, frame):
                for name in values:
                    values[name] += batch.table[name].to_pylist()
        return values

    return read


@pytest.fixture
def fit():
    """A run of two trees."""

    def fit(data, target="y", **options):
        return daskforest.train(data, target, **NO_TRIAL | {"n_estimators": 2} | options)

    return fit


@pytest.fixture
def score(cli, tmp_path):
    """What `daskforest score` writes for a run, and what it prints to standard error."""
    import pyarrow.parquet as pq

    def score(run, data, *flags):
        folder = tmp_path / f"scoring {len(list(tmp_path.iterdir()))}"
        run.save(folder / "run")
        arguments = ("--data", data, "--out", folder / "out", "--no-prefect", *flags)
        status, _, err = cli("score", folder / "run", *arguments)
        if status:
            assert status == 2
            return None, " ".join(err.split())
        parts = sorted((folder / "out").glob("*.parquet"))
        return pa.concat_tables(map(pq.read_table, parts)).to_pydict(), " ".join(err.split())

    return score
