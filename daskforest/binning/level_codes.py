"""The spellings under which a level or a class is found. Libraries change types unasked."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daskforest.sources.values import SPARE_ZEROS, as_labels

_TRUTHS = dict.fromkeys(("false", "False", "FALSE", "0"), False)
_TRUTHS |= dict.fromkeys(("true", "True", "TRUE", "1"), True)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def level_codes(levels: Sequence[str], pooled: bool = False) -> dict[str, int]:
    """For each spelling, the index of its level. `pooled` says that there are other levels."""
    codes = {level: code for code, level in enumerate(levels)}
    truths = [_TRUTHS.get(level) for level in levels]
    if pooled or None in truths or len(set(truths)) < len(truths):
        times = {text: code for level, code in codes.items() for text in _times(level)}
        return times | _in_other_precision(codes) | codes
    return {text: truths.index(truth) for text, truth in _TRUTHS.items() if truth in truths}


def are_numbers(levels: Sequence[str]) -> bool:
    return bool(levels) and all(map(_NUMBER.fullmatch, levels))


def _times(level: str) -> list[str]:
    """If the level is a date or a timestamp, its plainest spellings."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?)?", level):
        return []
    short = re.sub(SPARE_ZEROS, r"\1", level).removesuffix(" 00:00:00")
    return [short] if " " in short else [short, f"{short} 00:00:00"]


def _in_other_precision(codes: dict[str, int]) -> dict[str, int]:
    """A fraction of float64 as float32 holds it, and one of float32 as it was written."""
    found: list[tuple[float, int]] = []
    for level, code in codes.items():
        if _NUMBER.fullmatch(level) and abs(number := float(level)) < 2**23:
            narrow = np.float32(number)
            other = float(str(narrow)) if float(narrow) == number else float(narrow)
            if not other.is_integer():
                found.append((other, code))
    # Levels that float32 cannot tell apart stay unseen in it.
    uses = Counter(number for number, _ in found)
    own = {number: code for number, code in found if uses[number] == 1}
    labels = as_labels(pa.array(list(own), pa.float64())).to_pylist() if own else []
    return dict(zip(labels, own.values(), strict=True))
