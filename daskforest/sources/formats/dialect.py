"""Finding a text file's separator and header, where its rows end, and the notes below them."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from daskforest.errors import InputError
from daskforest.sources.columns import MAX_COLUMNS, NO_HEADER, check_names
from daskforest.sources.text.cell_format import MARKERS

MAX_LINE_BYTES = 16 << 20
# In order of preference: commas also occur in numbers and in prose.
_SEPARATORS = (b"\t", b";", b",", b"|")
_SAMPLE_ROWS = 100
_SAMPLE_CELLS = 20_000
_QUOTED = rb'"(?:[^"]++|"")*+"'
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,]*(?:[eE][-+]?\d+)?")
_BARE_LINE = re.compile(rb'([^"\r\n]*+)(\r\n?|\n)')
_YEAR = re.compile(r"(?:19|20)\d\d")
_BLANK = frozenset({"", *MARKERS})
FOOTER_BYTES = 1 << 12  # The last of a file, in which notes are looked for.
_LABEL = re.compile(
    r"(?:(?:data )?sources?|(?:foot)?notes?|quelle|fuente|fonte) ?:|copyright |©|[#*]+ "
    r"|\(\d+ rows?\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Dialect:
    separator: bytes
    padded: bool  # spaces follow the separators, and are no part of the cells
    all_quoted: bool = False  # so that quotes say nothing about a cell
    names: tuple[str, ...] = ()  # one for each cell of a row; some may be empty
    title_lines: int = 0
    start: int = 0  # of the rows below the header
    headless: bool = False  # the header seems to be a row of data
    quoted: frozenset[int] = frozenset()  # the columns that the writer marks as text

    @property
    def _quoted_cell(self) -> bytes:
        """A cell that spans lines must end with its quote, or a stray one would swallow rows."""
        ends = re.escape(self.separator) + rb"\r\n"
        return rb'(?:"(?:[^"\r\n]++|"")*+"|' + _QUOTED + rb"(?= *[" + ends + rb"]))"

    def rows_end(self, data: bytes) -> int:
        """Where the last complete row ends, in data that starts with a row."""
        if b'"' not in data:
            return max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        # As for Arrow, a quote is special only at the start of a cell.
        padding = b" " if self.padded else b""
        inner = rb"(?<=[^" + re.escape(self.separator) + padding + rb'\r\n])"'
        row = rb'(?:[^"\r\n]++|' + inner + b"|" + self._quoted_cell + rb")*+[\r\n]"
        whole = re.match(b"(?:" + row + b")*+", data)
        return whole.end() if whole else 0

    def cells(self, line: bytes) -> list[str]:
        """None of a blank line."""
        return [cell for row in _rows(line + b"\n", 0, self.separator) for cell in row.cells]

    def without_padding(self, data: bytes) -> bytes:
        if not self.padded:
            return data
        mark = re.escape(self.separator)
        cell = rb"(?<![^" + mark + rb"\r\n]) *+(" + _QUOTED + rb"|[^" + mark + rb"\r\n]*+)"
        return re.sub(cell, rb"\1", data)


@dataclass(frozen=True)
class _Row:
    raw: list[bytes]
    start: int
    end: int

    @cached_property
    def cells(self) -> list[str]:
        return [_unquoted(cell.strip()).decode(errors="replace").strip() for cell in self.raw]


def _unquoted(cell: bytes) -> bytes:
    quoted = len(cell) > 1 and cell[:1] == cell[-1:] == b'"'
    return cell[1:-1].replace(b'""', b'"') if quoted else cell


def _all_rows(head: bytes, start: int, separator: bytes) -> Iterator[_Row]:
    """Those that end in `head`. One that is too wide is cut."""
    mark = re.escape(separator)
    cell = re.compile(
        rb"((?: *" + _QUOTED + rb")?[^" + mark + rb"\r\n]*+)(" + mark + rb"|\r\n?|\n|\Z)"
    )
    while True:
        if match := _BARE_LINE.match(head, start):
            raw = match[1].split(separator, MAX_COLUMNS)
        else:
            raw = []
            for match in cell.finditer(head, start):
                raw.append(match[1])
                if match[2] != separator or len(raw) > MAX_COLUMNS:
                    break
        if not match or not match[2]:
            return
        yield _Row(raw, start, start := match.end())


def _rows(head: bytes, start: int, separator: bytes) -> list[_Row]:
    """The first rows that are not blank."""
    rows, cells = [], 0
    for row in _all_rows(head, start, separator):
        if b"".join(row.raw).strip(b' \t"'):
            rows.append(row)
        cells += len(row.raw)
        enough = len(rows) == _SAMPLE_ROWS or (cells > _SAMPLE_CELLS and len(rows) > 8)
        if enough or cells > 4 * MAX_COLUMNS:
            break
    return rows


def _width(rows: list[_Row]) -> tuple[int, int]:
    """How many rows have the usual number of cells, and that number."""
    widths = Counter(len(row.raw) for row in rows)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def sniff(head: bytes, name: str) -> Dialect:
    """The dialect of a file that starts with `head`. Only lines that end in it count."""
    start = 3 if head.startswith(b"\xef\xbb\xbf") else 0
    separators: tuple[bytes, ...] = _SEPARATORS
    if declared := re.compile(rb"sep=([\t -~])[\r\n]+").match(head, start):  # Excel's hint
        separators, start = (declared[1],), declared.end()
    separators = tuple(s for s in separators if s in head or s == b",") or separators
    samples = {separator: _rows(head, start, separator) for separator in separators}

    def merit(separator: bytes) -> tuple[float, bool]:
        count, width = _width(samples[separator])
        share = count / len(samples[separator]) if width > 1 else 0
        return share, not share and separator == b","

    separator = max(separators, key=merit)
    if not (rows := samples[separator]):
        raise InputError(f"{name} is empty: it has no header. Write it again, or remove it.")
    at, names = _header(rows, separator, name)
    header, body = rows[at], rows[at + 1 :]
    headless, named = bool(body) and _is_data(names, body[0].cells), list(filter(None, names))
    if headless and len(set(named)) < len(named):
        raise InputError(f"{name}: {NO_HEADER}")
    check_names(name, named)
    later = [cell for row in rows[at : at + 2] for cell in row.raw[1:] if cell]
    return Dialect(
        separator,
        padded=bool(later) and all(cell.startswith(b" ") for cell in later),
        all_quoted=all(cell.startswith(b'"') for row in body for cell in row.raw)
        and any(_NUMBER.fullmatch(cell) for row in body for cell in row.cells),
        names=tuple(names),
        title_lines=at,
        start=header.end,
        headless=headless,
        quoted=_quoted_columns([row for row in body if len(row.raw) == len(names)], separator),
    )


def _is_data(names: list[str], below: list[str]) -> bool:
    """Whether numbers head all columns of numbers, and are no years or other series."""
    pairs = zip(names, below, strict=False)
    heads = [name for name, cell in pairs if name not in _BLANK and _NUMBER.fullmatch(cell)]
    if not all(map(_NUMBER.fullmatch, heads)) or all(map(_YEAR.fullmatch, heads)):
        return False
    counted = (list(map(str, range(first, first + len(heads)))) for first in (0, 1))
    rising = len(heads) > 5 and heads == sorted(set(heads), key=lambda head: (len(head), head))
    return not rising and (len(heads) == 1 or heads not in counted)


def _quoted_columns(body: list[_Row], separator: bytes) -> frozenset[int]:
    """Those in quotes that they do not need, in a file that has numbers without."""
    if not any(b'"' in b"".join(row.raw) for row in body):
        return frozenset()
    quoted = set()
    for place, cells in enumerate(zip(*(row.raw for row in body), strict=True)):
        bare = (cell.decode(errors="replace").strip() for cell in cells if cell[:1] != b'"')
        needless = (cell[:1] == b'"' and separator not in cell for cell in cells)
        if _BLANK.issuperset(bare) and any(needless):
            quoted.add(place)
    cells_of = (cell.decode(errors="replace") for row in body for cell in row.raw)
    return frozenset(quoted if quoted and any(map(_NUMBER.fullmatch, cells_of)) else ())


def _has_row_names(header: _Row, body: list[_Row], separator: bytes) -> bool:
    """R gives them no cell in the header. After bare commas, one more is likelier a stray."""
    rows = [row for row in body if len(row.raw) == len(header.raw) + 1]
    quoted = all(row.raw[0].startswith(b'"') for row in (header, *rows))
    distinct = len({row.raw[0] for row in rows}) == len(rows) > len(body) / 2
    return distinct and (quoted or separator == b"\t")


def _header(rows: list[_Row], separator: bytes, name: str) -> tuple[int, list[str]]:
    """The first row that names most of the columns in use, and its names."""
    if (widest := max(len(row.raw) for row in rows)) > MAX_COLUMNS:
        raise InputError(f"{name} has more than {widest - 1:,} columns, which is the limit.")
    _, width = _width(rows[1:] or rows)
    full = [row for row in rows if len(row.raw) == width]
    used = {i for i in range(width) if any(row.cells[i] for row in full)}
    for at, cells in enumerate(row.cells for row in rows):
        named = {i for i, cell in enumerate(cells) if cell}
        # pandas leaves the name of its index blank.
        if named != used - {0} and (len(named) <= len(used) / 2 or _is_note(cells, used)):
            continue
        if len(cells) == width or max(named | used) < min(len(cells), width):
            return at, (cells + [""] * width)[:width]
        below = next((row.cells for row in rows[at + 1 :] if len(row.raw) == width), [])
        if any(map(_NUMBER.fullmatch, below)):
            if _has_row_names(rows[at], rows[at + 1 :], separator):
                return at, ["", *cells]
            return at, cells  # No title but a header, and reading names the first misfit row.
    return 0, rows[0].cells


def _is_note(cells: list[str], used: set[int]) -> bool:
    return cells[0].endswith(":") and sum(map(bool, cells)) < len(used)


def footer_start(data: bytes, dialect: Dialect) -> int:
    """Where the notes start in the rest of a file, or else its length.

    A short last line may be a row that was cut off, so a note must say what it is, or be words
    that a blank line sets apart.
    """
    lines = data[-FOOTER_BYTES:].splitlines(keepends=True)[len(data) > FOOTER_BYTES :]
    start = at = len(data)
    for number in range(len(lines) - 1, -1, -1):
        at -= len(lines[number])
        if not (cells := dialect.cells(lines[number])):
            continue
        short = len(cells) < len(dialect.names) or (len(cells) > 1 and not any(cells[1:]))
        if not (labelled := bool(_LABEL.match(cells[0]))) and not short:
            break
        apart = _is_set_apart(lines[:number], dialect)
        if (labelled and (short or apart)) or (apart and " " in cells[0]):
            start = at
    # Or these lines are the end of a quoted cell.
    return start if start < len(data) and dialect.rows_end(data[:start]) == start else len(data)


def _is_set_apart(above: list[bytes], dialect: Dialect) -> bool:
    """By blank lines below two full ones, since some writers leave one below every row."""
    filled = bytes(bool(dialect.cells(line)) for line in above[-6:])
    return filled.endswith(b"\0") and filled.rstrip(b"\0").endswith(b"\1\1")
