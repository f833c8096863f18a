"""What follows growth: pruning by held-out error, and the report's tables and summary."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from daskforest.cluster.pool import Pool
from daskforest.cluster.scratch import Scratch
from daskforest.evaluation import tables
from daskforest.evaluation.dependence import dependence_grid, describe_dependence
from daskforest.evaluation.permutation import METHODS, BinSampler
from daskforest.evaluation.tally import EvaluationSettings
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.place import StoragePath
from daskforest.runs.run import Run, Spool
from daskforest.stages.evaluate import Evaluator, prune_grove
from daskforest.stages.score import OutOfBag, Scoring, score_table
from daskforest.stages.shared.prepared import Prepared
from daskforest.stages.shared.summary import summarise
from daskforest.stages.shared.trees import SharedTrees


def prune_forest(
    pool: Pool, prepared: Prepared, trees: PackedTrees, monitor: Monitor
) -> tuple[PackedTrees, dict[str, Any]]:
    """The grove pruned at the best α, and the summary's account of that choice."""
    shared = _shared("unpruned trees", prepared, trees)
    grid, path = Evaluator(pool, shared).alpha_path(
        prepared.validation or prepared.table,
        _survey(prepared, trees, training=prepared.validation is None),
        prepared.growth,
        monitor.reporter("Pruning"),
    )
    pool.attempt("pruning", lambda: shared.drop(pool))
    alpha = float(grid[path.best])
    return prune_grove(pool, trees, prepared.growth, alpha), {
        "alpha": alpha,
        "chosen_on": "oob" if prepared.validation is None else "validation",
        "path": {
            "alpha": grid.tolist(),
            "leaves": path.leaves.tolist(),
            "average_square_error": [float(error / path.weight) for error in path.errors],
        },
    }


def evaluate_forest(
    pool: Pool, prepared: Prepared, trees: PackedTrees, findings: dict[str, Any], monitor: Monitor
) -> Run:
    """`findings` are what the other stages add to the summary."""
    schema, profile, options = prepared.schema, prepared.profile, prepared.options
    evaluator = Evaluator(pool, _shared("trees", prepared, trees))
    extra = tuple(name for name in METHODS if name in options.extra_importance)
    sampler = BinSampler.of(profile.bin_counts) if extra else None
    survey = replace(_survey(prepared, trees, training=True), extra=extra, sampler=sampler)
    tally = evaluator.tally(prepared.table, survey, monitor.reporter("Evaluating", "", 0, 0.9))
    valid = None
    if prepared.validation is not None:
        progress = monitor.reporter("Evaluating", "validation rows", 0.9, 1)
        valid = evaluator.tally(prepared.validation, _survey(prepared, trees, False), progress)
    by_tree = tables.tree_importance(schema, tally, valid, extra)
    importance = tables.forest_importance(by_tree)
    grid = dependence_grid(schema, profile, prepared.typical, importance["Variable"].tolist())
    dependence = evaluator.dependence(prepared.growth.scale, grid) / len(trees)
    spool = _oob_predictions(evaluator, prepared, monitor) if options.oob_predictions else None
    monitor.progress(Progress("Evaluating", 1))
    forest = prepared.forest(trees)
    summary = summarise(prepared, forest, tally, valid, findings)
    summary["partial_dependence"] = describe_dependence(schema, prepared.typical, grid, dependence)
    fit = tables.fit_statistics(schema.target, trees.leaves, tally, valid)
    return Run(forest, importance, fit, by_tree, summary, spool)


def _survey(prepared: Prepared, trees: PackedTrees, training: bool) -> EvaluationSettings:
    growth, mean = prepared.growth, prepared.counted.counts.mean
    return EvaluationSettings(growth.kernel, growth.scale, len(trees), mean, training)


def _shared(kind: str, prepared: Prepared, trees: PackedTrees) -> SharedTrees:
    budget = prepared.counted.table.budget
    budget.require_tree(max(trees.leaves), prepared.growth.scale.lanes)
    return SharedTrees(kind, trees, budget.tree_limit(sum(trees.sizes)))


def _oob_predictions(evaluator: Evaluator, prepared: Prepared, monitor: Monitor) -> Spool:
    counted, roles, growth = prepared.counted, prepared.counted.roles, prepared.growth
    copied = tuple({column.name: column for column in roles.ids + roles.outcome}.values())
    scoring = Scoring(
        counted.table.reader(copied, roles.inputs),
        prepared.schema,
        growth.scale,
        copied,
        prepared.table.binning.block_rows,
        OutOfBag(roles, growth.kernel, counted.first_rows),
    )
    progress = monitor.reporter("Predicting out of bag")
    with closing(Scratch(None)) as scratch:
        folder = StoragePath(str(scratch.path))
        parts = score_table(
            evaluator.pool, counted.table, evaluator.trees, scoring, folder, progress
        )
        return Spool(table for place, _ in parts for table in _taken(place))


def _taken(part: StoragePath) -> Iterator[pa.Table]:
    with part.open() as file:
        reader = pq.ParquetFile(file)
        yield from map(reader.read_row_group, range(reader.num_row_groups))
    part.remove()
