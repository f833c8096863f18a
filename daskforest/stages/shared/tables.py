"""A source table as the driver knows it: its parts and partitions, but none of its rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import pyarrow as pa

from daskforest.binning.roles import find_column
from daskforest.cluster.pool import Handle, Pool
from daskforest.config import ClusterOptions, ReadOptions
from daskforest.errors import InputError
from daskforest.sources.columns import MAX_COLUMNS, Column, merge_columns
from daskforest.sources.conditions import Condition
from daskforest.sources.files import File, list_files
from daskforest.sources.filters import Filter, parse_filter
from daskforest.sources.formats.decoding import check_encoding
from daskforest.sources.formats.inspection import check_one_format, inspect_files, named_format
from daskforest.sources.formats.parquet import ParquetFormatReader, mark_blanks
from daskforest.sources.fragments import Fragment
from daskforest.sources.frames import as_table, inspect_frame
from daskforest.sources.inference import key_columns
from daskforest.sources.partitions import Batch, Partition, plan_partitions, read_partition
from daskforest.sources.selection import Selection, distinct_columns, file_passes, table_columns
from daskforest.stages.shared.plan import Budget

# A reader holds a page or two of every column that it reads, so wide files take several.
_COLUMNS_AT_ONCE = (128, 2048)
# Each reader parses the whole footer, so where pages are short it takes columns up to this size.
_VALUES_AT_ONCE = 1 << 22


def is_partitioned(data: Any) -> bool:
    """A Dask frame, or the partitions that an estimator has made of its arguments."""
    return hasattr(type(data), "to_delayed")


@dataclass(frozen=True)
class Source:
    name: str
    fragments: list[Fragment]
    frames: list[Any]  # for each part that is no file: an Arrow table, or a handle
    conditions: tuple[Condition, ...] = ()

    @property
    def rows(self) -> int:
        """Before any row is filtered out."""
        return sum(fragment.rows for fragment in self.fragments)

    @property
    def columns_at_once(self) -> int:
        """Text and SAS files are decoded a row at a time, so more streams would gain nothing."""
        format_reader = self.fragments[0].format_reader
        if format_reader is not None and not isinstance(format_reader, ParquetFormatReader):
            return MAX_COLUMNS
        longest = max(size for fragment in self.fragments for size in (1, *fragment.groups))
        return min(max(_VALUES_AT_ONCE // longest, _COLUMNS_AT_ONCE[0]), _COLUMNS_AT_ONCE[1])


def open_source(pool: Pool, data: Any, options: ReadOptions, name: str) -> Source:
    """Look at a location, a pandas or Dask frame, or an Arrow table."""
    today = date.today()  # Once, so that a run that passes midnight keeps its rows.
    filters = [found for text in options.filters for found in parse_filter(text, today)]
    check_encoding(options.encoding)
    if isinstance(data, str):
        source = Source(data, _file_fragments(pool, data, filters, options), [])
    else:
        source = _open_frame(pool, data, name)
    if not filters:
        return source
    columns = table_columns(source.fragments, ignored=[found.name for found in filters])
    conditions = (
        Condition.of(f, find_column(columns, f.name, f'filter "{f.text}"')) for f in filters
    )
    return replace(source, conditions=tuple(conditions))


def _file_fragments(
    pool: Pool, location: str, filters: Sequence[Filter], options: ReadOptions
) -> list[Fragment]:
    files = list_files(location)
    check_one_format([(file.name, format) for file in files if (format := named_format(file))])
    keys = key_columns(files) if filters else {}
    try:
        by_key = [Condition.of(f, keys[f.name]) for f in filters if f.name in keys]
        passing = [file for file in files if file_passes(file, by_key)]
    except InputError:
        # It may suit a stored column of the key's name. If not, it fails again on the rows.
        by_key, passing = [], files
    if not passing:
        raise InputError(f"{location}: no file passes the filters. The last is {files[-1].name}.")
    fragments = _inspect(pool, passing, options)
    if len(passing) < len(files):
        # A stored column outranks a key of its name, such as date=2024-01 above whole dates.
        columns = table_columns(fragments)
        stored = {column.name for column in fragments[0].columns}
        keyed = [c.column for c in by_key if c.column.name in stored]
        if any(columns[key.name].kind != key.kind for key in keyed):
            return _inspect(pool, files, options)
    return fragments


def _inspect(pool: Pool, files: list[File], options: ReadOptions) -> list[Fragment]:
    fragments = _in_shares(pool, inspect_files, files, options)
    check_one_format([(fragment.name, type(fragment.format_reader)) for fragment in fragments])
    if isinstance(fragments[0].format_reader, ParquetFormatReader):
        merged = merge_columns(distinct_columns(fragments))
        if conflicts := frozenset(name for name, column in merged.items() if column.error):
            return _in_shares(pool, mark_blanks, fragments, conflicts)
    return fragments


def _in_shares(
    pool: Pool, task: Callable[..., list[Fragment]], items: Sequence[Any], argument: Any
) -> list[Fragment]:
    def step() -> list[list[Fragment]]:
        size = -(-len(items) // len(pool.threads))
        shares = zip(pool.threads, range(0, len(items), size), strict=False)
        return pool.gather([pool.submit(w, task, items[i : i + size], argument) for w, i in shares])

    return [fragment for share in pool.attempt("reading footers", step) for fragment in share]


def _open_frame(pool: Pool, data: Any, name: str) -> Source:
    if not is_partitioned(data):
        table = as_table(data)
        return Source(name, [inspect_frame(table, name)], [table])
    frames = pool.adopt(data)

    def inspect_frames() -> list[Fragment]:
        threads = pool.threads
        return pool.gather(
            [
                pool.submit(
                    threads[i % len(threads)], inspect_frame, frame, f"{name}, partition {i}"
                )
                for i, frame in enumerate(frames)
            ]
        )

    return Source(name, pool.attempt("computing the frame", inspect_frames), frames)


@dataclass(frozen=True)
class Reader:
    """How a worker reads some columns of any partition."""

    selections: tuple[Selection, ...]

    def streams(self, partition: Partition, frame: Any) -> list[Iterator[Batch]]:
        return [read_partition(partition, selection, frame) for selection in self.selections]


@dataclass(frozen=True)
class PartitionedTable:
    source: Source
    partitions: list[Partition]
    budget: Budget

    @classmethod
    def of(
        cls, source: Source, budget: Budget, options: ClusterOptions, inputs: int
    ) -> "PartitionedTable":
        rows = options.partition_rows or budget.partition_rows()
        # Read in several streams, a partition is binned whole, so its size must be bounded.
        bounded = inputs > source.columns_at_once
        if bounded:
            rows = min(rows, budget.partition_rows())
        most_cuts = None if bounded or options.partition_rows else budget.threads
        return cls(source, plan_partitions(source.fragments, rows, most_cuts), budget)

    def reader(self, always: Sequence[Column], inputs: Sequence[Column] = ()) -> Reader:
        """Every stream has the `always` columns, and its share of the inputs."""
        selections, step = [], self.source.columns_at_once
        for start in range(0, max(len(inputs), 1), step):
            columns = {c.name: c for c in (*always, *inputs[start : start + step])}
            rows = self.budget.batch_rows(len(columns))
            selections.append(Selection(tuple(columns.values()), self.source.conditions, rows))
        return Reader(tuple(selections))

    def submit(
        self, pool: Pool, worker: str, task: Callable[..., Any], partition: Partition, *rest: Any
    ) -> Handle:
        """Run task(partition, frame, *rest)."""
        frame = None if partition.frame is None else self.source.frames[partition.frame]
        if isinstance(frame, pa.Table):
            (segment,) = partition.segments
            frame = pool.send(worker, frame.slice(segment.start, partition.rows))
            partition = replace(
                partition, segments=(replace(segment, start=0, stop=partition.rows),)
            )
        return pool.submit(worker, task, partition, frame, *rest)

    def spread(self, pool: Pool) -> Iterator[tuple[str, Partition]]:
        threads = pool.threads
        return ((threads[p.index % len(threads)], p) for p in self.partitions)
