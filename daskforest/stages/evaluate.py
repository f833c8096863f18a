"""The evaluate stage: the passes behind the report, and its tables and summary."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from daskforest.binning.profile import describe_inputs
from daskforest.cluster.pool import Pool
from daskforest.evaluation import fit
from daskforest.evaluation.dependence import (
    Dependence,
    dependence_grid,
    describe_dependence,
    sum_dependence,
)
from daskforest.evaluation.importance import (
    Importance,
    InputSums,
    forest_importance,
    tree_importance,
)
from daskforest.evaluation.loss_reduction import LossReduction
from daskforest.evaluation.permutation import METHODS, LossRise
from daskforest.growth.settings import criterion_name
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.report.summary import Findings, Summary
from daskforest.runs.run import Run
from daskforest.stages.score import out_of_bag_predictions
from daskforest.stages.shared.passes import Evaluator
from daskforest.stages.shared.prepared import Prepared, Setup
from daskforest.stages.shared.trees import SharedTrees, shared_trees
from daskforest.urls import redacted
from daskforest.version import __version__


def evaluate(
    pool: Pool,
    prepared: Prepared,
    setup: Setup,
    trees: PackedTrees,
    findings: Findings,
    monitor: Monitor,
) -> Run:
    schema, options, forest = prepared.schema, setup.options, setup.forest(trees)
    training, budget, target = prepared.training, prepared.budget, prepared.schema.target
    with shared_trees(pool, forest, budget) as shared:
        settings = setup.evaluation(validation=False)
        importances: list[Importance] = [LossReduction(settings)]
        if asked := [name for name in options.extra_importance if name in METHODS]:
            bin_counts = training.profile.bin_counts
            importances.append(LossRise(settings, asked, bin_counts, options.random_state))
        evaluator = Evaluator(pool, training, shared, budget, settings)
        oob, sums = _measure(evaluator, importances, monitor.reporter("Evaluating", "", 0, 0.9))
        valid = None
        if prepared.validation is not None:
            settings = setup.evaluation(validation=True)
            evaluator = Evaluator(pool, prepared.validation, shared, budget, settings)
            progress = monitor.reporter("Evaluating", "validation rows", 0.9, 1)
            valid, (more,) = _measure(evaluator, [LossReduction(settings)], progress)
            sums.insert(1, more)
        by_tree = tree_importance(schema.names, len(trees), [s for some in sums for s in some])
        importance = forest_importance(by_tree)
        dependence = _dependence(pool, prepared, setup, shared, importance)
        spool = None
        if options.oob_predictions:
            spool = out_of_bag_predictions(pool, training, setup, shared, monitor)
    monitor.progress(Progress("Evaluating", 1))
    counts = training.counted.counts
    summary: Summary = {
        "version": __version__,
        "fingerprint": forest.fingerprint,
        "task": target.task,
        "target": target.name,
        "classes": list(target.labels) if target.labels else None,
        "criterion": criterion_name(options, target),
        "inputs_tried": setup.growth.kernel.max_features,
        "rows_read": counts.rows_read,
        "rows_used": counts.rows_used,
        "trees": len(trees),
        "leaves": sum(trees.leaves),
        "baseline": fit.baseline(target, counts, training.profile.squares),
        "validation_baseline": fit.validation_baseline(target, counts, valid) if valid else None,
        "oob": fit.held_out_fit(target, oob),
        "validation": fit.held_out_fit(target, valid) if valid else None,
        "options": redacted(options.model_dump()),
        **findings,
        "origin": setup.origin(training),
        "inputs": describe_inputs(schema, training.profile),
        "partial_dependence": dependence,
    }
    statistics = fit.fit_statistics(target, trees.leaves, oob, valid)
    return Run(forest, importance, statistics, by_tree, summary, spool)


def _measure(
    evaluator: Evaluator, importances: Sequence[Importance], progress: Callable[[float], None]
) -> tuple[fit.FitSums, list[list[InputSums]]]:
    """The fit, and each importance's sums from every turn."""
    whole = fit.Fit(evaluator.settings)
    turns = list(evaluator.in_turns(whole, importances, progress))
    return turns[0][whole], [[turn[importance] for turn in turns] for importance in importances]


def _dependence(
    pool: Pool, prepared: Prepared, setup: Setup, shared: SharedTrees, importance: pd.DataFrame
) -> list[Dependence]:
    schema, typical, names = prepared.schema, prepared.typical, importance["Variable"].tolist()
    grid = dependence_grid(schema, prepared.training.profile, typical, names)
    chunk, add = (
        partial(sum_dependence, scale=setup.growth.scale, grid=grid),
        partial(np.sum, axis=0),
    )
    summed = pool.map_reduce("evaluating", shared, chunk, add, add)
    return describe_dependence(schema, typical, grid, summed / len(shared.trees))
