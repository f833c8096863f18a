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
from daskforest.cluster.pool import Local, Offer, Pool
from daskforest.cluster.store import Key, Store
from daskforest.growth.finishing import Gathered, assemble, finish, gather
from daskforest.growth.frontier import Crown, Decisions, Frontier, Wanted
from daskforest.growth.levels import Counts, count_histograms, decide, merge_counts
from daskforest.growth.settings import Recipe
from daskforest.kernels.layout import Rules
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
    recipe: Recipe
    plan: GrowthPlan
    trees: int  # in the forest
    splits: Counter[str]  # by where they were chosen
    _frontier: Frontier | None = field(default=None, init=False)

    def grow(self, trees: range, progress: Callable[[float, str], None]) -> list[PackedTree]:
        share = 0.0
        if self._frontier is None or trees[-1] not in self._frontier.trees:
            share = _ROUNDS_SHARE if self.plan.local_rows else 1.0
            ahead = range(trees.start, min(self.trees, trees.start + self.plan.crown_trees))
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
        frontier = Frontier(trees, self.recipe.rules, self.rows, self.plan.local_rows)
        levels = min(
            self.recipe.rules.max_depth, 2 * np.log2(self.rows / (self.plan.local_rows + 1))
        )
        while len(nodes := frontier.take_open(self.plan.round_nodes)):
            level = int(frontier.column("depth", nodes).min())
            progress(level / max(levels, level + 1), f"level {level}")
            step = partial(self._round, frontier.wanted(nodes))
            frontier.advance(nodes, self.pool.attempt("counting histograms", step))
        return frontier

    def _round(self, wanted: Wanted) -> Decisions:
        pool, rules = self.pool, self.recipe.rules
        shares = self.table.shares(pool)
        sent = pool.share(wanted)
        tasks = [(w, pool.submit(w, _histograms, Local.STORE, k, sent, rules)) for w, k in shares]
        decisions: Decisions = pool.reduce(tasks, merge_counts, decide, sent, rules)
        return decisions

    def _finish_in_place(
        self, frontier: Frontier, trees: range, progress: Callable[[float], None]
    ) -> list["Grown"]:
        pool = self.pool
        jobs = [
            _Job(frontier.crown(tree), frontier.wanted(small) if len(small) else None)
            for tree in trees
            for small in [frontier.small_nodes(range(tree, tree + 1))]
        ]

        def step() -> list[list[Grown]]:
            self.table.copy_everywhere(pool)
            count = max(len(pool.slots), len(jobs) * self.rows // _TASK_ROWS)
            groups = [jobs[r.start : r.stop] for r in _even_ranges(np.ones(len(jobs)), count)]
            common = (_finish_trees, Local.STORE, self.table.keys, self.recipe)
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
            room = (reached[done - 1] if done else 0) + self.plan.wave_rows * len(pool.slots)
            stop = max(done + 1, int(np.searchsorted(reached, room, side="right")))
            wanted = frontier.wanted(small[done:stop])
            grown = pool.attempt("finishing small nodes", partial(self._wave, wanted))
            for tree, subtree in zip(wanted.trees.tolist(), grown, strict=True):
                subtrees[tree].append(subtree)
            done = stop
            progress(reached[done - 1] / reached[-1])
        splits = max(
            frontier.splits(range(tree, tree + 1)) + sum(map(Tree.splits_in, parts))
            for tree, parts in subtrees.items()
        )
        self.table.table.budget.require_tree(splits + 1, self.recipe.units.lanes)

        def step() -> list[Grown]:
            tasks = []
            for worker, (tree, parts) in zip(itertools.cycle(pool.slots), subtrees.items()):
                sent = pool.send(worker, _Parts(frontier.crown(tree), parts))
                tasks.append(pool.submit(worker, _assemble, sent, self.recipe))
            return pool.gather(tasks)

        return pool.attempt("assembling trees", step)

    def _wave(self, wanted: Wanted) -> list[bytes]:
        pool, rules = self.pool, self.recipe.rules
        shares = self.table.shares(pool)
        sent = pool.share(wanted)
        sources = [(w, pool.submit(w, _gather, Local.STORE, k, sent, rules)) for w, k in shares]
        offer = pool.share(pool.offer(sources))
        turns = zip(pool.slots, _even_ranges(wanted.rows, len(pool.slots)), strict=False)
        tasks = [pool.submit(w, _finish_nodes, offer, sent, own, self.recipe) for w, own in turns]
        return [subtree for group in pool.gather(tasks) for subtree in group]


def _even_ranges(sizes: Array, count: int) -> Iterator[range]:
    """At most `count` consecutive ranges with about equal totals."""
    middles = np.cumsum(sizes) - sizes / 2
    cuts = np.searchsorted(middles, np.arange(count + 1) * sizes.sum() / count).tolist()
    return (range(start, stop) for start, stop in itertools.pairwise(cuts) if start < stop)


Grown = tuple[PackedTree, int]  # A tree, and the splits that it had before pruning.


@dataclass(frozen=True)
class _Job:
    crown: Crown
    wanted: Wanted | None


@dataclass(frozen=True)
class _Parts:
    crown: Crown
    subtrees: list[bytes]


@dataclass(frozen=True)
class _Rows:
    """What one thread has gathered for a wave."""

    gathered: list[Gathered]

    def part(self, start: int, stop: int) -> list[Gathered]:
        return [part for whole in self.gathered if (part := whole.part(start, stop))]


def _histograms(store: Store, keys: list[Key], wanted: Wanted, rules: Rules) -> Counts:
    return count_histograms(store.get(keys), wanted, rules)


def _gather(store: Store, keys: list[Key], wanted: Wanted, rules: Rules) -> _Rows:
    return _Rows(list(gather(store.get(keys), wanted, rules)))


def _finish_nodes(offer: Offer, wanted: Wanted, slots: range, recipe: Recipe) -> list[bytes]:
    gathered = [part for rows in offer.parts(slots.start, slots.stop) for part in rows]
    return [Tree.of(nodes).encode() for nodes in finish(gathered, wanted, slots, recipe)]


def _assemble(parts: _Parts, recipe: Recipe) -> Grown:
    return assemble(parts.crown, [Tree.decode(data).nodes for data in parts.subtrees], recipe)


def _finish_trees(store: Store, keys: list[Key], recipe: Recipe, jobs: list[_Job]) -> list[Grown]:
    grown = []
    for job in jobs:
        subtrees = []
        if job.wanted is not None:
            gathered = list(gather(store.get(keys), job.wanted, recipe.rules))
            subtrees = list(finish(gathered, job.wanted, range(len(job.wanted)), recipe))
        grown.append(assemble(job.crown, subtrees, recipe))
    return grown
