"""The evaluate stage: the passes behind the report, and its tables and summary."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from daskforest.arrays import Array
from daskforest.binning.profile import describe_inputs
from daskforest.binning.repeats import SKETCH_SIZE
from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.evaluation.fit import sums as fit
from daskforest.evaluation.held_out import JUDGING
from daskforest.evaluation.importance.dependence import (
    Dependence,
    dependence_grid,
    describe_dependence,
    sum_dependence,
)
from daskforest.evaluation.importance.loss_reduction import LossReduction
from daskforest.evaluation.importance.permutation import METHODS, LossRise
from daskforest.evaluation.importance.significance import (
    BUCKETS,
    INPUT_BYTES,
    BucketScores,
    with_significance,
)
from daskforest.evaluation.importance.tables import (
    Importance,
    InputSums,
    forest_importance,
    tree_importance,
)
from daskforest.evaluation.importance.unbiased import FORMULA, Unbiased
from daskforest.growth.settings import criterion_name
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.training_counts import TrainingCounts
from daskforest.monitor import Harm, Monitor, Progress
from daskforest.report import fit_warnings
from daskforest.report.run import Run
from daskforest.report.values import value_text
from daskforest.resident.passes import Evaluator
from daskforest.resident.prepared import ForestConfig, Prepared, shared_forest
from daskforest.resident.trees import SharedTrees
from daskforest.runs.summary import PartialSummary, Summary
from daskforest.stages.intervals import fitted_intervals, residual_grid
from daskforest.stages.score import out_of_bag_predictions
from daskforest.urls import redacted
from daskforest.version import __version__


def assess(
    pool: Pool,
    prepared: Prepared,
    setup: ForestConfig,
    trees: PackedTrees,
    findings: PartialSummary,
    monitor: Monitor,
) -> Run:
    schema, options, forest = prepared.schema, setup.options, setup.forest(trees)
    training, target = prepared.training, prepared.schema.target
    of_intervals = prepared.held_out_for(JUDGING, options)
    grid = residual_grid(prepared, of_intervals, len(trees))
    grids = {of_intervals.kind: grid} if of_intervals else {}
    with shared_forest(pool, prepared, setup, trees) as on_workers:
        shared = on_workers.trees
        evaluator = on_workers.passes(prepared.out_of_bag_rows(options))
        progress = monitor.reporter("Evaluating", "", 0, 0.9)
        whole = fit.Fit(evaluator.settings, forest.decision, grids.get("oob"))
        oob, sums, buckets = _out_of_bag(evaluator, options, whole, progress)
        valid = None
        if prepared.validation_rows is not None:
            evaluator = on_workers.passes(prepared.validation_rows)
            whole = fit.Fit(evaluator.settings, forest.decision, grids.get("validation"))
            losses = LossReduction(evaluator.settings)
            progress = monitor.reporter("Evaluating", "validation rows", 0.9, 1)
            turns = list(evaluator.in_turns(whole, [losses], progress))
            valid = turns[0][whole]
            sums.insert(2, [turn[losses] for turn in turns])  # after Unbiased
        by_tree = tree_importance(schema.names, len(trees), [s for some in sums for s in some])
        importance = forest_importance(by_tree)
        if buckets is not None:
            importance = with_significance(importance, schema.names, buckets)
        dependence = _dependence(pool, prepared, setup, shared, importance)
        if "shap" in options.extra_importance:
            from daskforest.stages.explain import shap_importance

            importance, spread = shap_importance(
                pool, prepared, forest, shared, importance, monitor
            )
            findings = findings | PartialSummary(shap=spread)
        spool = None
        if options.oob_predictions:
            spool = out_of_bag_predictions(pool, training, setup, shared, monitor)
    monitor.progress(Progress("Evaluating", 1))
    ranked, means = importance["Variable"].tolist(), oob.predictions.means
    kept = TrainingCounts.of(schema, training.profile.bin_counts, ranked, means)
    intervals, coverage = fitted_intervals(grid, oob, valid)
    forest = replace(forest, training_counts=kept, intervals=intervals)
    counts = training.counted.counts
    summary: Summary = {
        "version": __version__,
        "fingerprint": forest.fingerprint,
        "task": target.task,
        "target": target.name,
        "classes": list(target.labels) if target.labels else None,
        "event": forest.decision.event_among(target.labels),
        "criterion": criterion_name(options, target),
        "inputs_tried": setup.growth.kernel.max_features,
        "data_version": training.counted.table.source.version,
        "rows_read": counts.rows_read,
        "rows_used": counts.rows_used,
        "trees": len(trees),
        "leaves": sum(trees.leaves),
        "baseline": fit.baseline(target, counts, training.profile.squares),
        "validation_baseline": fit.validation_baseline(target, counts, valid) if valid else None,
        "oob": fit.held_out_fit(target, oob),
        "validation": fit.held_out_fit(target, valid) if valid else None,
        "options": redacted(options.model_dump()) | {"cluster_class": options.cluster_class},
        **findings,
        **coverage,
        **_held_out_rows(prepared),
        "origin": setup.origin(training),
        "inputs": describe_inputs(schema, training.profile),
        "partial_dependence": dependence,
    }
    monitor.warn_all(fit_warnings.worse_validation(summary), Harm.WORSE_VALIDATION)
    monitor.warn_all(fit_warnings.no_skill(summary), Harm.NO_SKILL)
    monitor.warn_all(fit_warnings.balanced_votes(summary), Harm.NO_SKILL)
    statistics = fit.fit_statistics(target, trees.leaves, oob, valid)
    return Run(forest, importance, statistics, by_tree, summary, spool)


def _out_of_bag(
    evaluator: Evaluator,
    options: TrainOptions,
    whole: fit.Fit,
    progress: Callable[[float], None],
) -> tuple[fit.FitSums, list[list[InputSums]], Array | None]:
    """The fit, each importance's sums from every turn, and the buckets of the significance."""
    settings, asked = evaluator.settings, options.extra_importance
    trees, weighted = evaluator.trees.trees, evaluator.table.counted.roles.weight is not None
    tree_bytes = sum(trees.sizes) / sum(trees.leaves)
    unbiased = Unbiased(settings, "significance" in asked, weighted, tree_bytes)
    importances: list[Importance] = [LossReduction(settings)]
    if methods := [name for name in asked if name in METHODS]:
        bin_counts = evaluator.table.profile.bin_counts
        importances.append(LossRise(settings, methods, bin_counts, options.random_state))
    buckets = np.zeros((BUCKETS, settings.inputs)) if unbiased.keep_tallies else None
    turns: list[list[InputSums]] = []
    for turn in evaluator.in_turns(whole, [unbiased, *importances], progress):
        if not turns:
            fit_sums = turn[whole]
        losses, *others = (turn[importance] for importance in importances)
        turns.append([losses, turn[unbiased].sums, *others])
        if buckets is not None:
            _add_buckets(evaluator, turn[unbiased].trees, buckets)
    return fit_sums, [list(sums) for sums in zip(*turns, strict=True)], buckets


