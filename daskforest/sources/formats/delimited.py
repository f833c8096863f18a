"""Streaming one CSV or TSV file.

Inspection reads all of it, to cut it into chunks of whole rows and to see every value before any
type is fixed. Arrow then parses each chunk by itself, as text, so later passes can start anywhere.
"""

import io
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from csv import reader as csv_reader
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from daskforest.config import ReadOptions
from daskforest.errors import InputError
from daskforest.sources.columns import NO_HEADER, Column, Kind
from daskforest.sources.files import File
from daskforest.sources.formats.decoding import PASS_ENCODING, Text, open_text
from daskforest.sources.formats.dialect import (
    FOOTER_BYTES,
    MAX_LINE_BYTES,
    Dialect,
    footer_start,
    sniff,
)
from daskforest.sources.fragments import FormatReader, Fragment, NameCheck, in_batches, rows_only
from daskforest.sources.reading import chosen_markers
from daskforest.sources.text.cell_format import MARKERS, is_among, read_cells
from daskforest.sources.text.cell_summary import CellSummary, observe

CHUNK_BYTES = 1 << 21
_HEAD_BYTES = 1 << 20
_SMALL_BYTES = 1 << 14
_BYTES_A_COLUMN = 1 << 11
_QUOTED_MARKER = re.compile(f'"(?:{"|".join(map(re.escape, MARKERS))})"'.encode())
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class _Chunk(NamedTuple):
    start: int
    size: int
    first_row: int
    rows: int


class _RaggedError(Exception):
    """Its argument is the row, as Arrow describes it."""


def _parse(data: bytes, dialect: Dialect, wanted: Sequence[int], nulls: bool = False) -> pa.Table:
    ragged = []

    def misfit(row: Any) -> str:
        if not row.text.strip(f' \t"\x1a{dialect.separator.decode()}'):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(i) for i in range(len(dialect.names))]
    try:
        return csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=dialect.separator.decode(),
                newlines_in_values=True,
                invalid_row_handler=misfit,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[i] for i in wanted],
                null_values=MARKERS,
                strings_can_be_null=nulls,
                quoted_strings_can_be_null=False,
            ),
        )
    except pa.ArrowInvalid:
        if ragged:
            raise _RaggedError(ragged[0]) from None
        raise


def _parse_small(data: bytes, dialect: Dialect, wanted: Sequence[int]) -> list[pa.Array] | None:
    """Arrow hands every call to a thread, and waiting for that takes longer than a few rows do.

    None leaves the data to Arrow, which also knows what to say about a row of another length.
    """
    if len(data) > _SMALL_BYTES or dialect.separator == b'"':
        return None
    lines = io.StringIO(data.decode("utf-8-sig"), newline="")
    rows = list(filter(None, csv_reader(lines, delimiter=dialect.separator.decode())))
    if set(map(len, rows)) != {len(dialect.names)}:
        return None
    cells = pa.array([row[place] for place in wanted for row in rows], pa.string())
    return [cells.slice(at, len(rows)) for at in range(0, len(cells), len(rows))]


def _cells(
    data: bytes, dialect: Dialect, wanted: Sequence[int], quotes: bool
) -> list[tuple[pa.Array, pa.Array | None]]:
    """For each wanted column its cells, and which of them are markers of missing in quotes."""
    data = dialect.without_padding(data)
    columns = _parse_small(data, dialect, wanted) or [
        column.combine_chunks() for column in _parse(data, dialect, wanted).columns
    ]
    if not quotes or not _QUOTED_MARKER.search(data):
        return [(cells, None) for cells in columns]
    return [
        (cells, pc.and_(is_among(cells, MARKERS), nulled.combine_chunks().is_valid()))
        for cells, nulled in zip(columns, _parse(data, dialect, wanted, True).columns, strict=True)
    ]


def _filled_cells(
    data: bytes, dialect: Dialect, quotes: bool
) -> tuple[list[tuple[pa.Array, pa.Array | None]], int]:
    """All columns without the rows in which every cell is empty, and the number of those."""
    columns = _cells(data, dialect, range(len(dialect.names)), quotes)
    filled = pa.repeat(len(columns) == 1, len(columns[0][0]))
    for cells, _ in columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(cells), ""))
        if not filled.false_count:
            return columns, 0
    kept = [(c.filter(filled), None if q is None else q.filter(filled)) for c, q in columns]
    return kept, filled.false_count


