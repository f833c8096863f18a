"""A table as the driver knows it: its fragments and its filters, but none of its rows."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any, Protocol, TypeVar

from daskforest.config import ReadOptions
from daskforest.errors import InputError
from daskforest.sources.columns import MAX_COLUMNS, Column, find_column, merge_columns
from daskforest.sources.files import File, list_files
from daskforest.sources.filters import Condition, Filter, parse_filter
from daskforest.sources.formats.decoding import check_encoding
from daskforest.sources.formats.inspection import check_one_format, inspect_files, named_format
from daskforest.sources.formats.parquet import ParquetFormatReader, mark_blanks
from daskforest.sources.fragments import Fragment, NameCheck
from daskforest.sources.partitions import Batch, Partition, read_partition
from daskforest.sources.projection import Projection, distinct_columns, file_passes, table_columns
from daskforest.sources.text.cell_format import DATES
from daskforest.sources.text.inference import as_known_category, key_columns

T = TypeVar("T")

# A reader holds a page or two of every column that it reads, so wide files take several.
_COLUMNS_AT_ONCE = (128, 2048)
# Each reader parses the whole footer, so where pages are short it takes columns up to this size.
_VALUES_AT_ONCE = 1 << 22


class Inspector(Protocol):
    def __call__(self, task: Callable[[list[T]], list[Fragment]], items: list[T]) -> list[Fragment]:
        """The task's results for the items, which it may be given in several runs."""


@dataclass(frozen=True)
class Source:
    name: str
    fragments: list[Fragment]
    frames: Sequence[Any] = ()  # for each fragment, if they are no files
    conditions: tuple[Condition, ...] = ()
    version: str | None = None  # of a Delta or Iceberg table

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


@dataclass(frozen=True)
class Reader:
    """How a worker reads some columns of any partition."""

    selections: tuple[Projection, ...]

    @property
    def batch_rows(self) -> int:
        return self.selections[0].batch_rows

    def streams(self, partition: Partition, frame: Any) -> list[Iterator[Batch]]:
        return [read_partition(partition, selection, frame) for selection in self.selections]


def read_filters(options: ReadOptions) -> list[Filter]:
    today = date.today()  # Once, so that a run that passes midnight keeps its rows.
    return [parsed for text in options.filters for parsed in parse_filter(text, today)]


def filtered(source: Source, filters: Sequence[Filter]) -> Source:
    if not filters:
        return source
    columns = table_columns(source.fragments, ignored=[parsed.name for parsed in filters])
    conditions = (
        _condition(f, find_column(columns, f.name, f'filter "{f.text}"', source.name))
        for f in filters
    )
    return replace(source, conditions=tuple(conditions))


def _condition(filter: Filter, column: Column) -> Condition:
    """Against such as 2024-01, a column of months compares as it is written."""
    form = column.cell_format and column.cell_format.form
    month = "year and month"
    if form == month and all(re.fullmatch(DATES[month], value.text) for value in filter.values):
        column = as_known_category(column, (), None)
    return Condition.from_filter(filter, column)


def file_fragments(
    location: str,
    filters: Sequence[Filter],
    options: ReadOptions,
    inspector: Inspector,
    check: NameCheck | None = None,
) -> list[Fragment]:
    """Those of the location's files that the filters may pass."""
    check_encoding(options.encoding)
    files = list_files(location)
    check_one_format([(file.name, format) for file in files if (format := named_format(file))])
    keys = key_columns(files) if filters else {}
    try:
        by_key = [Condition.from_filter(f, keys[f.name]) for f in filters if f.name in keys]
        passing = [file for file in files if file_passes(file, by_key)]
    except InputError:
        # It may suit a stored column of the key's name. If not, it fails again on the rows.
        by_key = []
        passing = files
    if not passing:
        raise InputError(f"{location}: no file passes the filters. The last is {files[-1].name}.")
    task = partial(inspect_files, options=options.only(ReadOptions), check=check)
    fragments = _inspect(passing, task, inspector)
    if len(passing) < len(files):
        # A stored column outranks a key of its name, such as date=2024-01 above whole dates.
        columns = table_columns(fragments)
        stored = {column.name for column in fragments[0].columns}
        keyed = [c.column for c in by_key if c.column.name in stored]
        if any(columns[key.name].kind != key.kind for key in keyed):
            return _inspect(files, task, inspector)
    return fragments


def _inspect(
    files: list[File], task: Callable[[list[File]], list[Fragment]], inspector: Inspector
) -> list[Fragment]:
    fragments = inspector(task, files)
    check_one_format([(fragment.name, type(fragment.format_reader)) for fragment in fragments])
    if isinstance(fragments[0].format_reader, ParquetFormatReader):
        merged = merge_columns(distinct_columns(fragments))
        if conflicts := frozenset(name for name, column in merged.items() if column.error):
            return inspector(partial(mark_blanks, names=conflicts), fragments)
    return fragments
