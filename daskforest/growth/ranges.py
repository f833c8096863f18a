"""Dividing consecutive items of known sizes."""

import itertools
from collections.abc import Iterator

import numpy as np

from daskforest.arrays import Array


def even_ranges(sizes: Array, count: int) -> Iterator[range]:
    """At most `count` consecutive ranges with about equal totals."""
    middles = np.cumsum(sizes) - sizes / 2
    cuts = np.searchsorted(middles, np.arange(count + 1) * sizes.sum() / count).tolist()
    return (range(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop)


def end_of_run(reached: Array, start: int, room: int) -> int:
    """Where the items from `start` on stop fitting in `room`, but after one at least.

    `reached` has the running total of their sizes, from 0.
    """
    return max(start + 1, int(reached.searchsorted(reached[start] + room, "right")) - 1)
