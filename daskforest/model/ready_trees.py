"""A forest's vote on rows in memory, from trees that stay decoded between calls."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import Routes
from daskforest.kernels.routing.vector_routing import leaves_of
from daskforest.kernels.trees import add_votes
from daskforest.model.compact import CompactTrees, MappedTrees
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.tree import SumScale, Tree
from daskforest.monitor import log

_KEPT_BYTES = 128 << 20  # in both forms together
# Compact trees are slower to walk, but need no call for each tree, nor decoding.
_FEW_ROWS = 100
_LEAVES_A_ROW = 4  # Decoding this many takes as long as one row loses in a compact tree.


class _Voter(NamedTuple):
    """A tree in the form for many rows."""

    routes: Routes
    values: Array  # float64[nodes, outputs]

    def add_votes(self, bins: Array, votes: Array) -> None:
        add_votes(self.values, leaves_of(self.routes, bins), votes)


class ReadyTrees:
    """Keeps the first trees, as far as they fit. A few rows read the others from a file.

    For many rows those are decoded again in each call.
    Every way sums the trees in forest order, so all give the same bits. Threads may share it.
    """

    def __init__(self, trees: PackedTrees, scale: SumScale) -> None:
        self._trees, self._scale, self._outputs = trees, scale, scale.classes or 1
        self._compact: CompactTrees | None = None
        self._mapped: MappedTrees | None = None
        self._may_map = True
        self._voters: dict[int, _Voter] = {}
        self._kept = self._voters_within(_KEPT_BYTES)
        self._few_rows = _FEW_ROWS
        if self._kept < len(trees):
            self._few_rows = max(_FEW_ROWS, trees.leaves[0] // _LEAVES_A_ROW)
        # By process, since a child would wait for ever for a lock that was held at the fork.
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadyTrees, (self._trees, self._scale)

    def votes(self, bins: Array) -> Array:
        """float64[rows, outputs]: the mean of the trees' predictions."""
        votes, (walked, done) = np.zeros((len(bins), self._outputs)), self._walked(len(bins))
        for trees in walked:
            trees.add_votes(self._scale, bins, votes)
        for index in range(done, len(self._trees)):
            self._voter(index).add_votes(bins, votes)
        votes /= len(self._trees)
        return votes

    def each_vote(self, bins: Array) -> Iterator[Array]:
        """float64[rows] for each tree in turn: its predictions of a number."""
        walked, done = self._walked(len(bins))
        for trees in walked:
            yield from trees.each_vote(self._scale, bins)
        for routes, values in map(self._voter, range(done, len(self._trees))):
            yield values.take(leaves_of(routes, bins))

    def _walked(self, rows: int) -> tuple[tuple[CompactTrees | MappedTrees, ...], int]:
        """The first trees in the forms for a few rows, if these are few, and their number."""
        if rows > self._few_rows:
            return (), 0
        compact = self._compact_trees()
        beyond = len(compact) < len(self._trees) and rows <= _FEW_ROWS
        if beyond and (mapped := self._mapped_trees(len(compact))):
            return (compact, mapped), len(self._trees)
        return (compact,), len(compact)

    def votes_on_threads(self, bins: Array, threads: Executor, count: int) -> Array:
        """In turns: each of `count` threads decodes a tree, then takes its rows down them all."""
        votes, numbers = np.zeros((len(bins), self._outputs)), range(len(self._trees))
        turn: list[_Voter] = []

        def vote(own_bins: Array, own_votes: Array) -> None:
            for voter in turn:
                voter.add_votes(own_bins, own_votes)

        for start in numbers[::count]:
            turn.clear()
            turn.extend(threads.map(self._voter, numbers[start : start + count]))
            list(threads.map(vote, np.array_split(bins, count), np.array_split(votes, count)))
        votes /= len(numbers)
        return votes

    def _voter(self, index: int) -> _Voter:
        if (voter := self._voters.get(index)) is None:
            tree = Tree.decode(self._trees[index].data)
            voter = _Voter(tree.routes, tree.leaf_values(self._scale))
            if index < self._kept:
                self._voters[index] = voter
        return voter

    def _voters_within(self, room: int) -> int:
        for index, tree in enumerate(self._trees):
            room -= Tree.routed_bytes(tree.data, self._outputs)
            if room < 0:
                return index
        return len(self._trees)

    def _compact_trees(self) -> CompactTrees:
        if self._compact is None:
            with self._lock():
                if self._compact is None:
                    self._kept, self._voters = 0, {}
                    compact = CompactTrees(self._trees.decoded(), _KEPT_BYTES)
                    self._kept = self._voters_within(_KEPT_BYTES - compact.nbytes)
                    self._compact = compact
        return self._compact

    def _mapped_trees(self, first: int) -> MappedTrees | None:
        with self._lock():
            if self._may_map:
                rest = (self._trees[index].data for index in range(first, len(self._trees)))
                try:
                    self._mapped = MappedTrees(map(Tree.decode, rest))
                except OSError as error:
                    log.warning("No temporary file can keep the decoded trees: %s", error)
                self._may_map = False
        return self._mapped

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())
