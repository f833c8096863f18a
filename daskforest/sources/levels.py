"""Finding a model's levels under the other spellings that programs give them."""

import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from daskforest.sources.text.cell_format import is_among

_NUMBER = re.compile(r"[-+]?\d{1,15}(?:\.\d+)?(?:e-\d+)?", re.ASCII)
_LEADING_ZERO = re.compile(r" *[-+]?0\d")


def _meaning(label: str) -> str | float:
    label = label.lstrip(" ")
    if _NUMBER.fullmatch(label):
        return float(label)
    return label.lower() if label.lower() in ("true", "false") else label


class Levels:
    def __init__(self, levels: tuple[str, ...]) -> None:
        self._known = frozenset(levels)
        self._meant = {_meaning(level): level for level in sorted(levels, key=len, reverse=True)}

    def find(self, label: str, typed: bool) -> str:
        """The level that the label stands for, or else the label.

        In text, 3.0 and TRUE are 3 and true, but 007 and 7 are two codes. A `typed` value has lost
        its spelling, so it finds either.
        """
        if label in self._known or (level := self._meant.get(_meaning(label))) is None:
            return label
        plainer = len(level.lstrip(" ")) <= len(label) and not _LEADING_ZERO.match(label)
        return level if typed or plainer or level.lstrip(" ") == label.lstrip(" ") else label


_levels = lru_cache(maxsize=64)(Levels)


def in_known_spelling(text: pa.Array, levels: tuple[str, ...], typed: bool = False) -> pa.Array:
    known = is_among(text, levels)
    if not levels or known.true_count + text.null_count == len(text):
        return text
    others, find = pc.unique(text.filter(pc.invert(known))).drop_null(), _levels(levels).find
    found = pa.array([find(label, typed) for label in others.to_pylist()], text.type)
    return pc.coalesce(found.take(pc.index_in(text, value_set=others)), text)
