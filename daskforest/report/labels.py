"""Short labels for long names, which still tell them apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.cells import cell_len

from daskforest.report.tables import cell_text

_WORD = re.compile(r"(?<![^\W_])[^\W_]")
_START_OF_A_WORD = re.compile(r"(?<![^\W_])[^\W_]{1,5}$")


def short_label(name: str, most: int) -> str:
    return _without_middle(cell_text(name), most)


def short_labels(names: Sequence[str], most: int) -> list[str]:
    """Of about `most` letters. A long name loses its middle, unless that is where it differs."""
    texts = [cell_text(name) for name in names]
    labels = [_without_middle(text, most) for text in texts]
    alike = defaultdict(list)
    for place, label in enumerate(labels):
        alike[label].append(place)
    for places in (places for places in alike.values() if len(places) > 1):
        for place, label in zip(places, _apart([texts[p] for p in places], most), strict=True):
            labels[place] = label
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else f"{label} #{place}"
        for place, label in enumerate(labels, 1)
    ]


def full_names(names: Sequence[str], labels: Sequence[str]) -> list[tuple[str, str]]:
    """Each label that is not the whole name, with that name."""
    pairs = zip(labels, map(cell_text, names), strict=True)
    return [(label, text) for label, text in pairs if label != text]


def _without_middle(text: str, most: int) -> str:
    if (width := cell_len(text)) <= most:
        return text
    kept = most * len(text) // width  # Some scripts have letters of double width.
    return f"{text[: kept // 2]}…{text[len(text) - (kept - 1) // 2 :]}"


def _apart(texts: Sequence[str], most: int) -> list[str]:
    """Their beginning, and the stretch in which they differ with what words fit before it."""
    start = _shared(texts)
    end = _shared([text[start:][::-1] for text in texts])
    head = texts[0][: min(start, most // 4)]
    room = most - len(head) - 2
    earliest = max(len(head) + 1, max(map(len, texts)) - end - room)
    if word := _WORD.search(texts[0], earliest, start):
        start = word.start()
    return [f"{head}…{_without_middle(text[start : len(text) - end], room)}…" for text in texts]


def _shared(texts: Sequence[str]) -> int:
    """How many letters all begin with, short of the word in which they part."""
    first, last = min(texts), max(texts)
    same = next((n for n, letter in enumerate(first) if letter != last[n]), len(first))
    return len(_START_OF_A_WORD.sub("", first[:same]))
