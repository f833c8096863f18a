"""The stages that follow growth: choosing α, and the passes behind the report."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store
from daskforest.errors import InputError
from daskforest.evaluation.alpha import AlphaPath, merge_paths, try_alphas
from daskforest.evaluation.dependence import DependenceGrid, sum_dependence
from daskforest.evaluation.tally import EvaluationSettings, Tally, merge_tallies, tally_blocks
from daskforest.growth.settings import GrowthSettings
from daskforest.kernels.fit import add_tree_to_fit
from daskforest.kernels.jit import is_cached
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.pruning import alpha_grid, gain_range, prune
from daskforest.model.tree import PackedTree, SumScale, Tree
from daskforest.stages.shared.blocks import BinnedTable
from daskforest.stages.shared.trees import HeldTrees, SharedTrees

# A thread's partitions are taken in up to this many tasks, so that progress can be seen.
_TASKS_A_THREAD = 8


@dataclass(frozen=True)
class Evaluator:
    pool: Pool
    trees: SharedTrees

    def tally(
        self, table: BinnedTable, survey: EvaluationSettings, progress: Callable[[float], None]
    ) -> Tally:
        # Every task's tally waits on its worker until all are done, beside the rows' votes.
        room = table.table.budget.thread_bytes // (4 * survey.tally_bytes(self.trees.leaves))
        turns = min(_TASKS_A_THREAD, max(1, room))
        tally: Tally = self._over_rows(table, turns, progress, merge_tallies, tally_blocks, survey)
        return tally

    def dependence(self, scale: SumScale, grid: DependenceGrid) -> Array:
        summed: Array = np.sum(self._over_trees(sum_dependence, scale, grid), axis=0)
        return summed

    def alpha_path(
        self,
        table: BinnedTable,
        survey: EvaluationSettings,
        growth: GrowthSettings,
        progress: Callable[[float], None],
    ) -> tuple[Array, AlphaPath]:
        grid = alpha_grid(itertools.chain(*self._over_trees(_gain_ranges, growth)))
        budget = table.table.budget.thread_bytes
        path = self._over_rows(
            table, _TASKS_A_THREAD, progress, merge_paths, try_alphas, survey, grid, budget
        )
        if not path.weight:
            raise InputError(
                "Option ccp_alpha = auto needs rows that trees did not see, and none was out of "
                "bag. Pass --validation, or lower max_samples."
            )
        return grid, path

    def _over_rows(
        self,
        table: BinnedTable,
        turns: int,
        progress: Callable[[float], None],
        merge: Callable[..., Any],
        function: Callable[..., Any],
        *arguments: Any,
    ) -> Any:
        """Merge function(blocks, trees, *arguments) over the table, in `turns` tasks a thread."""
        pool = self.pool

        def step() -> Any:
            shares, trees = table.shares(pool), self.trees.share(pool)
            work = pool.broadcast(partial(_on_blocks, function, arguments))
            tasks = [
                (worker, pool.submit(worker, evaluate, work, Local.STORE, some, trees))
                for turn in range(turns)
                for worker, keys in shares
                if (some := keys[turn::turns])
            ]
            pool.wait(tasks, progress)
            return pool.reduce(tasks, merge)

        return pool.attempt("evaluating", step)

    def _over_trees(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """function(trees, *arguments) on each thread, for its share of the trees."""
        pool = self.pool

        def step() -> list[Any]:
            trees, threads = self.trees.share(pool), pool.threads
            work = pool.broadcast(partial(_on_trees, function, arguments, len(threads)))
            return pool.gather(
                [
                    pool.submit(w, evaluate, work, Local.STORE, trees, i)
                    for i, w in enumerate(threads)
                ]
            )

        return pool.attempt("evaluating", step)


def has_kernels(pool: Pool) -> bool:
    """Whether every worker has compiled what a run needs."""
    return all(pool.gather([pool.submit(worker.name, _has_last_kernel) for worker in pool.workers]))


def _has_last_kernel() -> bool:
    # The cache's folder is only known once a kernel has been imported, as it is here.
    return is_cached(add_tree_to_fit.__name__)


def evaluate(work: Callable[..., Any], *arguments: Any) -> Any:
    return work(*arguments)


def _on_blocks(
    function: Callable[..., Any],
    rest: Sequence[Any],
    store: Store,
    keys: list[Key],
    trees: list[Key],
) -> Any:
    return function(store.get(keys), HeldTrees(store, trees), *rest)


def _on_trees(
    function: Callable[..., Any],
    rest: Sequence[Any],
    step: int,
    store: Store,
    trees: list[Key],
    first: int,
) -> Any:
    return function(HeldTrees(store, trees)(first, step), *rest)


def _gain_ranges(trees: Sequence[Tree], growth: GrowthSettings) -> list[tuple[float, float] | None]:
    return [gain_range(tree, growth.scale, growth.entropy) for tree in trees]


def _prune(packed: PackedTree, growth: GrowthSettings, alpha: float) -> PackedTree:
    tree = prune(Tree.decode(packed.data), growth.scale, growth.entropy, alpha)
    return PackedTree.of(tree, growth.scale)


def prune_grove(
    pool: Pool, trees: PackedTrees, growth: GrowthSettings, alpha: float
) -> PackedTrees:
    def step() -> list[PackedTree]:
        turn = zip(pool.threads * 4, range(len(pruned), len(trees)), strict=False)
        return pool.gather(
            [pool.submit(w, _prune, pool.send(w, trees[i]), growth, alpha) for w, i in turn]
        )

    pruned = PackedTrees()
    while len(pruned) < len(trees):
        pruned.extend(pool.attempt("pruning", step))
    return pruned
