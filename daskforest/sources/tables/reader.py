"""Reading a table's Parquet files with the table's names and types, and without deleted rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskforest.errors import InputError
from daskforest.sources.columns import Column, Kind, describe, describe_schema
from daskforest.sources.files import File, portable_errors
from daskforest.sources.filters import Condition, Filter
from daskforest.sources.formats.parquet import (
    Description,
    Footers,
    ParquetFormatReader,
    describe_file,
)
from daskforest.sources.fragments import Fragment
from daskforest.sources.source import Inspector
from daskforest.sources.tables.live_rows import LiveRows, live_rows
from daskforest.sources.tables.snapshot import DataFile, Snapshot, TableSchema, field_id


@dataclass(frozen=True, kw_only=True)
class TableFileReader(ParquetFormatReader):
    """Columns go by the table's names here, and rows by their number among the live ones."""

    renamed: dict[str, str]  # by stored name
    casts: dict[str, pa.DataType]  # for the columns that the file has in another type
    # With their types, the values of partition columns and defaults that the file does not store.
    constants: dict[str, tuple[Any, pa.DataType]] = field(default_factory=dict)
    live: LiveRows | None = None

    def within(self, start: int, stop: int) -> "TableFileReader":
        return replace(self, live=self.live.within(start, stop)) if self.live else self

    def tables(
        self, file: File, columns: Sequence[Column], start: int, stop: int, batch_rows: int
    ) -> Iterator[pa.Table]:
        names = dict.fromkeys(column.name for column in columns)
        casts = [name for name in names if name in self.casts]
        constants = {n: pa.scalar(*self.constants[n]) for n in names if n in self.constants}
        # Statistics are in the stored type, in which a float32 0.1 would not be above 0.1.
        tested = tuple(c for c in self.conditions if c.column.name not in self.casts)
        reader = replace(self, conditions=tested)
        for table in ParquetFormatReader.tables(reader, file, columns, start, stop, batch_rows):
            if casts or constants:
                arrays = dict(zip(table.column_names, table.columns, strict=True))
                arrays |= {
                    name: _cast(arrays[name], self.casts[name], name, file) for name in casts
                }
                arrays |= {name: pa.repeat(value, len(table)) for name, value in constants.items()}
                table = pa.table(arrays)
            yield table

    def _read(
        self, file: File, names: list[str], start: int, stop: int, batch_rows: int, unit: str
    ) -> Iterator[pa.Table]:
        for table in super()._read(file, names, start, stop, batch_rows, unit):
            if self.renamed:
                table = table.rename_columns([self.renamed.get(n, n) for n in table.column_names])
            yield table

    def _rows_by_group(self, metadata: pq.FileMetaData) -> tuple[int, ...]:
        return self.live.groups if self.live else super()._rows_by_group(metadata)

    def _batches(
        self, reader: pq.ParquetReader, group: int, rows: int, leaves: list[int]
    ) -> Iterator[pa.RecordBatch]:
        batches = super()._batches(reader, group, rows, leaves)
        return self.live.among(group, batches) if self.live else batches


def _cast(values: pa.ChunkedArray, type: pa.DataType, name: str, file: File) -> pa.ChunkedArray:
    fault = f'{file.name}: column "{name}" has type {values.type}, and in the table {type}.'
    if "struct<" in str(type):  # Arrow would match the fields by name, and a table does by id.
        raise InputError(f"{fault} Nested fields are not matched, so leave the column out.")
    try:
        # The libraries cut nanoseconds off too.
        return values.cast(type, safe=not pa.types.is_timestamp(values.type))
    except pa.ArrowException as error:
        raise InputError(f"{fault} Repair the table, or pass --drop.") from error


def table_fragments(
    snapshot: Snapshot, filters: Sequence[Filter], inspector: Inspector
) -> list[Fragment]:
    """Those of its files that the filters may pass. All have the table's columns."""
    columns = describe_schema(snapshot.location, snapshot.schema.arrow)
    by_name, files = {column.name: column for column in columns}, snapshot.files
    for filter in filters:
        if filter.name in by_name:
            files = _passing(files, Condition.from_filter(filter, by_name[filter.name]))
    if not files:
        raise InputError(f"{snapshot.location}: no partition of the table passes the filters.")
    fragments = inspector(partial(_inspect, schema=snapshot.schema), files)
    return [replace(found, columns=columns, warnings=snapshot.warnings) for found in fragments]


def _passing(files: list[DataFile], condition: Condition) -> list[DataFile]:
    name, type = condition.column.name, condition.column.type
    if not any(name in file.values for file in files):
        return files
    met = condition.met(pa.array([file.values.get(name) for file in files], type))
    return [file for file, ok in zip(files, met, strict=True) if ok or name not in file.values]


@portable_errors()
def _inspect(files: list[DataFile], schema: TableSchema) -> list[Fragment]:
    footers = Footers(partial(_describe, schema))
    stored = [footers.inspect(file.file) for file in files]
    for file, fragment in zip(files, stored, strict=True):
        if file.rows not in (None, fragment.rows):
            raise InputError(
                f"{fragment.name} has {fragment.rows:,} rows, and the table's log says "
                f"{file.rows:,}. It was rewritten behind the log: restore it."
            )
    groups = {file.path: fragment.groups for file, fragment in zip(files, stored, strict=True)}
    live, fragments = live_rows(files, groups), []
    for file, fragment in zip(files, stored, strict=True):
        reader, rows = fragment.format_reader, live.get(file.path)
        assert isinstance(reader, TableFileReader)
        constants = {
            name: (value, schema.arrow.field(name).type)
            for name, value in (schema.defaults | file.values).items()
            if name not in reader.leaves and value is not None
        }
        reader = replace(reader, constants=constants, live=rows)
        sizes = rows.groups if rows else fragment.groups
        fragments.append(replace(fragment, groups=sizes, format_reader=reader))
    return fragments


def _describe(schema: TableSchema, reader: pq.ParquetReader, file: File) -> Description:
    """With no columns, since the driver has the table's."""
    stored, (_, plain) = reader.schema_arrow, describe_file(reader, file)
    names = {own.name: name for own in stored if (name := schema.name_of(own)) is not None}
    if schema.by_id and not names and all(field_id(own) is None for own in stored):
        raise InputError(
            f"{file.name} has no field ids, and the table has no name mapping for its columns. "
            "Write it again through the table."
        )
    if len(set(names.values())) < len(names):
        raise InputError(f"{file.name} stores a column of the table twice. Write it again.")
    types = {
        name: (stored.field(own).type, schema.arrow.field(name).type) for own, name in names.items()
    }
    return (), TableFileReader(
        {name: plain.leaves[own] for own, name in names.items()},
        frozenset(names[own] for own in plain.int96 & names.keys()),
        plain.texts,
        renamed={own: name for own, name in names.items() if own != name},
        casts={name: type for name, (own, type) in types.items() if not _alike(own, type)},
    )


def _alike(stored: pa.DataType, type: pa.DataType) -> bool:
    """Text is read in any of its layouts, and is quickest as a dictionary."""
    return bool(stored == type) or describe("", stored).kind == describe("", type).kind == Kind.TEXT
