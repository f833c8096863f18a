"""Streaming one Parquet file. Dataset readers are avoided: they misread drifting files silently."""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from daskforest.errors import InputError
from daskforest.sources.columns import INSTANTS, Column, Kind, describe, describe_schema
from daskforest.sources.files import File, check_unchanged, portable_errors
from daskforest.sources.filters import Condition
from daskforest.sources.fragments import BATCH_BYTES, FormatReader, Fragment, in_batches, rows_only
from daskforest.sources.values import is_present

# One read of a small file is quicker than one for each of its columns.
_SMALL_BYTES = 1 << 18
_BUFFER_BYTES = 1 << 16
_FETCHED_BYTES = 48 << 20
_GLANCE = 256
_YEARS_1_TO_9999 = range(-62_135_596_800_000, 253_402_300_800_000)  # in milliseconds
# Those whose least and greatest values reach Python exactly.
_ORDERED = frozenset({Kind.NUMBER, Kind.BOOLEAN, Kind.TEXT, *INSTANTS})


@contextmanager
def _opened(
    file: File, leaves: Sequence[int] = (), int96_unit: str = "us"
) -> Iterator[Callable[..., pq.ParquetReader]]:
    """Makes readers that hold little more than a page of each of these leaf columns at a time."""

    def reader_of(source: Any, **settings: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        usual = {"coerce_int96_timestamp_unit": int96_unit, "page_checksum_verification": True}
        reader.open(source, **usual | {"pre_buffer": False} | settings)
        return reader

    try:
        with file.open(in_order=False) if file.remote else pa.OSFile(file.url) as source:
            if file.size <= _SMALL_BYTES:
                yield partial(reader_of, pa.BufferReader(source.read()))
            elif file.remote and leaves:
                metadata = reader_of(source).metadata
                yield partial(
                    reader_of, source, metadata=metadata, **_few_requests(metadata, leaves)
                )
            else:
                yield partial(reader_of, source, buffer_size=_BUFFER_BYTES)
        check_unchanged(file)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError) as error:
        check_unchanged(file)
        raise InputError(
            f"{file.name}: cannot be read as Parquet: {str(error).strip().rstrip('.')}. "
            "Write it again, or move it out of the data."
        ) from error


