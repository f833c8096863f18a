"""The language of option filters: `month >= 6`, `city in (Oslo, 'New York')`, `x is not null`."""

import re
from dataclasses import dataclass
from datetime import date, timedelta

from daskforest.errors import InputError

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
_OPEN, _COMMA, _CLOSE = re.compile(r"\s*[(\[]"), re.compile(r"\s*,"), re.compile(r"\s*,?\s*[)\]]")
_AND, _END = re.compile(r"\s*and\b", re.IGNORECASE), re.compile(r"\s*\Z")
_ALIASES = {"=": "==", "<>": "!="}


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
        self._text, self._today, self._at = text, today, 0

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
    found = [parser.condition()]
    while not parser.take(_END):
        parser.expect(_AND, '"and" or nothing more')
        found.append(parser.condition())
    return found
