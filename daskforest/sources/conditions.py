"""Filters applied to columns. As in SQL, a missing value meets no comparison."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.errors import InputError
from daskforest.sources.columns import INSTANTS, Column, Kind
from daskforest.sources.filters import Filter, Literal
from daskforest.sources.text.cell_format import FORMS, is_among, matches, only_where, parse
from daskforest.sources.values import as_labels, as_numbers, is_present

_ORDERS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_DAY = r"\d{4}-\d\d-\d\d"
_WANTED = {
    Kind.NUMBER: "a number",
    Kind.DURATION: "a number of seconds",
    Kind.BOOLEAN: "true or false",
    Kind.TIME: "a time like 14:30",
    **dict.fromkeys(INSTANTS, "a date like 2024-01-31 or today - 90 days"),
}


@dataclass(frozen=True)
class Condition:
    filter: Filter
    column: Column
    values: tuple[int | float | str, ...]  # times in seconds, booleans as 0 and 1

    @classmethod
    def of(cls, filter: Filter, column: Column) -> "Condition":
        try:
            values = tuple(_value(literal, column.checked()) for literal in filter.values)
        except InputError:
            raise
        except ValueError as error:
            wanted = _WANTED.get(column.kind)
            remedy = f"Compare it with {wanted}." if wanted else "It cannot be compared."
            raise InputError(
                f'Filter "{filter.text}": column "{column.name}" has type {column.type}. {remedy}'
            ) from error
        return cls(filter, column, values)

    def met(self, array: Any) -> Array:
        present, test = is_present(array), self.filter.operator
        if test.endswith("null") or not present.any():
            return ~present if test == "is null" else present
        if test in _ORDERS:
            return np.asarray(present & self._ordered(array, *_ORDERS[test]))
        found = np.zeros(len(array), bool)
        if words := tuple(value for value in self.values if isinstance(value, str)):
            found |= is_among(as_labels(array), words).to_numpy(zero_copy_only=False)
        if len(words) < len(self.values):
            numbers = self._numbers(array)
            for value in self.values:
                if not isinstance(value, str):
                    found |= numbers == value
        return np.asarray(present & (found if test in ("==", "in") else ~found))

    def may_be_met(self, ends: pa.Array) -> bool:
        """Whether any value from the first of the two ends to the second could meet it."""
        test = self.filter.operator
        if self.column.kind == Kind.TEXT and not all(isinstance(v, str) for v in self.values):
            return True  # As text, 10 lies between 1 and 2.
        if test in ("==", "in"):
            return any(
                self._with("<=", value).met(ends)[0] and self._with(">=", value).met(ends)[1]
                for value in self.values
            )
        return bool(self.met(ends).any()) or (test in ("!=", "not in") and ends[0] != ends[1])

    def _with(self, test: str, value: int | float | str) -> "Condition":
        return replace(self, filter=replace(self.filter, operator=test), values=(value,))

    def _ordered(self, array: Any, compare: Callable[[Any, Any], Any], function: str) -> Any:
        (value,) = self.values
        if not isinstance(value, str):
            if self.column.kind == Kind.TEXT:
                self._require(as_labels(array), _NUMBER, "number")
            with np.errstate(invalid="ignore"):  # NaN among long integers
                return compare(self._numbers(array), value)
        labels = as_labels(array)
        if re.match(_DAY, value):
            self._require(labels, f"{_DAY}.*", "date of the form year-month-day")
        result = pc.call_function(function, [labels, pa.scalar(value, labels.type)])
        return result.fill_null(False).to_numpy(zero_copy_only=False)

    def _require(self, labels: pa.Array, pattern: str, what: str) -> None:
        if len(others := labels.filter(pc.invert(matches(labels, pattern)))):
            raise InputError(
                f'Filter "{self.filter.text}": column "{self.column.name}" holds '
                f'"{others[0]}", which is no {what}. Correct the data or the filter.'
            )

    def _numbers(self, array: Any) -> Array:
        """In the column's own type, so that large integers and a float32 0.1 compare exactly."""
        if self.column.kind == Kind.TEXT:
            labels = as_labels(array)
            array = only_where(matches(labels, _NUMBER), labels)
            if not matches(array, r"-?\d{1,18}").false_count:
                array = array.cast(pa.int64())
        if pa.types.is_decimal(array.type) and not array.type.scale:
            return np.array([int(value or 0) for value in array.to_pylist()], object)
        if self.column.kind == Kind.TEXT and array.null_count and array.type == pa.int64():
            return np.array([np.nan if v is None else v for v in array.to_pylist()], object)
        if pa.types.is_integer(array.type) or array.type == pa.float32():
            return np.asarray(array.fill_null(0))
        return as_numbers(array)


def _value(literal: Literal, column: Column) -> int | float | str:
    text, kind = literal.text, column.kind
    if kind in (Kind.TEXT, Kind.EMPTY):
        # A bare 6 also finds the folder month=06, and 00123 is a code.
        bare = not literal.quoted and re.fullmatch(_NUMBER, text) and not re.match(r"0\d", text)
        return _number(text) if bare else text
    if kind in (Kind.NUMBER, Kind.DURATION):
        return _number(text)
    if kind == Kind.BOOLEAN:
        return ["false", "true", "0", "1"].index(text.lower()) % 2
    form = "time" if kind == Kind.TIME else "year first"
    match = re.fullmatch(FORMS[form], text)
    if kind == Kind.UNSUPPORTED or not match:
        raise ValueError(text)
    moment = parse(pa.array([text]), form)
    zone = getattr(column.type, "tz", None)
    if zone and not match["sign"] and not text.endswith(("Z", "UTC")):
        moment = pc.assume_timezone(moment, zone, ambiguous="earliest", nonexistent="latest")
    return float(as_numbers(moment)[0])


def _number(text: str) -> int | float:
    return int(text) if re.fullmatch(r"[-+]?\d{1,40}", text) else float(text)
