"""The grow stage, for one batch of trees.

In a round, every thread counts histograms for the open nodes of all the batch's trees on its own
partitions. A tree of tasks sums them, and the last chooses the splits for the driver to record.
When only small nodes are left, their rows are gathered in waves and each is finished on one thread.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from daskforest.arrays import Array
from daskforest.cluster.pool import Local, Pool, RemoteResults
from daskforest.cluster.store import Key, Store
from daskforest.growth.finishing import Gathered, assemble, finish, gather
from daskforest.growth.frontier import Decisions, Frontier, NodeBatch, TreeTop
from daskforest.growth.levels import Counts, count_histograms, decide, merge_counts
from daskforest.growth.settings import GrowthSettings
from daskforest.kernels.layout import KernelSettings
from daskforest.model.tree import PackedTree, Tree
from daskforest.stages.shared.blocks import BinnedTable
from daskforest.stages.shared.plan import GrowthPlan

# The share of a batch's progress that is credited to its rounds.
_ROUNDS_SHARE = 0.4
# Rows × trees that are worth a task of their own.
_TASK_ROWS = 500_000


@dataclass
class Grower:
    pool: Pool
    table: BinnedTable
    rows: int
    growth: GrowthSettings
    plan: GrowthPlan
    trees: int  # in the forest
    splits: Counter[str]  # by where they were chosen
    _frontier: Frontier | None = field(default=None, init=False)

    def grow(self, trees: range, progress: Callable[[float, str], None]) -> list[PackedTree]:
        share = 0.0
        if self._frontier is None or trees[-1] not in self._frontier.trees:
            share = _ROUNDS_SHARE if self.plan.local_rows else 1.0
            ahead = range(trees.start, min(self.trees, trees.start + self.plan.top_trees))
            self._frontier = self._crowns(ahead, lambda done, text: progress(share * done, text))

        def finishing(done: float) -> None:
            progress(share + (1 - share) * done, "finishing small nodes")

        finish_all = self._finish_in_place if self.plan.replicated else self._finish_in_waves
        grown = finish_all(self._frontier, trees, finishing)
        upper = self._frontier.splits(trees)
        self.splits.update(histogram=upper, local=sum(splits for _, splits in grown) - upper)
        return [tree for tree, _ in grown]

    def _crowns(self, trees: range, progress: Callable[[float, str], None]) -> Frontier:
        self._frontier = None  # The driver has room for one.
        frontier = Frontier(trees, self.growth.kernel, self.rows, self.plan.local_rows)
        levels = min(
            self.growth.kernel.max_depth, 2 * np.log2(self.rows / (self.plan.local_rows + 1))
        )
        while len(nodes := frontier.take_open(self.plan.round_nodes)):
            level = int(frontier.column("depth", nodes).min())
            progress(level / max(levels, level + 1), f"level {level}")
            step = partial(self._round, frontier.batch(nodes))
            frontier.advance(nodes, self.pool.attempt("counting histograms", step))
        return frontier

    def _round(self, batch: NodeBatch) -> Decisions:
        pool, settings = self.pool, self.growth.kernel
        shares = self.table.shares(pool)
        sent = pool.broadcast(batch)
        tasks = [
            (w, pool.submit(w, _histograms, Local.STORE, k, sent, settings)) for w, k in shares
        ]
        decisions: Decisions = pool.reduce(tasks, merge_counts, decide, sent, settings)
        return decisions

    def _finish_in_place(
        self, frontier: Frontier, trees: range, progress: Callable[[float], None]
    ) -> list["Grown"]:
        pool = self.pool
        jobs = [
            _Job(frontier.top(tree), frontier.batch(small) if len(small) else None)
            for tree in trees
            for small in [frontier.small_nodes(range(tree, tree + 1))]
        ]

        def step() -> list[list[Grown]]:
            self.table.copy_everywhere(pool)
            count = max(len(pool.threads), len(jobs) * self.rows // _TASK_ROWS)
            groups = [jobs[r.start : r.stop] for r in _even_ranges(np.ones(len(jobs)), count)]
            common = (_finish_trees, Local.STORE, self.table.keys, self.growth)
            return pool.deal([(*common, group) for group in groups], progress)

        return [tree for group in pool.attempt("finishing trees", step) for tree in group]

    def _finish_in_waves(
        self, frontier: Frontier, trees: range, progress: Callable[[float], None]
    ) -> list["Grown"]:
        pool, small = self.pool, frontier.small_nodes(trees)
        reached = np.cumsum(frontier.column("rows", small))
        subtrees: dict[int, list[bytes]] = {tree: [] for tree in trees}
        done = 0
        while done < len(small):
            room = (reached[done - 1] if done else 0) + self.plan.wave_rows * len(pool.threads)
            stop = max(done + 1, int(np.searchsorted(reached, room, side="right")))
            batch = frontier.batch(small[done:stop])
            grown = pool.attempt("finishing small nodes", partial(self._wave, batch))
            for tree, subtree in zip(batch.trees.tolist(), grown, strict=True):
                subtrees[tree].append(subtree)
            done = stop
            progress(reached[done - 1] / reached[-1])
        splits = max(
            frontier.splits(range(tree, tree + 1)) + sum(map(Tree.splits_in, parts))
            for tree, parts in subtrees.items()
        )
        self.table.table.budget.require_tree(splits + 1, self.growth.scale.lanes)

        def step() -> list[Grown]:
            tasks = []
            for worker, (tree, parts) in zip(itertools.cycle(pool.threads), subtrees.items()):
                sent = pool.send(worker, _Parts(frontier.top(tree), parts))
                tasks.append(pool.submit(worker, _assemble, sent, self.growth))
            return pool.gather(tasks)

        return pool.attempt("assembling trees", step)

    def _wave(self, batch: NodeBatch) -> list[bytes]:
        pool, settings = self.pool, self.growth.kernel
        shares = self.table.shares(pool)
        sent = pool.broadcast(batch)
        sources = [(w, pool.submit(w, _gather, Local.STORE, k, sent, settings)) for w, k in shares]
        offer = pool.broadcast(pool.offer(sources))
        turns = zip(pool.threads, _even_ranges(batch.rows, len(pool.threads)), strict=False)
        tasks = [pool.submit(w, _finish_nodes, offer, sent, own, self.growth) for w, own in turns]
        return [subtree for group in pool.gather(tasks) for subtree in group]


def _even_ranges(sizes: Array, count: int) -> Iterator[range]:
    """At most `count` consecutive ranges with about equal totals."""
    middles = np.cumsum(sizes) - sizes / 2
    cuts = np.searchsorted(middles, np.arange(count + 1) * sizes.sum() / count).tolist()
    return (range(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop)


Grown = tuple[PackedTree, int]  # A tree, and the splits that it had before pruning.


@dataclass(frozen=True)
class _Job:
    top: TreeTop
    batch: NodeBatch | None


@dataclass(frozen=True)
class _Parts:
    top: TreeTop
    subtrees: list[bytes]


@dataclass(frozen=True)
class _Rows:
    """What one thread has gathered for a wave."""

    gathered: list[Gathered]

    def part(self, start: int, stop: int) -> list[Gathered]:
        return [part for whole in self.gathered if (part := whole.part(start, stop))]


def _histograms(
    store: Store, keys: list[Key], batch: NodeBatch, settings: KernelSettings
) -> Counts:
    return count_histograms(store.get(keys), batch, settings)


def _gather(store: Store, keys: list[Key], batch: NodeBatch, settings: KernelSettings) -> _Rows:
    return _Rows(list(gather(store.get(keys), batch, settings)))


def _finish_nodes(
    offer: RemoteResults, batch: NodeBatch, threads: range, growth: GrowthSettings
) -> list[bytes]:
    gathered = [part for rows in offer.parts(threads.start, threads.stop) for part in rows]
    return [Tree.of(nodes).encode() for nodes in finish(gathered, batch, threads, growth)]


def _assemble(parts: _Parts, growth: GrowthSettings) -> Grown:
    return assemble(parts.top, [Tree.decode(data).nodes for data in parts.subtrees], growth)


def _finish_trees(
    store: Store, keys: list[Key], growth: GrowthSettings, jobs: list[_Job]
) -> list[Grown]:
    grown = []
    for job in jobs:
        subtrees = []
        if job.batch is not None:
            gathered = list(gather(store.get(keys), job.batch, growth.kernel))
            subtrees = list(finish(gathered, job.batch, range(len(job.batch)), growth))
        grown.append(assemble(job.top, subtrees, growth))
    return grown
