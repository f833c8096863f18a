"""What the prepare stage leaves for the others."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.bags import bag_scheme
from daskforest.binning.row_counts import RowCounts
from daskforest.binning.schema import Schema
from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.errors import InputError
from daskforest.evaluation.held_out import HeldOutRows, Use
from daskforest.evaluation.statistic import EvaluationSettings
from daskforest.growth.settings import GrowthSettings, most_leaves
from daskforest.model.decision import BY_VOTE, Decision
from daskforest.model.ensemble import Ensemble, Smoothing
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.record import ColumnRoles, Model
from daskforest.monitor import Monitor
from daskforest.prediction.forest import Forest
from daskforest.resident.blocks import BinnedTable, SourceBlocks
from daskforest.resident.budget import OUTGROWN, Budget, GrowthPlan, plan_growth
from daskforest.resident.counting import CountedTable
from daskforest.resident.passes import Passes
from daskforest.resident.source import PartitionedTable
from daskforest.resident.trees import SharedTrees, shared_trees
from daskforest.runs.identity import origin_of
from daskforest.runs.summary import Origin
from daskforest.sources.text.cell_format import Spelling

_RARE_LEVEL_ROWS = 50
_RARE_LEVELS = 8


@dataclass
class Prepared:
    """The binned rows, from which any number of forests can grow."""

    schema: Schema
    typical: dict[str, Array]  # by numeric input, a value of the data in each bin
    deviation: Fraction  # Σ weight × |target − mean|, for a numeric target
    collision_rate: float  # see repeats.estimate_collision_rate
    budget: Budget
    training: BinnedTable
    validation: BinnedTable | None
    validation_rows: HeldOutRows | None

    @property
    def counts(self) -> RowCounts:
        """Of the training rows."""
        return self.training.counted.counts

    @property
    def has_rare_levels(self) -> bool:
        """Whether some category has enough small levels for a split on them to fit noise."""
        level_rows = self.training.profile.bin_counts[self.schema.split_by_subset]
        rare = (level_rows > 0) & (level_rows < _RARE_LEVEL_ROWS)
        return bool(rare.sum(axis=1).max(initial=0) >= _RARE_LEVELS)

    def out_of_bag_rows(self, options: TrainOptions) -> HeldOutRows:
        fraction = bag_scheme(options).fraction
        left_out = math.exp(-fraction) if options.bootstrap else 1 - fraction
        return HeldOutRows("oob", self.counts, voting_share=left_out)

    def held_out(self, options: TrainOptions) -> HeldOutRows:
        """The rows that judge a forest of these options, in every use that the user asks for."""
        return self.validation_rows or self.out_of_bag_rows(options)

    def held_out_for(self, use: Use, options: TrainOptions) -> HeldOutRows | None:
        """The best rows for a use that nobody asked for, which must not refuse a run."""
        for rows in (self.validation_rows, self.out_of_bag_rows(options)):
            if rows and not rows.shortfall(use) and not rows.overlap:
                return rows
        return None

    def table_of(self, rows: HeldOutRows) -> BinnedTable:
        return self.validation if self.validation and rows.kind == "validation" else self.training

    def fit_to_cluster(self, pool: Pool, options: TrainOptions, monitor: Monitor) -> bool:
        """Plan anew, with more partitions if need be, if the cluster has outgrown the budget."""
        old = self.budget
        workers = pool.attempt("planning", pool.roll_call)
        if sum(worker.threads for worker in workers) < OUTGROWN * old.threads:
            return False
        budget = self.budget = replace(old, workers=workers)
        monitor.note(
            f"The cluster has grown to {budget.threads} threads, so the work is divided anew."
        )
        counted = self.training.counted
        source = counted.table.source
        table = PartitionedTable.of(source, budget, options, len(counted.roles.inputs))
        enough = len(counted.table.partitions) >= min(len(table.partitions), budget.threads)
        if table.is_dask_frame or (enough and budget.in_memory == old.in_memory):
            return True
        pool.drop("dividing the rows", self.training.keys)
        recounted = CountedTable.of(pool, table, counted.roles)
        if counted.side is not None:
            recounted, _ = recounted.divided(pool, counted.side)
        training = SourceBlocks(pool, recounted, self.schema, budget, validation=False)
        if training.profile.checksum != self.training.profile.checksum:
            raise InputError(f"{source.name} changed during the run. Run it again.")
        self.training = training
        return True


@dataclass(frozen=True)
class ForestConfig:
    """How one forest grows."""

    options: TrainOptions
    schema: Schema
    growth: GrowthSettings
    mean: float  # of the training target
    spellings: dict[str, Spelling] = field(default_factory=dict)
    chosen_smoothing: float = 0.0  # for smoothing = auto
    decision: Decision = BY_VOTE

    @property
    def ensemble(self) -> Ensemble:
        asked = self.options.smoothing
        strength = self.chosen_smoothing if asked == "auto" else asked
        return Ensemble(self.growth.scale, Smoothing(strength, self.growth.row_weight))

    @property
    def remembered(self) -> ColumnRoles:
        options = self.options.model_dump(include=set(ColumnRoles.model_fields))
        return ColumnRoles(**options, spellings=self.spellings).as_applied(self.schema.target.name)

    def plan(self, budget: Budget, counted: CountedTable, largest: int | None = None) -> GrowthPlan:
        """`largest` counts the leaves of the largest tree so far, before pruning."""
        leaves = most_leaves(
            self.growth, counted.counts.rows_used, bag_scheme(self.options).fraction
        )
        return plan_growth(
            budget, self.growth, self.options, self.options.n_estimators, leaves, largest
        )

    def forest(self, trees: PackedTrees) -> Forest:
        return Forest(
            self.schema,
            self.growth.scale,
            trees,
            self.remembered,
            smoothing=self.ensemble.smoothing,
            decision=self.decision,
        )

    def evaluation(self, rows: HeldOutRows) -> EvaluationSettings:
        growth = self.growth
        return EvaluationSettings(
            self.ensemble,
            grouping=self.schema.grouping,
            mean=self.mean,
            class_weights=growth.kernel.fixed.class_weights * growth.thinning,
            bags=growth.bags if rows.kind == "oob" else None,
            thinning=growth.thinning if self.options.balanced_bags else None,
        )

    def origin(self, rows: BinnedTable) -> Origin:
        """What this forest's trees grow from, on these rows."""
        bins = Model(self.schema, self.growth.scale, PackedTrees(), self.remembered)
        counted = rows.counted
        version = counted.table.source.version
        return origin_of(
            self.options, bins, rows.profile.checksum, counted.counts.rows_used, version
        )


