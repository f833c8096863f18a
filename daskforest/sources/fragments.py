"""The fragments of a table, each a file or a frame in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from daskforest.sources.columns import Column
from daskforest.sources.files import File

# Batches are planned in rows, and cut short where long text would make them larger than this.
BATCH_BYTES = 16 << 20
# Takes the names in a header, and may refuse them before the whole file is read.
NameCheck = Callable[[Sequence[str]], None]


class FormatReader(Protocol):
    """What a file's format needs to know in order to read rows from it."""

    def tables(
        self, file: File, columns: Sequence[Column], start: int, stop: int, batch_rows: int
    ) -> Iterator[pa.Table]:
        """Rows start to stop, with those of the columns that the file has."""

    def within(self, start: int, stop: int) -> "FormatReader":
        """A reader that knows enough for these rows. It travels with every task on them."""
        return self


@dataclass(frozen=True)
class Fragment:
    """What a file or frame holds."""

    name: str
    columns: tuple[Column, ...]
    # The sizes of the runs of rows that can be read without reading those before them.
    groups: tuple[int, ...]
    file: File | None = None
    format_reader: FormatReader | None = None
    warnings: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return sum(self.groups)


@dataclass(frozen=True)
class Segment:
    """Some consecutive rows of a fragment."""

    name: str
    file: File | None
    start: int
    stop: int
    format_reader: FormatReader | None = None


def rows_only(rows: int) -> pa.Table:
    """A table that has a length and no columns."""
    return pa.table({"": pa.nulls(rows)}).select([])


def in_batches(table: pa.Table, start: int, stop: int, batch_rows: int) -> Iterator[pa.Table]:
    """Those of the rows start to stop that the table has."""
    stop = min(stop, len(table))
    for at in range(max(start, 0), stop, batch_rows):
        rows = min(batch_rows, stop - at)
        yield table if rows == len(table) else table.slice(at, rows)