@dataclass(frozen=True)
class TextFormatReader(FormatReader):
    dialect: Dialect
    encoding: str
    quotes: bool  # whether quotes tell text from a marker of missing
    chunks: tuple[_Chunk, ...]

    def within(self, start: int, stop: int) -> "TextFormatReader":
        first = bisect_right(self.chunks, start, key=lambda chunk: chunk.first_row + chunk.rows)
        last = bisect_left(self.chunks, stop, key=lambda chunk: chunk.first_row)
        return replace(self, chunks=self.chunks[first:last])

    def tables(
        self, file: File, columns: Sequence[Column], start: int, stop: int, batch_rows: int
    ) -> Iterator[pa.Table]:
        places = {name: i for i, name in enumerate(self.dialect.names) if name}
        columns = [column for column in columns if column.name in places]
        if not columns:
            yield from in_batches(rows_only(stop), start, stop, batch_rows)
            return
        wanted = [places[column.name] for column in columns]
        with open_text(file, None, self.encoding) as text:
            for chunk in self.within(start, stop).chunks:
                text.skip_to(chunk.start)
                cells = self._chunk(file, text.read(chunk.size) + b"\n", wanted, chunk.rows)
                arrays = [_values(c, *pair) for c, pair in zip(columns, cells, strict=True)]
                table, at = pa.table(arrays, names=[c.name for c in columns]), chunk.first_row
                yield from in_batches(table, start - at, stop - at, batch_rows)

    def _chunk(
        self, file: File, data: bytes, wanted: list[int], rows: int
    ) -> list[tuple[pa.Array, pa.Array | None]]:
        try:
            cells = _cells(data, self.dialect, wanted, self.quotes)
        except _RaggedError as error:
            raise InputError(f"{file.name} changed during the run. Run it again.") from error
        if len(cells[0][0]) == rows:
            return cells
        every, _ = _filled_cells(data, self.dialect, self.quotes)
        return [every[place] for place in wanted]


def _values(column: Column, cells: pa.Array, quoted: pa.Array | None) -> pa.Array:
    assert column.cell_format is not None
    return read_cells(cells, column.cell_format, column.type, quoted)


