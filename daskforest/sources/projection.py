"""The columns of a table's fragments, and the one way to read a selection of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from daskforest.sources.columns import Column, Kind, merge_columns
from daskforest.sources.files import File
from daskforest.sources.filters import Condition
from daskforest.sources.fragments import Fragment, Segment, in_batches
from daskforest.sources.frames import as_table
from daskforest.sources.reading import frame_values
from daskforest.sources.text.cell_format import CellFormat, read_cells
from daskforest.sources.text.cell_summary import CellSummary
from daskforest.sources.text.inference import infer_columns, key_columns
from daskforest.sources.text.spelling import with_decimal_marks


@dataclass(frozen=True)
class Projection:
    """Which columns to read, and which rows."""

    columns: tuple[Column, ...]
    conditions: tuple[Condition, ...]
    batch_rows: int
    aliases: tuple[str, ...] = ()  # names to give the columns, of which some may be read twice

    @cached_property
    def names(self) -> list[str]:
        return list(self.aliases or (column.name for column in self.columns))

    @cached_property
    def stored(self) -> list[Column]:
        """The columns and then the tested ones, under the names that the table has for them."""
        columns = (*self.columns, *(condition.column for condition in self.conditions))
        return [c if c.stored_as is None else replace(c, name=c.stored_as) for c in columns]

    @cached_property
    def schema(self) -> pa.Schema | None:
        """That of a table which can be passed on as it is."""
        types = [column.type for column in self.columns]
        respelt = any(column.respell for column in self.columns)
        if self.conditions or respelt or any(map(_computable, types)):
            return None
        return pa.schema(zip(self.names, types, strict=True))


def distinct_columns(fragments: Sequence[Fragment]) -> list[tuple[str, tuple[Column, ...]]]:
    """Each description of columns once, with its first fragment. Empty ones have no say."""
    distinct: dict[int, tuple[str, tuple[Column, ...]]] = {}
    for fragment in [fragment for fragment in fragments if fragment.rows] or fragments:
        distinct.setdefault(id(fragment.columns), (fragment.name, fragment.columns))
    return list(distinct.values())


def table_columns(
    fragments: Sequence[Fragment], as_text: Sequence[str] = (), ignored: Sequence[str] = ()
) -> dict[str, Column]:
    """The columns of all fragments, and then those in the names of their folders.

    Those in `as_text` or `ignored` may be of a different kind in each fragment.
    """
    described = distinct_columns(fragments)
    seen: dict[str, CellSummary] = {}
    for _, stored in described:
        for column in stored:
            if column.cell_summary is not None:
                known = seen.get(column.name)
                seen[column.name] = known + column.cell_summary if known else column.cell_summary
    seen = with_decimal_marks(seen)
    if seen and fragments[0].file is not None:
        columns = infer_columns(seen, as_text)
    else:
        columns = merge_columns(described)
        for name, summary in seen.items():
            if columns[name].cell_summary is not None:
                columns[name] = replace(columns[name], cell_summary=summary)
    for name in columns.keys() & {*as_text, *ignored}:
        if columns[name].kind == Kind.TEXT:
            columns[name] = replace(columns[name], error=None)
    for key, column in key_columns(
        [fragment.file for fragment in fragments if fragment.file]
    ).items():
        columns.setdefault(key, column)
    return columns


def file_passes(file: File, conditions: Sequence[Condition]) -> bool:
    """Whether its hive keys let any row of the file meet the conditions."""
    keys = dict(file.keys)
    return all(
        condition.met(_constant(keys, condition.column, 1))[0]
        for condition in conditions
        if condition.column.name in keys
    )


def read_segment(segment: Segment, selection: Projection, frame: Any = None) -> Iterator[pa.Table]:
    """The segment's rows that meet the conditions, in order, and never an empty table.

    Every asked column is there, in the type that its file has.
    """
    columns = selection.stored
    tested = len(selection.conditions)
    unparsed = segment.file is None and any(column.cell_format for column in columns)
    span = (segment.start, segment.stop, selection.batch_rows)
    if segment.file is None or segment.format_reader is None:
        stream = in_batches(as_table(frame, [column.name for column in columns]), *span)
    else:
        stream = segment.format_reader.tables(segment.file, columns, *span)
    keys = dict(segment.file.keys) if segment.file else {}
    for table in stream:
        if not unparsed and selection.schema is not None and table.schema.equals(selection.schema):
            yield table
            continue
        # Text that is asked for twice comes twice, each time in its own spelling.
        stored: dict[str, list[Any]] = {}
        for name, array in zip(table.column_names, table.columns, strict=True):
            stored.setdefault(name, []).append(array)
        arrays = [_array(stored, keys, column, len(table)) for column in columns]
        for at, column in enumerate(columns):
            if unparsed and column.cell_format and arrays[at].null_count < len(table):
                arrays[at] = frame_values(arrays[at], column)
            if column.respell is not None:
                arrays[at] = column.respell(arrays[at])
        table = pa.table(arrays[: len(selection.columns)], names=selection.names)
        if tested:
            tests = zip(selection.conditions, arrays[-tested:], strict=True)
            table = table.filter(np.logical_and.reduce([c.met(array) for c, array in tests]))
        if len(table):
            yield table


def _computable(type: pa.DataType) -> pa.DataType | None:
    """A type to take the place of one for which Arrow lacks some functions."""
    if pa.types.is_string_view(type):
        return pa.large_string()
    return pa.float32() if pa.types.is_float16(type) else None


def _array(
    stored: Mapping[str, list[Any]], keys: Mapping[str, str | None], column: Column, rows: int
) -> Any:
    """Takes the column's next array from `stored`, or its last again."""
    waiting = stored.get(column.name, [None])
    array = waiting.pop(0) if waiting[1:] else waiting[0]
    if array is None:
        array = _constant(keys, column, rows)
    elif array.null_count == rows:
        array = pa.nulls(rows, column.type)
    better = _computable(array.type)
    return array if better is None else array.cast(better)


def _constant(keys: Mapping[str, str | None], column: Column, rows: int) -> pa.Array:
    if (text := keys.get(column.name)) is None:
        return pa.nulls(rows, column.type)
    return pa.repeat(_key_value(text, column.cell_format, column.type), rows)


@lru_cache(maxsize=4096)
def _key_value(text: str, cell_format: CellFormat | None, type: pa.DataType) -> pa.Scalar:
    cells = pa.array([text])
    if cell_format is None:  # Other files store this column.
        return cells.cast(type)[0]
    return read_cells(cells, cell_format, type)[0]
