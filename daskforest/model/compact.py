"""Trees that are kept ready for a few rows. kernels/routing/walking.py has the layout.

Nothing changes once they are made, so threads and forked processes may share them.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from math import inf

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import NUMERIC_MASKS
from daskforest.kernels.routing.walking import add_forest_votes, split_records
from daskforest.model.tree import SumScale, Tree

_WORD = 8
_MAPPED_BYTES = 16 << 20  # of a file, that one call has in memory at once


def _lay_out(trees: Iterable[Tree], write: Callable[[bytes], object], most_bytes: float) -> Array:
    """Write as many trees as fit, and return the table of their places."""
    write(NUMERIC_MASKS.tobytes())
    size, places = NUMERIC_MASKS.nbytes, []
    for tree in trees:
        parts = split_records(tree.feature, tree.rule), tree.subsets, tree.leaf_sums
        if size + sum(part.nbytes for part in parts) > most_bytes:
            break
        for part in parts:
            places.append(size)
            write(padded := part.tobytes() + bytes(-part.nbytes % _WORD))
            size += len(padded)
        places.append(tree.leaf_sums.itemsize)
    write(bytes(_WORD))  # A leaf sum of any size is read as a whole word.
    return np.array(places, np.int64).reshape(-1, 4)


def _add_votes(data: Array, trees: Array, scale: SumScale, bins: Array, votes: Array) -> None:
    add_forest_votes(data, trees, bins, float(scale.centre), float(scale.target_scale), votes)


def _each_vote(data: Array, trees: Array, scale: SumScale, bins: Array) -> Iterator[Array]:
    for tree in trees[:, None]:
        _add_votes(data, tree, scale, bins, votes := np.zeros((len(bins), 1)))
        yield votes[:, 0]


class CompactTrees:
    """As many trees as fit in `most_bytes` of memory."""

    def __init__(self, trees: Iterable[Tree], most_bytes: int) -> None:
        data = bytearray()
        self._trees = _lay_out(trees, data.extend, most_bytes)
        self._data = np.frombuffer(data, np.uint8)

    def __len__(self) -> int:
        return len(self._trees)

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    def add_votes(self, scale: SumScale, bins: Array, votes: Array) -> None:
        _add_votes(self._data, self._trees, scale, bins, votes)

    def each_vote(self, scale: SumScale, bins: Array) -> Iterator[Array]:
        return _each_vote(self._data, self._trees, scale, bins)


class MappedTrees:
    """Any number of trees, in a temporary file of which a walk reads only its own pages."""

    def __init__(self, trees: Iterable[Tree]) -> None:
        with tempfile.TemporaryFile() as file:
            places = _lay_out(trees, file.write, inf)
            file.flush()
            self._map = mmap.mmap(file.fileno(), 0)
        self._data = np.frombuffer(self._map, np.uint8)
        self._runs = np.split(places, 1 + np.flatnonzero(np.diff(places[:, 0] // _MAPPED_BYTES)))

    def add_votes(self, scale: SumScale, bins: Array, votes: Array) -> None:
        for run in self._runs:
            _add_votes(self._data, run, scale, bins, votes)
            # Pages that stayed mapped would count as this process's memory.
            self._map.madvise(mmap.MADV_DONTNEED)

    def each_vote(self, scale: SumScale, bins: Array) -> Iterator[Array]:
        for run in self._runs:
            yield from _each_vote(self._data, run, scale, bins)
            self._map.madvise(mmap.MADV_DONTNEED)
