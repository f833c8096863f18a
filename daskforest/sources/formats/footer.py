"""Telling the notes below a table from its rows."""

import re

from daskforest.sources.formats.dialect import Dialect

FOOTER_BYTES = 1 << 12  # The last of a file, in which notes are looked for.
_LABEL = re.compile(
    r"(?:(?:data )?sources?|(?:foot)?notes?|quelle|fuente|fonte) ?:|copyright |©|[#*]+ "
    r"|\(\d+ rows?\b",
    re.IGNORECASE,
)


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