def _few_requests(metadata: pq.FileMetaData, leaves: Sequence[int]) -> dict[str, Any]:
    """How to fetch from a store: a row group's columns together if they fit, else in long runs."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    sizes = (sum(group.column(leaf).total_compressed_size for leaf in leaves) for group in groups)
    if max(sizes, default=0) <= _FETCHED_BYTES:
        return {"pre_buffer": True}
    return {"buffer_size": max(_BUFFER_BYTES, _FETCHED_BYTES // len(leaves))}


@dataclass(frozen=True)
class ParquetFormatReader(FormatReader):
    leaves: dict[str, list[int]]  # by column, the numbers of the leaf columns that store it
    int96: frozenset[str]
    texts: frozenset[int]  # the leaves whose values may have any length
    conditions: tuple[Condition, ...] = ()  # Row groups that cannot meet them are left out.

    def tables(
        self, file: File, columns: Sequence[Column], start: int, stop: int, batch_rows: int
    ) -> Iterator[pa.Table]:
        names = [name for name in dict.fromkeys(c.name for c in columns) if name in self.leaves]
        if not names:
            return in_batches(rows_only(stop), start, stop, batch_rows)
        if old := sorted(self.int96.intersection(names)):
            # Far years wrap round in microseconds, and none does in milliseconds.
            for table in self._read(file, old, start, stop, batch_rows, "ms"):
                _check_years(table, file)
        tables = self._read(file, names, start, stop, batch_rows, "us")
        text = [c.name for c in columns if c.kind == Kind.TEXT and c.name in self.leaves]
        return (_with_valid_text(table, text, file) for table in tables) if text else tables

    def _read(
        self, file: File, names: list[str], start: int, stop: int, batch_rows: int, unit: str
    ) -> Iterator[pa.Table]:
        leaves = [leaf for name in names for leaf in self.leaves[name]]
        texts = sorted(self.texts.intersection(leaves))
        with _opened(file, leaves, unit) as new_reader:
            reader = new_reader()
            metadata = reader.metadata
            edges = [0, *accumulate(self._rows_by_group(metadata))]
            overlapping = [
                i for i, at in enumerate(edges[:-1]) if max(at, start) < min(edges[i + 1], stop)
            ]
            batch_rows = min(batch_rows, edges[-1])
            fitting = {
                group: _fitting_rows(new_reader, metadata, group, texts, batch_rows)
                for group in passing_groups(reader, overlapping, self.conditions, self.leaves)
            }
            whole = len(fitting) == metadata.num_row_groups and edges[-1] == stop - start
            if whole and metadata.num_rows == edges[-1] <= min(fitting.values(), default=0):
                yield reader.read_all(leaves, use_threads=False)
                return
            for group, rows in fitting.items():
                at = edges[group]
                for batch in self._batches(reader, group, rows, leaves):
                    yield from in_batches(
                        pa.Table.from_batches([batch]), start - at, stop - at, rows
                    )
                    at += batch.num_rows
                    if at >= stop:
                        break

    def _rows_by_group(self, metadata: pq.FileMetaData) -> tuple[int, ...]:
        return _group_rows(metadata)

    def _batches(
        self, reader: pq.ParquetReader, group: int, rows: int, leaves: list[int]
    ) -> Iterator[pa.RecordBatch]:
        yield from reader.iter_batches(rows, [group], leaves, use_threads=False)


def _group_rows(metadata: pq.FileMetaData) -> tuple[int, ...]:
    return tuple(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))


def _fitting_rows(
    new_reader: Callable[..., pq.ParquetReader],
    metadata: pq.FileMetaData,
    group: int,
    texts: list[int],
    rows: int,
) -> int:
    """Up to `rows` of a row group, as long as their text is likely to stay within BATCH_BYTES."""
    stored = metadata.row_group(group)
    size = sum(stored.column(leaf).total_uncompressed_size for leaf in texts)
    if size * rows <= BATCH_BYTES:
        return rows
    rows = min(rows, max(1, BATCH_BYTES * stored.num_rows // size))
    # The footer counts a repeated value once. Such values are in the group's dictionary, which
    # comes whole with its first rows. Arrow makes no dictionary of delta encodings.
    coded = [leaf for leaf in texts if "DELTA" not in str(stored.column(leaf).encodings)]
    reader = new_reader(metadata=metadata, read_dictionary=coded)
    first = islice(reader.iter_batches(min(rows, _GLANCE), [group], texts, use_threads=False), 1)
    width = sum(_width(column) for batch in first for column in batch.columns)
    return min(rows, max(1, BATCH_BYTES // max(width, 1)))


def _width(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type):
        return int(pc.max(pc.binary_length(column.dictionary)).as_py() or 0)
    return int(column.nbytes // len(column))


def _with_valid_text(table: pa.Table, names: list[str], file: File) -> pa.Table:
    for name in names:
        try:
            table[name].validate(full=True)
        except pa.ArrowInvalid as error:
            raise InputError(
                f'{file.name}: column "{name}" holds text that is not UTF-8. Write the file '
                "again, or leave the column out with --drop."
            ) from error
    return table


def _check_years(table: pa.Table, file: File) -> None:
    for name, values in zip(table.column_names, table.columns, strict=True):
        ends = pc.min_max(values.cast(pa.int64())).as_py().values()
        if any(end is not None and end not in _YEARS_1_TO_9999 for end in ends):
            raise InputError(
                f'{file.name}: column "{name}" holds a timestamp outside the years 1 to 9999. '
                "Correct it, or leave the column out with --drop."
            )


Description = tuple[tuple[Column, ...], ParquetFormatReader]


class Footers:
    """Inspects files. Those with one schema share one description, which keeps the list small."""

    def __init__(self, describe: Callable[[Any, File], Description] | None = None) -> None:
        self._describe = describe or describe_file
        self._schema: pq.ParquetSchema | None = None
        self._notes: dict[bytes, bytes] | None = None
        self._described: Description

    def inspect(self, file: File) -> Fragment:
        with _opened(file) as new_reader:
            reader = new_reader()
            metadata = reader.metadata
            groups = _group_rows(metadata)
            schema, notes = metadata.schema, metadata.metadata
            if self._schema is None or notes != self._notes or not schema.equals(self._schema):
                described = self._describe(reader, file)
                if self._schema is None or described != self._described:
                    self._described = described
                self._schema, self._notes = schema, notes
        return Fragment(file.name, self._described[0], groups, file, self._described[1])


def describe_file(reader: pq.ParquetReader, file: File) -> Description:
    categories = _written_as_categories(reader)
    columns = tuple(
        replace(column, dictionary=True) if column.name in categories else column
        for column in describe_schema(file.name, reader.schema_arrow)
    )
    leaves: dict[str, list[int]] = {}
    for leaf, path in enumerate(reader.column_paths):
        leaves.setdefault(path[0], []).append(leaf)
    int96 = frozenset(
        column.name
        for column in columns
        if column.kind == Kind.TIMESTAMP
        and reader.metadata.schema.column(leaves[column.name][0]).physical_type == "INT96"
    )
    unbounded = (column.name for column in columns if column.kind in (Kind.TEXT, Kind.UNSUPPORTED))
    texts = frozenset(leaf for name in unbounded for leaf in leaves.get(name, ()))
    return columns, ParquetFormatReader(leaves, int96, texts)


def _written_as_categories(reader: pq.ParquetReader) -> set[str]:
    """By the writer's notes. Arrow itself restores only categories of text."""
    with suppress(KeyError, TypeError, ValueError):
        if written := (reader.metadata.metadata or {}).get(b"ARROW:schema"):
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
            return {field.name for field in schema if pa.types.is_dictionary(field.type)}
        noted = reader.schema_arrow.pandas_metadata["columns"]
        return {column["name"] for column in noted if column["pandas_type"] == "categorical"}
    return set()


