"""Which level or class a value stands for. Every way in which rows arrive asks this module.

Programs change types and spellings unasked: 3 becomes 3.0, 007 becomes 7, true becomes TRUE, and a
date gains a time. The answer for a value depends on that value alone, and never on its column.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.sources.text.cell_format import matches, numeric_codes
from daskforest.sources.values import as_labels, encode_labels

# The codes of a value that is none of the levels, and of one that stands for a missing value.
UNSEEN = -1
NO_VALUE = -2
EXACT_INTEGERS = 2**53  # From here on, one float stands for several whole numbers.

_SPELLINGS_A_LOOKUP = 20  # Arrow hashes about so many while Python finds one label.
_LOOKUPS_A_CALL = 100  # Python finds about so many labels while Arrow starts a call.
_TRUTHS = {"false": "0", "true": "1", "0": "false", "1": "true"}
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")
_ANY_NUMBER = re.compile(r"[-+]?(?:\d{1,40}\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)
_CODE = re.compile(r"[-+]?0\d|.*\d[eE]\d")  # such as 007 and 12E3, which no program makes of 7
_INSTANT = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(\.\d+)?(Z|[-+]\d\d:?\d\d)?", re.ASCII)
_SURELY_PLAIN = re.compile(r"[1-9][0-9]{0,14}|[^-+.0-9 tTfF].*")
# Any label that may not be in its plain spelling. Only these are looked up one by one.
_RESPELT = r"(?s:\s.*|.*\s)|(?i:true|false)|\+.*|-0|-?\d*[.eE][-+.eE\d]*|\d{4}-\d\d-\d\d[ T].*"


class LevelCodes:
    """Finds the index of a level under any of its spellings.

    `missing` has the spellings of a missing value, and `pooled` says that training saw other levels
    too. A level's own spelling always finds it, and one that suits two levels finds neither.
    """

    def __init__(
        self, levels: Sequence[str], pooled: bool = False, missing: Sequence[str] = ()
    ) -> None:
        self.levels = levels
        self._missing = missing
        meant: dict[str, list[int]] = defaultdict(list)
        for code, level in enumerate(levels):
            for spelling in _converted(level):
                meant[spelling].append(code)
        if not pooled and meant.keys() <= _TRUTHS.keys():
            meant = {_TRUTHS[spelling]: codes for spelling, codes in meant.items()} | meant
        self._twins = {
            spelling: [levels[code] for code in codes]
            for spelling, codes in meant.items()
            if len(codes) > 1
        }
        self._codes = _in_other_precision(levels)
        self._codes |= {spelling: codes[0] for spelling, codes in meant.items() if not codes[1:]}
        if missing:
            numbers = list(map(_number_label, numeric_codes(missing)))
            blanks = ["", *missing, *numbers, *_in_other_precision(numbers)]
            self._codes |= dict.fromkeys(blanks, NO_VALUE)
        self._codes |= {level: code for code, level in enumerate(levels)}

    def find(self, label: str) -> int:
        """The index of the label's level, or else NO_VALUE or UNSEEN."""
        code = self._codes.get(label)
        if code is not None:
            return code
        if self._missing and self._codes.get(_plain(label.strip())) == NO_VALUE:
            return NO_VALUE
        return self._codes.get(_plain(label), UNSEEN)

    def find_all(self, values: Any) -> Array:
        """`find` for each value of an Arrow column of any type."""
        labels, indices = encode_labels(values)
        return self._find_labels(labels, _is_floating(values.type))[indices]

    def respell(self, values: Any) -> pa.Array:
        """The values as text, with each level in its own spelling, and null for a missing value."""
        labels, indices = encode_labels(values)
        codes = self._find_labels(labels, _is_floating(values.type))
        levels = pa.array(self.levels, labels.type).take(pa.array(codes, mask=codes < 0))
        return pc.if_else(codes == UNSEEN, labels, levels).take(indices)

    def confusable(self, values: Any) -> list[str]:
        """Levels that a number or boolean among the values could equally be, as 1.1 and 1.10."""
        if self._twins:
            floating = _is_floating(values.type)
            labels, indices = encode_labels(values)
            for label in labels.take(np.unique(indices)).drop_null().to_pylist():
                if twins := self._twins.get(_as_float(label) if floating else _plain(label)):
                    return twins
        return []

    def is_confusable(self, label: str) -> bool:
        """Whether the whole number or boolean that has this label could be two of the levels."""
        return label in self._twins

    def spellings(self) -> dict[str, int]:
        """`find` for what Python and pandas write, for a runtime that needs a list of keys."""
        written = (text for label in self._codes for text in (label, *_written(label)))
        codes = {text: self.find(text) for text in written}
        return {text: code for text, code in codes.items() if code != UNSEEN}

    @cached_property
    def _table(self) -> tuple[pa.Array, Array]:
        codes = np.array([*self._codes.values(), UNSEEN], np.int32)
        return pa.array(self._codes, pa.large_string()), codes

    def _listed_codes(self, labels: pa.Array) -> Array:
        """The code of each label as it is spelt."""
        # Arrow hashes all known spellings in every call, which a few rows do not repay.
        if len(labels) < _LOOKUPS_A_CALL + len(self._codes) // _SPELLINGS_A_LOOKUP:
            return np.array(
                [self._codes.get(text, UNSEEN) for text in labels.to_pylist()], np.int32
            )
        known, known_codes = self._table
        places = pc.index_in(labels, value_set=known).fill_null(len(known))
        codes: Array = known_codes[places.to_numpy()]
        return codes

    def _find_labels(self, labels: pa.Array, floating: bool) -> Array:
        codes = self._listed_codes(labels)
        codes[labels.is_null().to_numpy(zero_copy_only=False)] = NO_VALUE
        others = np.flatnonzero(codes == UNSEEN)
        if len(others):
            pattern = rf"{_RESPELT}|-?\d{{16,}}" if floating else _RESPELT
            others = others[matches(labels.take(others), pattern).to_numpy(zero_copy_only=False)]
            texts = labels.take(others).to_pylist()
            codes[others] = [self.find(_as_float(text) if floating else text) for text in texts]
        return codes


