"""The plan and smooth stages, which make the choices of search/defaults.py. They refuse no run."""

import itertools
import json
from dataclasses import replace
from typing import Any

from daskforest.binning.schema import CategoricalInput, Schema
from daskforest.cluster.memory import size_text
from daskforest.cluster.pool import Pool
from daskforest.evaluation.held_out import CHOOSING_A_DEFAULT, HeldOut, HeldOutRows
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.resident.sample import sampled
from daskforest.search import defaults
from daskforest.search.trial_error import Estimate
from daskforest.search.variants import Smoothings
from daskforest.stages.trials import Trial, Voters, config_for, with_planned_layout
from daskforest.text import counted


def try_defaults(
    pool: Pool, prepared: Prepared, config: ForestConfig, monitor: Monitor
) -> tuple[dict[str, Any], float]:
    """What max_features = auto chooses, and the smoothing with which its trial did best."""
    options = config.options
    rows = prepared.held_out_for(CHOOSING_A_DEFAULT, options)
    if rows is None:
        return _chosen(prepared, config, lambda _: None)
    trials = itertools.count(1)
    with sampled(pool, prepared, rows, growing=True) as sample:

        def judge(changes: dict[str, Any]) -> Estimate | None:
            monitor.progress(Progress("Planning", 1 - 1 / next(trials), "a small trial"))
            changed = replace(config, options=options.model_copy(update=changes))
            return small_trial(pool, sample, changed, rows)

        result = _chosen(prepared, config, judge)
    monitor.progress(Progress("Planning", 1))
    return result


def small_trial(
    pool: Pool, sample: Prepared, config: ForestConfig, rows: HeldOutRows
) -> Estimate | None:
    """The error of a few trees that grow on a sample, with the smoothing that suits them best."""
    classes = bool(config.schema.target.labels)
    asked = config.options.smoothing
    variants = Smoothings(defaults.strengths(classes, rough=True) if asked == "auto" else [asked])
    config = with_planned_layout(config_for(config.options, sample, config))
    trial = Trial.without_trees(pool, sample, config, rows)
    trial = replace(trial, rows=replace(rows, counts=trial.counts))
    trial.grow(
        defaults.trial_trees(sample.parts_for(rows)[-1].counts.rows_used, len(trial.forests))
    )
    return defaults.least_error(trial.estimate_errors(variants, defaults.JUDGED_TREES))


def candidate_inputs(schema: Schema, rows: int) -> list[int]:
    """The values of max_features that the trial tries on this table."""
    outputs = len(schema.target.labels or ()) or 1
    return defaults.inputs_to_try(len(schema.columns), rows, outputs)


def _chosen(
    prepared: Prepared, config: ForestConfig, judge: defaults.Judge
) -> tuple[dict[str, Any], float]:
    if config.options.max_features == "auto":
        tries_levels = config.options.min_level_rows is None and prepared.has_rare_levels
        rows = prepared.counts.rows_used
        counts = candidate_inputs(config.schema, rows)
        chosen, best = defaults.choose_options(counts, rows, tries_levels, judge)
    else:
        chosen = {}
        best = judge(chosen)
    return chosen, best.setting if best else defaults.FIXED_SMOOTHING


def choose_smoothing(
    pool: Pool, prepared: Prepared, config: ForestConfig, voters: Voters, monitor: Monitor
) -> tuple[float, HeldOut | None]:
    """The strength of least held-out error, and the rows that chose it, if there were any."""
    rows = prepared.held_out_for(CHOOSING_A_DEFAULT, config.options)
    if rows is None:
        return defaults.FIXED_SMOOTHING, None
    trial = voters.trial(pool, prepared, config, rows)
    count = defaults.trees_to_judge(trial.forests[-1].leaves)
    if count < trial.trees:
        first_trees = [PackedTrees(itertools.islice(trees, count)) for trees in trial.forests]
        trial = replace(trial, forests=first_trees)
    variants = Smoothings(defaults.strengths(classes=bool(config.schema.target.labels)))
    with trial.on_a_sample() as sample:
        estimates = sample.estimate_errors(
            variants, len(voters.trees), monitor.reporter("Smoothing")
        )
    best = defaults.least_error(estimates)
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