@dataclass(frozen=True)
class SharedForest:
    """Trees that are on every worker, beside the rows that judge them."""

    pool: Pool
    prepared: Prepared
    config: ForestConfig
    trees: SharedTrees

    def class_sizes(self, rows: HeldOutRows) -> Array:
        """What each class of the rows weighs, as the trees weigh it. Numbers are one class."""
        labels = self.config.schema.target.labels
        if labels is None:
            return np.array([float(rows.counts.weight)])
        weights = [float((rows.counts.labels or {}).get(label, 0)) for label in labels]
        sizes: Array = np.array(weights) * self.config.evaluation(rows).class_weights
        return sizes

    def passes(self, rows: HeldOutRows) -> Passes:
        table = self.prepared.table_of(rows)
        settings = self.config.evaluation(rows)
        if rows.kind == "oob":
            totals = float(self.class_sizes(rows).sum()), float(self.prepared.deviation)
            settings = replace(settings, totals=totals)
        return Passes(self.pool, table, self.trees, self.prepared.budget, settings)


@contextmanager
def shared_forest(
    pool: Pool, prepared: Prepared, config: ForestConfig, trees: PackedTrees
) -> Iterator[SharedForest]:
    with shared_trees(pool, config.forest(trees), prepared.budget) as shared:
        yield SharedForest(pool, prepared, config, shared)