def are_numbers(levels: Sequence[str]) -> bool:
    return bool(levels) and all(map(_PLAIN_NUMBER.fullmatch, levels))


def _is_floating(type: pa.DataType) -> bool:
    return bool(pa.types.is_floating(type.value_type if pa.types.is_dictionary(type) else type))


def _plain(label: str) -> str:
    """The one spelling that all those of a number, a boolean or an instant come down to."""
    label = label.lstrip(" ")
    if _ANY_NUMBER.fullmatch(label):
        return label if _CODE.match(label) else _plain_number(label)
    if label.lower() in ("true", "false"):
        return label.lower()
    if instant := _INSTANT.fullmatch(label):
        seconds, fraction, zone = instant.groups("")
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(seconds + (zone or "Z")).astimezone(UTC)
            text = time.replace(tzinfo=None).isoformat(" ") + fraction.rstrip("0").rstrip(".")
            return text.removesuffix(" 00:00:00")
    return label


def _plain_number(text: str) -> str:
    whole, _, fraction = text.partition(".")
    if whole.lstrip("+-").isdecimal() and not fraction.strip("0"):
        return str(int(whole))  # A float would lose the last digits of a long one.
    return _number_label(float(text))


def _number_label(number: float) -> str:
    exact = number.is_integer() and abs(number) < EXACT_INTEGERS
    return str(int(number)) if exact else repr(number)


def _as_float(label: str) -> str:
    return _number_label(float(label))


def _converted(level: str) -> set[str]:
    """The plain spellings of what a program may make of a level, by reading it in some type."""
    if _SURELY_PLAIN.fullmatch(level):  # A category may have 100,000 levels.
        return {level}
    text = level.lstrip(" ")
    if not _ANY_NUMBER.fullmatch(text):
        return {_plain(level)}
    return {_plain(text), _plain_number(text), _as_float(text)}


def _in_other_precision(levels: Sequence[str]) -> dict[str, int]:
    """Each fraction of float64 as float32 holds it, and one of float32 as it was written."""
    others = {}
    for code, level in enumerate(levels):
        if not level.isdecimal() and _PLAIN_NUMBER.fullmatch(level) and abs(float(level)) < 2**23:
            narrow = np.float32(level)
            other = float(str(narrow)) if float(narrow) == float(level) else float(narrow)
            if not other.is_integer():
                others[code] = repr(other)
    # Levels that float32 cannot tell apart stay unseen in it.
    uses = Counter(others.values())
    return {spelling: code for code, spelling in others.items() if uses[spelling] == 1}


def _written(label: str) -> Iterable[str]:
    """How Python, pandas and Arrow may write the value that has this plain spelling."""
    if label in ("true", "false"):
        return label.title(), label.upper()
    if re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?", label):
        return _written_instants(label if " " in label else f"{label} 00:00:00")
    if not _PLAIN_NUMBER.fullmatch(label):
        return ()
    number = float(label)
    by_arrow = as_labels(pa.array([number]))[0].as_py() if "e" in label else label
    return repr(number), by_arrow, f"{label}.0", "-0.0"


def _written_instants(label: str) -> Iterator[str]:
    seconds, _, fraction = label.partition(".")
    for digits in (0, 3, 6, 9):
        text = f"{seconds}.{fraction.ljust(digits, '0')}".rstrip(".")
        yield from (text, text.replace(" ", "T"), f"{text}+00:00")
