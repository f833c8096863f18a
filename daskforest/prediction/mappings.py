"""Rows given as mappings or in a short frame, and the quick way to bin them.

Reading a frame takes milliseconds, so plain values are binned here. Anything else, and so
everything that is an error, is left to the frame.
"""

import calendar
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.calendar import Calendar, cycle_value
from daskforest.binning.level_codes import EXACT_INTEGERS, UNSEEN
from daskforest.binning.schema import CategoricalInput, NumericInput, Schema, padded_width
from daskforest.errors import InputError
from daskforest.kernels.layout import MISSING
from daskforest.sources.columns import INSTANTS, MAX_COLUMNS, Kind

Row = Mapping[Any, Any]

_FLOATS = frozenset({float, np.float64})
_INTEGERS = frozenset({int, np.int64, np.int32})
_BOOLEANS = frozenset({bool, np.bool_})
_PANDAS_NULLS = ("NAType", "NaTType")
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)?)?)?", re.ASCII
)
# Reading a frame's column takes as long as binning a few hundred plain values.
_FEW_ROWS = 64


class _NotPlainError(Exception):
    """Only the frame can say what these values mean."""


def as_rows(data: Any) -> Sequence[Row] | None:
    """The data as a list of rows, or None unless it is a mapping or a list."""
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


def few_rows(frame: Any) -> Sequence[Row] | None:
    """A short pandas frame as a list of rows; None for anything else."""
    if not (hasattr(frame, "iloc") and frame.ndim == 2 and 0 < len(frame) <= _FEW_ROWS):
        return None
    names = frame.columns.tolist()
    if set(map(type, names)) != {str} or len(set(map(str.strip, names))) < len(names):
        return None
    types = set(frame.dtypes.tolist())
    if types == {np.dtype(np.float32)}:
        values = frame.to_numpy()
    elif any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in types):
        return None  # As objects they would be widened, and a missing code would not be found.
    else:
        values = frame.to_numpy(object)
    return [dict(zip(names, row, strict=True)) for row in values]


def as_frame(rows: Sequence[Row], names: Sequence[str]) -> Any:
    """A pandas frame of the rows' own objects. Left to itself, pandas rounds a long integer."""
    import pandas as pd

    return pd.DataFrame(list(map(dict, rows)), columns=None if rows else names, dtype=object)


class _Numbers:
    def __init__(self, column: NumericInput) -> None:
        self._edges: list[float] = column.own_edges.tolist()
        self._missing = frozenset(column.missing_numbers)
        self._kind = column.kind
        self._number_types: frozenset[type] = frozenset()
        if column.kind in (Kind.NUMBER, Kind.BOOLEAN):
            floats = _FLOATS if column.missing else _FLOATS | {np.float32}
            self._number_types = floats | _BOOLEANS | _INTEGERS

    def bin(self, value: Any) -> int:
        kind = type(value)
        if kind in self._number_types:
            if kind in _INTEGERS and not -EXACT_INTEGERS < value < EXACT_INTEGERS:
                raise _NotPlainError
            number = float(value)
            if number != number or number in self._missing:
                return MISSING
            return bisect_left(self._edges, number)
        if _is_missing(value):
            return MISSING
        if self._kind in INSTANTS:
            return bisect_left(self._edges, _seconds(value))
        if self._kind == Kind.EMPTY and (kind in _FLOATS or _label(value) is not None):
            return MISSING
        raise _NotPlainError


class _Parts:
    def __init__(self, calendar: Calendar) -> None:
        self._zone = calendar.zone
        self._parts = [(part.cycle, part.edges.tolist()) for part in calendar.parts]

    def bins(self, value: Any) -> list[int]:
        if _is_missing(value):
            return [MISSING] * len(self._parts)
        local = self._zone.local_time(_seconds(value))
        return [bisect_left(edges, cycle_value(cycle, local)) for cycle, edges in self._parts]


class _Categories:
    def __init__(self, column: CategoricalInput) -> None:
        self._codes = column.codes
        self._bin_of_code = column.bin_of_code
        bins: list[int] = column.bin_of_code.tolist()
        self._bin_of_level = dict(zip(column.levels, bins, strict=False))

    def bin(self, value: Any) -> int:
        if type(value) is str and value in self._bin_of_level:
            return self._bin_of_level[value]
        label = _label(value)
        if label is None:
            return MISSING
        if type(value) is not str and self._codes.is_confusable(label):
            raise _NotPlainError
        return int(self._bin_of_code[self._codes.find(label)])


def _is_missing(value: Any) -> bool:
    kind = type(value)
    # pandas' two are known by name, since a program that has only mappings need not import it.
    return value is None or (kind is float and value != value) or kind.__name__ in _PANDAS_NULLS


def _is_whole(value: Any) -> bool:
    return type(value) in _INTEGERS and abs(int(value)) < EXACT_INTEGERS


def _seconds(value: Any) -> float:
    if type(value) is str and _ISO.fullmatch(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if type(value) is date:
        return float(calendar.timegm(value.timetuple()))
    # A pandas timestamp is a datetime, perhaps with nanoseconds or a year that Python lacks.
    if (
        isinstance(value, datetime)
        and getattr(value, "nanosecond", 0) == 0
        and date.min.year <= value.year <= date.max.year
    ):
        offset = value.utcoffset() or timedelta()
        whole = calendar.timegm(value.timetuple()) - int(offset.total_seconds())
        return whole + value.microsecond / 10**6
    raise _NotPlainError


def _label(value: Any) -> str | None:
    """The value as `sources.values.as_labels` spells it."""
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
    if kind in _INTEGERS or (kind in _FLOATS and value.is_integer() and _is_whole(int(value))):
        return str(int(value))
    if kind is date:
        return str(value.isoformat())
    raise _NotPlainError


class PlainRowBinner:
    """Bins rows of plain values, one value at a time."""

    def __init__(self, schema: Schema) -> None:
        self._columns = {
            column.name: _Numbers(column)
            if isinstance(column, NumericInput)
            else _Categories(column)
            for column in schema.inputs
        }
        self._dates = {
            column.name: _Parts(column.calendar)
            for column in schema.inputs
            if isinstance(column, NumericInput) and column.calendar is not None
        }
        self._padding = [0] * (padded_width(len(schema.columns)) - len(schema.columns))

    def bin(self, rows: Sequence[Row]) -> tuple[Array, dict[str, int]] | None:
        """The bins, and each input's rows of an unseen level. None leaves the rows to a frame."""
        columns = self._columns
        keys = set().union(*rows)
        if not keys.issuperset(columns) or len(keys) > MAX_COLUMNS:
            return None
        # Other keys become names by their text, which may make two of them the same.
        if len(keys) > len(columns) and set(map(type, keys)) != {str}:
            return None
        bins = []
        try:
            for row in rows:
                bins += [column.bin(row.get(name)) for name, column in columns.items()]
                for name, parts in self._dates.items():
                    bins += parts.bins(row.get(name))
                bins += self._padding
        except _NotPlainError:
            return None
        unseen = {}
        if UNSEEN in bins:
            width = len(bins) // len(rows)
            for position, name in enumerate(columns):
                if count := bins[position::width].count(UNSEEN):
                    unseen[name] = count
            bins = [MISSING if bin == UNSEEN else bin for bin in bins]
        return np.frombuffer(bytearray(bins), np.uint8).reshape(len(rows), -1), unseen
