"""Rows given as mappings. They mean what the pandas frame of the same mappings means.

Making that frame takes milliseconds, so plain values are binned here. Anything else, and so
everything that is an error, is left to the frame.
"""

import calendar
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.schema import CategoricalInput, Input, NumericInput, Schema, padded_width
from daskforest.errors import InputError
from daskforest.kernels.layout import MISSING
from daskforest.sources.columns import INSTANTS, MAX_COLUMNS, Kind
from daskforest.sources.levels import Levels
from daskforest.sources.reading import ModelReading, chosen_markers
from daskforest.sources.text.cell_format import MARKERS, numeric_codes

Row = Mapping[Any, Any]

_FLOATS = frozenset({float, np.float64, np.float32})
_INTEGERS = frozenset({int, np.int64, np.int32})
_BOOLEANS = frozenset({bool, np.bool_})
_EXACT = 2**53  # Beyond this, an integer's value depends on the type of its column.
_UNSEEN = -1


class _NotPlainError(Exception):
    """Only the frame can say what these values mean."""


def as_rows(data: Any) -> Sequence[Row] | None:
    """None unless the data is a mapping or a list."""
    if isinstance(data, Mapping):
        return [data]
    if not isinstance(data, list):
        return None
    for index, row in enumerate(data):
        if not isinstance(row, Mapping):
            raise InputError(
                f"Item {index} of the list is of type {type(row).__name__}. "
                "Give each row as a mapping of column names to values."
            )
    return data


def as_frame(rows: Sequence[Row], names: Sequence[str]) -> Any:
    import pandas as pd

    if not rows:
        return pd.DataFrame(columns=names)
    records = [dict(row) for row in rows]
    try:
        return pd.DataFrame(records)
    except OverflowError:  # An integer that no float holds.
        return pd.DataFrame(records, dtype=object)


class _Numbers:
    def __init__(self, column: NumericInput) -> None:
        self._edges: list[float] = column.edges.tolist()
        self._kind = column.kind
        self._takes_numbers = column.kind in (Kind.NUMBER, Kind.BOOLEAN)

    def bin(self, value: Any) -> int:
        kind = type(value)
        if kind in _FLOATS and self._takes_numbers:
            return bisect_left(self._edges, float(value)) if value == value else MISSING
        if _is_missing(value):
            return MISSING
        if self._takes_numbers and (kind in _BOOLEANS or _is_exact_integer(value)):
            return bisect_left(self._edges, float(value))
        if self._kind in INSTANTS:
            return bisect_left(self._edges, _seconds(value))
        if self._kind == Kind.EMPTY and (kind in _FLOATS or _label(value) is not None):
            return MISSING
        raise _NotPlainError


class _Categories:
    def __init__(self, column: CategoricalInput) -> None:
        self._codes = column.codes
        self._other = len(column.levels) if column.pooled else _UNSEEN

    def bin(self, value: Any) -> int:
        label = _label(value)
        return MISSING if label is None else self._codes.get(label, self._other)


class _CodedNumbers(_Numbers):
    """Of a text file in which some numbers meant missing."""

    def __init__(self, column: NumericInput, codes: Sequence[float]) -> None:
        super().__init__(column)
        self._codes = frozenset([*codes, *(float(np.float32(code)) for code in codes)])

    def bin(self, value: Any) -> int:
        found = super().bin(value)
        if found != MISSING and self._takes_numbers and float(value) in self._codes:
            raise _NotPlainError
        return found


class _SpeltCategories(_Categories):
    """Of a text file, whose reader knows other spellings of missing and of the levels."""

    def __init__(self, column: CategoricalInput, markers: Sequence[str]) -> None:
        super().__init__(column)
        self._known, self._levels = frozenset(column.levels), Levels(column.levels)
        self._missing = {"", *markers, *numeric_codes(markers)}

    def bin(self, value: Any) -> int:
        label = _label(value)
        if label is not None and label not in self._known:
            spellings = (label.strip(), *numeric_codes([label.strip()]))
            if not self._missing.isdisjoint(spellings) or self._levels.find(label, True) != label:
                raise _NotPlainError
        return MISSING if label is None else self._codes.get(label, self._other)


