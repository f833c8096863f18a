"""Forests that are grown only to be judged, on rows that are binned already."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np

from daskforest.arrays import Array
from daskforest.bags import bag_scheme
from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.errors import InputError
from daskforest.evaluation.held_out import HeldOutRows
from daskforest.evaluation.importance.exact_unbiased import ExactUnbiased, add_trees
from daskforest.evaluation.statistic import turns
from daskforest.growth.settings import growth_settings
from daskforest.model.packed_trees import PackedTrees
from daskforest.resident.passes import Evaluator
from daskforest.resident.prepared import ForestConfig, Prepared, SharedForest
from daskforest.resident.trees import SharedTrees, shared_trees
from daskforest.search.grid import DEPTHS
from daskforest.search.trial_error import Estimate, ForestError
from daskforest.stages.grow import Grower

_GROWING = 0.8  # of a trial's progress


def setup_for(options: TrainOptions, prepared: Prepared, setup: ForestConfig) -> ForestConfig:
    """How a forest with other model options grows on these rows."""
    counted, schema = prepared.training.counted, prepared.schema
    roles = replace(counted.roles, bags=bag_scheme(options))
    growth = growth_settings(options, schema, roles, counted.counts, prepared.deviation)
    return replace(setup, options=options, schema=schema, growth=growth)


@dataclass(frozen=True)
class Trial:
    """The first trees of the forest that `setup` describes."""

    pool: Pool
    prepared: Prepared
    setup: ForestConfig
    trees: PackedTrees

    def grow(self, count: int, progress: Callable[[float], None]) -> None:
        """Until there are so many."""
        options = self.setup.options.model_copy(update={"n_estimators": count})
        grower = Grower(self.pool, self.prepared, replace(self.setup, options=options), Counter())
        while len(self.trees) < count:
            batch = range(len(self.trees), min(count, len(self.trees) + grower.plan.batch_trees))

            def report(done: float, _: str, batch: range = batch) -> None:
                progress(_GROWING * (batch.start + done * len(batch)) / count)

            self.trees.extend(grower.grow(batch, report))

    def estimates(self, lesser_depths: bool, ranked: bool) -> list[Estimate]:
        with self._shared() as shared:
            return self._estimates(shared, lesser_depths, with_standard_error=False, ranked=ranked)

    def estimates_and_unbiased(self, lesser_depths: bool) -> tuple[list[Estimate], Array]:
        with self._shared() as shared:
            found = self._estimates(shared, lesser_depths, with_standard_error=True, ranked=False)
            return found, self._unbiased(shared)

    def _shared(self) -> AbstractContextManager[SharedTrees]:
        return shared_trees(self.pool, self.setup.forest(self.trees), self.prepared.budget)

    def _evaluator(self, shared: SharedTrees, rows: HeldOutRows) -> Evaluator:
        return SharedForest(self.pool, self.prepared, self.setup, shared).passes(rows)

    def _estimates(
        self, shared: SharedTrees, lesser_depths: bool, with_standard_error: bool, ranked: bool
    ) -> list[Estimate]:
        held_out = self.prepared.held_out(self.setup.options)
        evaluator = self._evaluator(shared, held_out)
        counts = held_out.counts
        whole, deepest = self.setup.options.n_estimators, self.setup.growth.kernel.max_depth
        depths = [deepest, *(depth for depth in DEPTHS if lesser_depths and depth < deepest)]
        weight = float(counts.weight) if ranked else 0
        error = ForestError(evaluator.settings, whole, depths, with_standard_error, weight)
        found = evaluator.measure({error: range(len(self.trees))}, None, error.row_bytes)[error]
        if not found:
            raise InputError(
                f"Option {'select' if with_standard_error else 'tune'} needs rows that the trees "
                "do not see, and too few were out of bag. Pass --validation, or lower max_samples."
            )
        return found

    def _unbiased(self, shared: SharedTrees) -> Array:
        trees = self.trees
        evaluator = self._evaluator(shared, self.prepared.out_of_bag_rows(self.setup.options))
        totals = float(self.prepared.training.counted.counts.weight), float(self.prepared.deviation)
        tree_bytes = sum(trees.sizes) / sum(trees.leaves)
        unbiased = ExactUnbiased(evaluator.settings, False, True, tree_bytes, *totals)
        total = np.zeros(evaluator.settings.inputs)
        for own in turns([unbiased], trees.leaves, evaluator.room):
            add_trees(total, evaluator.measure({unbiased: own}, None)[unbiased].sums)
        return total / len(trees)
