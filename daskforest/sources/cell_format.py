"""The ways in which text spells numbers, dates and missing values, and how each is read.

A form is a pattern that whole cells match. Patterns are valid in both Python's `re` and RE2.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array

# What programs write for a missing value. "None", "?" and "-" are real categories too often.
MARKERS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "\\N", ".")

_SPACES = " \u00a0\u202f'’"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = r"(?P<H>[01]?\d|2[0-3]):(?P<M>[0-5]\d)(?::(?P<S>[0-5]\d(?:\.\d+)?))?(?: ?(?P<p>[AP]M))?"
_ZONE = r"(?: ?(?:Z|UTC|(?P<sign>[+-])(?P<zH>\d\d)(?::?(?P<zM>\d\d))?))?"
_LATER = f"(?:[T :]{_CLOCK}{_ZONE})?"


def _number(decimal: str, thousands: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return f"[-+−]?(?:{digits}|(?i:inf|infinity|nan))"


NUMBERS = {
    "integer": r"[-+]?\d+",
    "whole": r"[-+]?\d{1,15}(?:\.0*)?",
    "point": _number(".", ","),
    "comma": _number(",", "."),
}
DATES = {
    "year first": rf"(?P<y>\d{{4}})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?){_LATER}",
    "day first": rf"(?P<d>\d\d?)[-/.](?P<m>\d\d?)[-/.](?P<y>\d{{4}}){_LATER}",
    "month first": rf"(?P<m>\d\d?)[-/](?P<d>\d\d?)[-/](?P<y>\d{{4}}){_LATER}",
    "named month": rf"(?P<d>\d\d?)[- ]?(?P<m>[A-Za-z]{{3}})[a-z]*[- ]?(?P<y>\d{{4}}){_LATER}",
}
FORMS = {**NUMBERS, **DATES, "time": _CLOCK, "boolean": "(?i:true|false)"}


@dataclass(frozen=True)
class CellFormat:
    form: str  # a key of FORMS, or "text"
    missing: tuple[str, ...]  # besides the empty cell


def matches(text: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{pattern})$")


def is_among(text: pa.Array, words: tuple[str, ...]) -> pa.Array:
    return pc.is_in(text, value_set=pa.array(words, text.type))


def only_where(mask: pa.Array, text: pa.Array) -> pa.Array:
    return pc.if_else(mask, text, pa.scalar(None, text.type))


def read_cells(
    cells: pa.Array, cell_format: CellFormat, type: pa.DataType, quoted: pa.Array | None = None
) -> pa.Array:
    """The cells' values. Markers that `quoted` points out stay text in a column of text."""
    if pa.types.is_null(type):
        return pa.nulls(len(cells))
    trimmed = pc.utf8_trim_whitespace(cells)
    present = pc.invert(is_among(trimmed, ("", *cell_format.missing)))
    if cell_format.form == "text":
        return only_where(present if quoted is None else pc.or_(present, quoted), cells)
    return parse(only_where(present, trimmed), cell_format.form).cast(type)


def parse(text: pa.Array, form: str) -> pa.Array:
    """Text that matches the form, as values. Raises ArrowInvalid for such as 30 February."""
    if form == "boolean":
        return pc.equal(pc.utf8_lower(text), "true")
    if form == "integer":
        return pc.utf8_ltrim(text, "+").cast(pa.int64())
    if form in NUMBERS:
        return _floats(text, form)
    fields = pc.extract_regex(text, f"^{FORMS[form]}$")
    parts = dict(zip(fields.type.names, fields.flatten(), strict=True))
    absent = text.is_null().to_numpy(zero_copy_only=False)
    if form == "time":
        return pa.array(_microseconds(parts), pa.time64("us"), mask=absent)
    if form == "named month":
        month = pc.index_in(pc.utf8_lower(parts["m"]), value_set=pa.array(_MONTHS))
        parts["m"] = pc.add(month.fill_null(-1), 1).cast(pa.string())
    padded = (pc.utf8_lpad(parts[name], 2, "0") for name in "md")
    days = pc.binary_join_element_wise(parts["y"], *padded, "-").cast(pa.date32())
    midnight = days.view(pa.int32()).fill_null(0).to_numpy().astype(np.int64) * 86_400_000_000
    west = pc.equal(parts["sign"], "-").fill_null(False).to_numpy(zero_copy_only=False)
    offset = np.where(west, -60e6, 60e6) * (60 * _field(parts["zH"]) + _field(parts["zM"]))
    ticks = midnight + _microseconds(parts) - offset.astype(np.int64)
    return pa.array(ticks, pa.timestamp("us"), mask=absent)


def _floats(text: pa.Array, form: str) -> pa.Array:
    if form == "comma":
        text = pc.replace_substring(pc.replace_substring(text, ".", ""), ",", ".")
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        text = pc.replace_substring_regex(text, f"[,{_SPACES}]", "")
        return pc.replace_substring(text, "−", "-").cast(pa.float64())


def _field(digits: pa.Array) -> Array:
    numbers: Array = pc.utf8_lpad(digits.fill_null(""), 1, "0").cast(pa.float64()).to_numpy()
    return numbers


def _microseconds(parts: dict[str, pa.Array]) -> Array:
    hours, half = _field(parts["H"]), parts["p"].fill_null("").to_numpy(zero_copy_only=False)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "PM"))
    seconds = 3600 * hours + 60 * _field(parts["M"]) + _field(parts["S"])
    ticks: Array = np.round(seconds * 1e6).astype(np.int64)
    return ticks
