"""The plan and smooth stages, which make the choices of search/defaults.py. They refuse no run."""

import itertools
import json
from dataclasses import replace
from typing import Any

from daskforest.binning.schema import CategoricalInput
from daskforest.cluster.memory import size_text
from daskforest.cluster.pool import Pool
from daskforest.errors import counted
from daskforest.evaluation.held_out import CHOOSING_A_DEFAULT, HeldOut
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.resident.prepared import ForestConfig, Prepared, shared_forest
from daskforest.resident.sample import sampled
from daskforest.search import defaults
from daskforest.search.trial_error import Estimate
from daskforest.search.variants import Smoothings
from daskforest.stages.trials import config_for, estimate_errors, grow_trial, with_planned_layout


def try_defaults(
    pool: Pool, prepared: Prepared, config: ForestConfig, monitor: Monitor
) -> tuple[dict[str, Any], float]:
    """What max_features = auto chooses, and the smoothing with which its trial did best."""
    options = config.options
    rows = prepared.held_out_for(CHOOSING_A_DEFAULT, options)
    if rows is None:
        return _chosen(prepared, config, lambda _: None)
    classes = bool(config.schema.target.labels)
    asked = options.smoothing
    variants = Smoothings(defaults.strengths(classes, rough=True) if asked == "auto" else [asked])
    trials = itertools.count(1)

    with sampled(pool, prepared, ["oob", rows.kind]) as sample:
        sampled_rows = replace(rows, counts=sample.table_of(rows).counted.counts)
        count = defaults.trial_trees(sample.counts.rows_used)

        def judge(changes: dict[str, Any]) -> Estimate | None:
            monitor.progress(Progress("Planning", 1 - 1 / next(trials), "a small trial"))
            trial = config_for(options.model_copy(update=changes), sample, config)
            trees = grow_trial(pool, sample, with_planned_layout(trial), PackedTrees(), count)
            with shared_forest(pool, sample, trial, trees) as forest:
                estimates = estimate_errors(forest, sampled_rows, variants, defaults.JUDGED_TREES)
            return defaults.least_error(estimates)

        result = _chosen(prepared, config, judge)
    monitor.progress(Progress("Planning", 1))
    return result


def _chosen(
    prepared: Prepared, config: ForestConfig, judge: defaults.Judge
) -> tuple[dict[str, Any], float]:
    if config.options.max_features == "auto":
        tries_levels = config.options.min_level_rows is None and prepared.has_rare_levels
        inputs = len(config.schema.columns)
        chosen, best = defaults.choose_options(
            inputs, prepared.counts.rows_used, tries_levels, judge
        )
    else:
        chosen = {}
        best = judge(chosen)
    return chosen, best.setting if best else defaults.FIXED_SMOOTHING


def choose_smoothing(
    pool: Pool, prepared: Prepared, config: ForestConfig, trees: PackedTrees, monitor: Monitor
) -> tuple[float, HeldOut | None]:
    """The strength of least held-out error, and the rows that chose it, if there were any."""
    rows = prepared.held_out_for(CHOOSING_A_DEFAULT, config.options)
    if rows is None:
        return defaults.FIXED_SMOOTHING, None
    count = defaults.trees_to_judge(trees.leaves)
    judged = trees if count == len(trees) else PackedTrees(itertools.islice(trees, count))
    variants = Smoothings(defaults.strengths(classes=bool(config.schema.target.labels)))
    with (
        sampled(pool, prepared, [rows.kind]) as sample,
        shared_forest(pool, sample, config, judged) as forest,
    ):
        progress = monitor.reporter("Smoothing")
        best = defaults.least_error(estimate_errors(forest, rows, variants, len(trees), progress))
    return (best.setting, rows.kind) if best else (defaults.FIXED_SMOOTHING, None)


def plan_line(prepared: Prepared, config: ForestConfig, chosen: dict[str, Any]) -> str:
    """Where the rows lie, how large the model may be, and what the trial chose."""
    budget = prepared.budget
    schema = config.schema
    space = "no scratch space"
    if budget.scratch_bytes:
        space = f"{size_text(budget.scratch_bytes)} of scratch space"
    where = f"on disk, in {space}"
    if budget.in_memory:
        where = f"in memory ({size_text(budget.table_bytes)}), {space}"
    texts = [schema.names, schema.target.labels]
    texts += [column.levels for column in schema.inputs if isinstance(column, CategoricalInput)]
    model = config.plan(budget, prepared.training.counted).model_bytes + len(json.dumps(texts))
    kept = budget.tree_limit(model).memory - budget.block_limit(False).memory
    spill = f", of which each worker may keep what is over {size_text(kept)} in scratch space"
    counts = prepared.counts
    choices = " and ".join(f"{name} = {value}" for name, value in chosen.items())
    return (
        f"Plan: {counts.rows_used:,} rows in {counted(len(counts.first_rows), 'partition')}, "
        f"binned {where}. The model takes at most {size_text(model)}"
        f"{spill if model > kept else ''}.{f' Chosen for this table: {choices}.' if chosen else ''}"
    )
