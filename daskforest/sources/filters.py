"""The option filters, as `month >= 6` or `x is not null`: its language, and its tests of columns.

As in SQL, a missing value meets no comparison.
"""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.errors import InputError
from daskforest.sources.columns import INSTANTS, Column, Kind
from daskforest.sources.text.cell_format import FORMS, is_among, matches, only_where, parse
from daskforest.sources.values import as_labels, as_numbers, is_present

_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|`(?:[^`]|``)*`"""
_WORD = r"""[^\s'"`<>=!,()\[\]&|]+"""
_NAME = re.compile(rf"\s*({_QUOTED}|{_WORD})")
_OPERATOR = re.compile(
    r"\s*(<=|>=|==|!=|<>|<|>|=|(?:not\s+)?in\b|is\s+(?:not\s+)?(?:null|missing)\b)", re.IGNORECASE
)
_TODAY = re.compile(
    r"\s*today(?:\s*([-+])\s*(\d{1,5})\s*(d|days?|w|weeks?)?)?(?![^\s,)\]])", re.IGNORECASE
)
_VALUE = re.compile(rf"\s*({_QUOTED}|\d{{4}}-\d\d-\d\d \d\d:{_WORD}|{_WORD})")
_OPEN = re.compile(r"\s*[(\[]")
_COMMA = re.compile(r"\s*,")
_CLOSE = re.compile(r"\s*,?\s*[)\]]")
_AND = re.compile(r"\s*and\b", re.IGNORECASE)
_END = re.compile(r"\s*\Z")
_ALIASES = {"=": "==", "<>": "!="}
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
class Literal:
    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Filter:
    text: str  # as the user wrote it
    name: str
    operator: str  # ==, !=, <, <=, >, >=, in, not in, is null or is not null
    values: tuple[Literal, ...]


def _literal(token: str) -> Literal:
    quote = token[0]
    if quote not in "'\"`":
        return Literal(token)
    return Literal(token[1:-1].replace(2 * quote, quote), quoted=True)


class _Parser:
    def __init__(self, text: str, today: date) -> None:
        self._text = text
        self._today = today
        self._at = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def expect(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        rest = self._text[self._at :].strip()
        place = f'at "{rest}"' if rest else "at the end"
        raise InputError(
            f'Filter "{self._text}": expected {what} {place}. Write filters like "month >= 6", '
            """"city in (Oslo, 'New York')", "`net pay` is not null" or "day >= today - 90 days"."""
        )

    def condition(self) -> Filter:
        name = _literal(self.expect(_NAME, "a column")[1]).text
        spelt = " ".join(self.expect(_OPERATOR, "a comparison")[1].lower().split())
        operator = _ALIASES.get(spelt, spelt).replace("missing", "null")
        values = []
        if operator.endswith("in"):
            self.expect(_OPEN, "a list in brackets")
            values.append(self._value())
            while not self.take(_CLOSE):
                self.expect(_COMMA, "a comma or a closing bracket")
                values.append(self._value())
        elif not operator.endswith("null"):
            values.append(self._value())
        return Filter(self._text, name, operator, tuple(values))

    def _value(self) -> Literal:
        if relative := self.take(_TODAY):
            sign, count, unit = relative.groups("")
            days = int(f"{sign}{count or 0}") * (7 if unit.lower().startswith("w") else 1)
            return Literal((self._today + timedelta(days)).isoformat())
        value = _literal(self.expect(_VALUE, "a value")[1])
        if not value.quoted and value.text.lower() in ("null", "none", "nan"):
            raise InputError(
                f'Filter "{self._text}": write "is null" or "is not null" to test for missing '
                f"values, or put {value.text} in quotes if it is text."
            )
        return value


def parse_filter(text: str, today: date) -> list[Filter]:
    """The conditions that "and" joins in one filter."""
    parser = _Parser(text, today)
    filters = [parser.condition()]
    while not parser.take(_END):
        parser.expect(_AND, '"and" or nothing more')
        filters.append(parser.condition())
    return filters


@dataclass(frozen=True)
class Condition:
    filter: Filter
    column: Column
    values: tuple[int | float | str, ...]  # times in seconds, booleans as 0 and 1

    @classmethod
    def from_filter(cls, filter: Filter, column: Column) -> "Condition":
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
        present = is_present(array)
        test = self.filter.operator
        if test.endswith("null") or not present.any():
            return ~present if test == "is null" else present
        if test in _ORDERS:
            return np.asarray(present & self._ordered(array, *_ORDERS[test]))
        matching = np.zeros(len(array), bool)
        if words := tuple(value for value in self.values if isinstance(value, str)):
            matching |= is_among(as_labels(array), words).to_numpy(zero_copy_only=False)
        if len(words) < len(self.values):
            numbers = self._numbers(array)
            for value in self.values:
                if not isinstance(value, str):
                    matching |= numbers == value
        return np.asarray(present & (matching if test in ("==", "in") else ~matching))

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
    text = literal.text
    kind = column.kind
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