def _add_buckets(evaluator: Evaluator, trees: dict[int, Array], buckets: Array) -> None:
    """One more pass for these trees, or several if the buckets of all inputs would not fit."""
    inputs, step = range(buckets.shape[1]), max(1, evaluator.room // INPUT_BYTES)
    numbers = range(min(trees), max(trees) + 1)
    for start in inputs[::step]:
        scores = BucketScores(trees, inputs[start : start + step])
        buckets[:, start : start + step] += evaluator.measure({scores: numbers}, None)[scores]


def _held_out_rows(prepared: Prepared) -> PartialSummary:
    """What the summary says of groups, times and validation rows."""
    training, validation = prepared.training, prepared.validation
    found, time = PartialSummary(unbiased_formula=FORMULA), training.counted.roles.time
    if 0 < (groups := len(training.profile.groups.hashes)) < SKETCH_SIZE:
        found["groups"] = groups
    if math.isfinite(last := training.counted.counts.latest):
        found["times"] = {"last_trained": last}
    rows = prepared.validation_rows
    if validation is None or rows is None:
        return found
    counts = rows.counts
    found["validation_rows"] = counts.rows_used
    found["validation_overlap"] = rows.overlap
    if shortfall := rows.shortfall(JUDGING):
        found["validation_shortfall"] = shortfall
    side = validation.counted.side
    if side is None:
        if version := validation.counted.table.source.version:
            found["validation_version"] = version
        return found
    found["holdout"] = {"by": side.by}
    if time is not None:
        found["holdout"]["first"] = value_text(time.kind, counts.earliest)
        found["holdout"]["last"] = value_text(time.kind, counts.latest)
        if "times" in found:
            found["times"]["first_held_out"] = counts.earliest
    return found


def _dependence(
    pool: Pool,
    prepared: Prepared,
    setup: ForestConfig,
    shared: SharedTrees,
    importance: pd.DataFrame,
) -> list[Dependence]:
    schema, typical, names = prepared.schema, prepared.typical, importance["Variable"].tolist()
    grid = dependence_grid(schema, prepared.training.profile, typical, names)
    by_example, add = setup.calibration is not None, partial(np.sum, axis=0)
    chunk = partial(sum_dependence, scale=setup.growth.scale, grid=grid, by_example=by_example)
    summed = pool.map_reduce("evaluating", shared, chunk, add, add)
    means = [setup.decision.probabilities(own / len(shared.trees)).mean(axis=0) for own in summed]
    return describe_dependence(schema, typical, grid, np.array(means))