def _lines(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")


def _too_long(file: File, line: int) -> InputError:
    return InputError(
        f"{file.name}, line {line:,}: the row is longer than the limit of {MAX_LINE_BYTES >> 20} "
        "MiB, or has a quote that is not closed properly."
    )


def _head(text: Text, file: File) -> bytes:
    head = text.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES and _lines(head) < 10:
        head += text.read(MAX_LINE_BYTES)
        if len(head) > MAX_LINE_BYTES and not _lines(head[:MAX_LINE_BYTES]):
            raise _too_long(file, 1)
    if b"\0" in head.partition(b"\n")[0]:
        raise InputError(
            f"{file.name} is not a Parquet, CSV, TSV or SAS file. If it is text in UTF-16, pass "
            "--encoding utf-16-le or utf-16-be."
        )
    # Nearly any bytes are valid UTF-16, but those of a code page make one long line.
    if text.encoding in ("utf-16-le", "utf-16-be") and not _lines(head):
        raise InputError(f"{file.name} has no rows when read as {text.encoding}. {PASS_ENCODING}")
    return head


def _chunks(
    text: Text, head: bytes, dialect: Dialect, file: File, notes: list[str]
) -> Iterator[tuple[bytes, int]]:
    """Runs of whole rows, each with the number of its first line. Lines below go to `notes`."""
    size = min(max(CHUNK_BYTES, _BYTES_A_COLUMN * len(dialect.names)), MAX_LINE_BYTES)
    pending, line = head[dialect.start :], _lines(head[: dialect.start]) + 1
    reach, ended = size, False
    while True:
        pending += text.read(max(reach + FOOTER_BYTES - len(pending), 0))
        if not ended and (ended := len(pending) < reach + FOOTER_BYTES):
            end = footer_start(pending, dialect)
            notes += pending[end:].decode().splitlines()
            pending = pending[:end]
        if not pending:
            return
        last = len(pending) < reach
        if end := dialect.rows_end(pending + b"\n" if last else pending[:reach]):
            data, pending, reach = pending[:end], pending[end:], size
            yield data, line
            line += _lines(data)
        elif last:
            raise InputError(
                f"{file.name}, line {line:,}: a quote is not closed properly. Close it, and "
                "double each quote inside the cell."
            )
        elif reach >= MAX_LINE_BYTES:
            raise _too_long(file, line)
        else:
            reach = min(4 * reach, MAX_LINE_BYTES)


def inspect(file: File, options: ReadOptions, check: NameCheck | None = None) -> Fragment:
    markers, notes = chosen_markers(options.missing_values), list[str]()
    with open_text(file, options.encoding) as text:
        head = _head(text, file)
        dialect = sniff(head if len(head) == _HEAD_BYTES else head + b"\n", file.name)
        head[: dialect.start].decode()
        if check is not None:
            check([name for name in dialect.names if name])
        quotes = markers is None and not dialect.all_quoted
        shared = markers, dialect.separator == b";", dialect.headless
        seen = [CellSummary(*shared, i in dialect.quoted) for i in range(len(dialect.names))]
        chunks, start, count, blank, total = [], dialect.start, 0, 0, None
        for data, line in _chunks(text, head, dialect, file, notes):
            data.decode()
            try:
                columns, dropped = _filled_cells(data + b"\n", dialect, quotes)
            except _RaggedError as ragged:
                raise _ragged(ragged.args[0], data, line, file) from None
            seen = [observe(e, *pair, file.name) for e, pair in zip(seen, columns, strict=True)]
            if rows := len(columns[0][0]):
                chunks.append(_Chunk(start, len(data), count, rows))
                total = _total(columns[0][0])
            start, count, blank = start + len(data), count + rows, blank + dropped
    warnings = _warnings(file, dialect, seen, blank)
    if notes:
        warnings.append(
            f"{file.name}: the lines from {notes[0][:60]!r} on are taken for notes below the "
            "table, and are skipped."
        )
    if total:
        warnings.append(
            f'{file.name}: the last row starts with "{total}", and is read as data. '
            "Remove it if it sums up the others."
        )
    if text.encoding != "utf-8" and not text.encoding.startswith("utf") and _is_utf8(head, text):
        warnings.append(f"{file.name} looks like UTF-8, but is read as {text.encoding}.")
    described = tuple(
        Column(name, Kind.TEXT, pa.string(), cell_summary=cell_summary)
        for name, cell_summary in zip(dialect.names, seen, strict=True)
        if name
    )
    reader = TextFormatReader(dialect, text.encoding, quotes, tuple(chunks))
    # Without seeking, a chunk is reached only by decoding all before it.
    groups = tuple(chunk.rows for chunk in chunks) if text.seekable else (count,)
    return Fragment(file.name, described, groups, file, reader, tuple(warnings))


def _is_utf8(head: bytes, text: Text) -> bool:
    try:
        return not head[: head.rfind(b"\n") + 1].decode().encode(text.encoding).decode().isascii()
    except UnicodeError:
        return False


def _total(first_column: pa.Array) -> str | None:
    last: str = first_column[-1].as_py()
    alone = _TOTAL.fullmatch(last.strip()) and pc.equal(first_column, last).true_count == 1
    return last if alone else None


def _ragged(row: Any, data: bytes, line: int, file: File) -> InputError:
    found = re.search(rb"(?<![^\r\n])" + re.escape(row.text.encode()) + rb"(?![^\r\n])", data)
    place = f", line {line + _lines(data[: found.start()]):,}" if found else ""
    return InputError(
        f"{file.name}{place}: the row {row.text[:60]!r} has {row.actual_columns} cells, and the "
        f"header has {row.expected_columns}. Complete or remove it, and put quotes around cells "
        "that hold the separator."
    )


def _warnings(file: File, dialect: Dialect, seen: Sequence[CellSummary], blank: int) -> list[str]:
    warnings = [
        f"{file.name}: column {place + 1} has no name and is left out."
        for place, name in enumerate(dialect.names)
        if not name and seen[place].values
    ]
    if dialect.headless:
        warnings.append(f"{file.name}: {NO_HEADER}")
    if dialect.title_lines:
        warnings.append(
            f"{file.name}: the header is taken to be the row that starts with "
            f'"{dialect.names[0]}". What is above it is skipped.'
        )
    if blank:
        warnings.append(f"{file.name}: rows with only empty cells are skipped ({blank:,}).")
    return warnings
