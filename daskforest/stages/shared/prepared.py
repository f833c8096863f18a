"""The rows on the workers, and all that is settled before the first tree."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from daskforest.arrays import Array
from daskforest.binning.profile import Profile
from daskforest.binning.schema import CategoricalInput, Schema
from daskforest.cluster.pool import Pool
from daskforest.config import ModelOptions, TrainOptions
from daskforest.errors import InputError
from daskforest.growth.settings import GrowthSettings, growth_settings, most_leaves
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor
from daskforest.prediction.forest import Forest
from daskforest.stages import prepare
from daskforest.stages.score import check_output_names
from daskforest.stages.shared.blocks import BinnedTable
from daskforest.stages.shared.plan import Budget, GrowthPlan, plan_growth, size_text
from daskforest.stages.shared.tables import PartitionedTable
from daskforest.version import __version__

# A cluster that has this many times the threads that were planned for is planned for anew.
_OUTGROWN = 1.5


@dataclass(frozen=True)
class Prepared:
    options: TrainOptions
    counted: prepare.CountedTable
    schema: Schema
    typical: dict[str, Array]  # by numeric input, a value of the data in each bin
    growth: GrowthSettings
    plan: GrowthPlan
    table: BinnedTable
    profile: Profile
    validation: BinnedTable | None
    validation_rows: int | None

    def forest(self, trees: PackedTrees) -> Forest:
        remembered = {"id": self.options.id, "missing_values": self.options.missing_values}
        return Forest(self.schema, self.growth.scale, trees, remembered)

    @property
    def origin(self) -> dict[str, Any]:
        options = self.options.only(ModelOptions).model_dump(exclude={"n_estimators"})
        bins = self.forest(PackedTrees()).fingerprint
        return {
            "options": options | {"version": __version__},
            "target": self.schema.target.name,
            "inputs": list(self.schema.names),
            "data": hashlib.sha256(f"{bins} {self.profile.checksum}".encode()).hexdigest(),
            "rows": self.counted.counts.rows_used,
        }


def prepare_rows(
    pool: Pool, data: Any, held_out: Any, options: TrainOptions, monitor: Monitor
) -> Prepared:
    counted = prepare.count_training(pool, data, options, monitor)
    counts = counted.counts
    if counts.missing_targets:
        monitor.warn(f"{counts.missing_targets:,} rows have no target and are dropped.")
    schema, typical, deviation = prepare.fix_schema(pool, counted, options, monitor)
    check_output_names(options.id, schema)
    growth = growth_settings(options, schema, counts, deviation, counted.roles.weight is not None)
    plan = _plan(counted.table.budget, growth, options, counts.rows_used)
    validation = validation_rows = None
    budgets = [counted.table.budget]
    if held_out is not None:
        other = prepare.count_validation(pool, held_out, options, counted, schema, monitor)
        validation, validation_rows = other.binned("validation", schema), other.counts.rows_used
        budgets.append(other.table.budget)
    scratch = sum(budget.table_bytes for budget in budgets if not budget.in_memory)
    monitor.note(_describe(counted, schema, plan, scratch))
    prepare.check_scratch(pool, scratch)
    table = counted.binned("training", schema)
    profile = prepare.load(pool, table, counts, monitor)
    return Prepared(
        options, counted, schema, typical, growth, plan, table, profile, validation, validation_rows
    )


def fitted_to_cluster(pool: Pool, prepared: Prepared, monitor: Monitor) -> Prepared:
    """A new plan, and more partitions if need be, once the cluster has outgrown the old one."""
    counted, options = prepared.counted, prepared.options
    old = counted.table.budget
    budget = replace(old, workers=pool.attempt("planning", pool.roll_call))
    if budget.threads < _OUTGROWN * old.threads:
        return prepared
    plan = _plan(budget, prepared.growth, options, counted.counts.rows_used)
    monitor.note(f"The cluster has grown to {budget.threads} threads, so the work is divided anew.")
    table = PartitionedTable.of(counted.table.source, budget, options, len(counted.roles.inputs))
    enough = len(counted.table.partitions) >= min(len(table.partitions), budget.threads)
    if enough and budget.in_memory == old.in_memory:
        counted = replace(counted, table=replace(counted.table, budget=budget))
        return replace(prepared, counted=counted, plan=plan)
    pool.attempt("dividing the rows", lambda: pool.drop(prepared.table.keys))
    counted = prepare.count_rows(pool, table, counted.roles)
    binned = counted.binned(f"training, for {budget.threads} threads", prepared.schema)
    if prepare.load(pool, binned, counted.counts, Monitor()).checksum != prepared.profile.checksum:
        raise InputError(f"{table.source.name} changed during the run. Run it again.")
    return replace(prepared, counted=counted, plan=plan, table=binned)


def _plan(budget: Budget, growth: GrowthSettings, options: TrainOptions, rows: int) -> GrowthPlan:
    leaves = most_leaves(growth, rows, options.bag_fraction)
    return plan_growth(budget, growth, options, options.n_estimators, leaves)


def _describe(counted: prepare.CountedTable, schema: Schema, plan: GrowthPlan, scratch: int) -> str:
    target, budget, counts = schema.target, counted.table.budget, counted.counts
    classes = f" ({len(target.labels)} classes)" if target.labels else ""
    size, partitions = size_text(budget.table_bytes), len(counted.first_rows)
    space = f"{size_text(scratch)} of scratch space" if scratch else "no scratch space"
    where = f"in memory ({size}), {space}" if budget.in_memory else f"on disk, in {space}"
    texts = [schema.names, target.labels]
    texts += [column.levels for column in schema.inputs if isinstance(column, CategoricalInput)]
    model = plan.model_bytes + len(json.dumps(texts))
    kept = budget.tree_limit(model).memory
    spill = f", of which each worker keeps what is over {size_text(kept)} in scratch space"
    return (
        f'Task: {target.task} of "{target.name}"{classes} from {len(schema.inputs):,} inputs.\n'
        f"Plan: {counts.rows_used:,} rows in {partitions:,} partition{'s' * (partitions > 1)}, "
        f"binned {where}. The model takes at most {size_text(model)}{spill * (model > kept)}."
    )