def _binner(column: Input, reading: ModelReading) -> _Numbers | _Categories:
    spelt, markers = column.name in reading.spellings, chosen_markers(reading)
    if isinstance(column, CategoricalInput):
        markers = MARKERS if markers is None else markers
        return _SpeltCategories(column, markers) if spelt else _Categories(column)
    codes = numeric_codes(markers or ()) if spelt else ()
    return _CodedNumbers(column, codes) if codes else _Numbers(column)


def _is_missing(value: Any) -> bool:
    return value is None or (type(value) is float and value != value)


def _is_exact_integer(value: Any) -> bool:
    return type(value) in _INTEGERS and -_EXACT < int(value) < _EXACT


def _seconds(value: Any) -> float:
    if type(value) is date:
        return float(calendar.timegm(value.timetuple()))
    # A pandas timestamp is a datetime, perhaps with nanoseconds or a year that Python lacks.
    if (
        isinstance(value, datetime)
        and getattr(value, "nanosecond", 0) == 0
        and (value.tzinfo is None or value.tzinfo is UTC)
        and date.min.year <= value.year <= date.max.year
    ):
        return calendar.timegm(value.timetuple()) + value.microsecond / 10**6
    raise _NotPlainError


def _label(value: Any) -> str | None:
    """As `sources.values.as_labels` spells it."""
    kind = type(value)
    if kind is str:
        try:
            value.encode()
        except UnicodeEncodeError:
            raise _NotPlainError from None
        return str(value)
    if _is_missing(value):
        return None
    if kind in _BOOLEANS:
        return "true" if value else "false"
    if _is_exact_integer(value) or (kind in _FLOATS and value.is_integer() and abs(value) < _EXACT):
        return str(int(value))
    if kind is date:
        return str(value.isoformat())
    raise _NotPlainError


def _check_one_type(values: Sequence[Any]) -> None:
    """A frame converts a column of several types, or refuses it."""
    kinds = set(map(type, values))
    if kinds <= {int, float, type(None)}:
        return
    present = [value for value in values if not _is_missing(value)]
    if len({(type(value), getattr(value, "tzinfo", None) is None) for value in present}) > 1:
        raise _NotPlainError
    # Beside a missing value these become floats, of a width that depends on pandas' version.
    if np.int32 in kinds and len(present) < len(values):
        raise _NotPlainError


class RowBinner:
    def __init__(self, schema: Schema, reading: ModelReading | None = None) -> None:
        reading = reading or ModelReading()
        self._columns = {column.name: _binner(column, reading) for column in schema.inputs}
        self._padding = [0] * (padded_width(len(schema.inputs)) - len(schema.inputs))

    def bin(self, rows: Sequence[Row]) -> tuple[Array, Counter[str]] | None:
        """The bins, and each input's rows of an unseen level. None leaves the rows to a frame."""
        columns, codes = self._columns, []
        keys = set().union(*rows)
        if not keys.issuperset(columns) or len(keys) > MAX_COLUMNS:
            return None
        # Other keys become names by their text, which may make two of them the same.
        if len(keys) > len(columns) and set(map(type, keys)) != {str}:
            return None
        try:
            for row in rows:
                codes += [column.bin(row.get(name)) for name, column in columns.items()]
                codes += self._padding
            if len(rows) > 1:
                for name in columns:
                    _check_one_type([row.get(name) for row in rows])
        except _NotPlainError:
            return None
        unseen: Counter[str] = Counter()
        if _UNSEEN in codes:
            width = len(codes) // len(rows)
            for position, name in enumerate(columns):
                if count := codes[position::width].count(_UNSEEN):
                    unseen[name] = count
            codes = [MISSING if code == _UNSEEN else code for code in codes]
        return np.frombuffer(bytearray(codes), np.uint8).reshape(len(rows), -1), unseen