@portable_errors()
def mark_blanks(fragments: Sequence[Fragment], names: frozenset[str]) -> list[Fragment]:
    """Find out which of the named columns hold only nulls: writers give those any type."""

    def marked(fragment: Fragment, column: Column) -> Column:
        if column.name not in names or fragment.file is None or fragment.format_reader is None:
            return column
        tables = fragment.format_reader.tables(fragment.file, [column], 0, fragment.rows, 4096)
        blank = all(t[0].is_null(nan_is_null=True).to_numpy().all() for t in tables)
        return replace(column, blank=blank)

    return [
        replace(fragment, columns=tuple(marked(fragment, c) for c in fragment.columns))
        for fragment in fragments
    ]


def passing_groups(
    reader: pq.ParquetReader,
    groups: Sequence[int],
    conditions: Sequence[Condition],
    leaves: Mapping[str, list[int]],
) -> list[int]:
    """Those of the groups in which some row may meet all conditions."""
    for condition in (c for c in conditions if c.column.name in leaves):
        name = condition.column.name
        own_name = reader.column_paths[leaves[name][0]][0]  # A table may have renamed it.
        stored = describe(name, reader.schema_arrow.field(own_name).type)
        # A number that is read as text has another order, and float16 is compared as float32.
        alike = {stored.kind, condition.column.kind} in ({stored.kind}, INSTANTS)
        if alike and stored.kind in _ORDERED and stored.type != pa.float16():
            chunks = {i: reader.metadata.row_group(i).column(leaves[name][0]) for i in groups}
            groups = [i for i in groups if _may_pass(condition, chunks[i], stored.type)]
    return list(groups)


def _may_pass(condition: Condition, chunk: pq.ColumnChunkMetaData, type: pa.DataType) -> bool:
    if (statistics := chunk.statistics) is None:
        return True
    if condition.filter.operator == "is null":
        # NaN is missing too, and the statistics do not count it.
        return bool(statistics.null_count != 0 or pa.types.is_floating(type))
    if not statistics.has_min_max:
        return bool(statistics.null_count != chunk.num_values)
    try:
        ends = pa.array([statistics.min, statistics.max], type)
        return not is_present(ends).all() or condition.may_be_met(ends)
    except (ValueError, OverflowError, pa.ArrowException):
        return True  # Text may be cut short, or a year beyond Python's. The rows will tell.
