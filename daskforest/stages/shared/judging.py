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
from daskforest.evaluation.dependence import describe_dependence, plan_sweep
from daskforest.evaluation.permutation import METHODS, Donors
from daskforest.evaluation.tally import Survey
from daskforest.model.packed_trees import Grove
from daskforest.monitor import Monitor, Progress
from daskforest.place import Place
from daskforest.runs.run import Run, Spool
from daskforest.stages.evaluate import Evaluator, prune_grove
from daskforest.stages.score import OutOfBag, Scoring, score_table
from daskforest.stages.shared.prepared import Prepared
from daskforest.stages.shared.summary import summarise
from daskforest.stages.shared.trees import SharedTrees


def prune_forest(
    pool: Pool, prepared: Prepared, grove: Grove, monitor: Monitor
) -> tuple[Grove, dict[str, Any]]:
    """The grove pruned at the best α, and the summary's account of that choice."""
    trees = _shared("unpruned trees", prepared, grove)
    grid, path = Evaluator(pool, trees).alpha_path(
        prepared.validation or prepared.table,
        _survey(prepared, grove, training=prepared.validation is None),
        prepared.recipe,
        monitor.reporter("Pruning"),
    )
    pool.attempt("pruning", lambda: trees.drop(pool))
    alpha = float(grid[path.best])
    return prune_grove(pool, grove, prepared.recipe, alpha), {
        "alpha": alpha,
        "chosen_on": "oob" if prepared.validation is None else "validation",
        "path": {
            "alpha": grid.tolist(),
            "leaves": path.leaves.tolist(),
            "average_square_error": [float(error / path.weight) for error in path.errors],
        },
    }


def evaluate_forest(
    pool: Pool, prepared: Prepared, grove: Grove, findings: dict[str, Any], monitor: Monitor
) -> Run:
    """`findings` are what the other stages add to the summary."""
    schema, profile, options = prepared.schema, prepared.profile, prepared.options
    evaluator = Evaluator(pool, _shared("trees", prepared, grove))
    extra = tuple(name for name in METHODS if name in options.extra_importance)
    donors = Donors.of(profile.bin_counts) if extra else None
    survey = replace(_survey(prepared, grove, training=True), extra=extra, donors=donors)
    tally = evaluator.tally(prepared.table, survey, monitor.reporter("Evaluating", "", 0, 0.9))
    valid = None
    if prepared.validation is not None:
        progress = monitor.reporter("Evaluating", "validation rows", 0.9, 1)
        valid = evaluator.tally(prepared.validation, _survey(prepared, grove, False), progress)
    by_tree = tables.tree_importance(schema, tally, valid, extra)
    importance = tables.forest_importance(by_tree)
    sweep = plan_sweep(schema, profile, prepared.typical, importance["Variable"].tolist())
    dependence = evaluator.dependence(prepared.recipe.units, sweep) / len(grove)
    spool = _oob_predictions(evaluator, prepared, monitor) if options.oob_predictions else None
    monitor.progress(Progress("Evaluating", 1))
    forest = prepared.forest(grove)
    summary = summarise(prepared, forest, tally, valid, findings)
    summary["partial_dependence"] = describe_dependence(schema, prepared.typical, sweep, dependence)
    fit = tables.fit_statistics(schema.target, grove.leaves, tally, valid)
    return Run(forest, importance, fit, by_tree, summary, spool)


def _survey(prepared: Prepared, grove: Grove, training: bool) -> Survey:
    recipe, mean = prepared.recipe, prepared.counted.census.mean
    return Survey(recipe.rules, recipe.units, len(grove), mean, training)


def _shared(kind: str, prepared: Prepared, grove: Grove) -> SharedTrees:
    budget = prepared.counted.table.budget
    budget.require_tree(max(grove.leaves), prepared.recipe.units.lanes)
    return SharedTrees(kind, grove, budget.keeping_trees(sum(grove.sizes)))


def _oob_predictions(evaluator: Evaluator, prepared: Prepared, monitor: Monitor) -> Spool:
    counted, roles, recipe = prepared.counted, prepared.counted.roles, prepared.recipe
    copied = tuple({column.name: column for column in roles.ids + roles.outcome}.values())
    scoring = Scoring(
        counted.table.reader(copied, roles.inputs),
        prepared.schema,
        recipe.units,
        copied,
        prepared.table.binning.block_rows,
        OutOfBag(roles, recipe.rules, counted.first_rows),
    )
    progress = monitor.reporter("Predicting out of bag")
    with closing(Scratch(None)) as scratch:
        folder = Place(str(scratch.path))
        parts = score_table(
            evaluator.pool, counted.table, evaluator.trees, scoring, folder, progress
        )
        return Spool(table for place, _ in parts for table in _taken(place))


def _taken(part: Place) -> Iterator[pa.Table]:
    with part.open() as file:
        reader = pq.ParquetFile(file)
        yield from map(reader.read_row_group, range(reader.num_row_groups))
    part.remove()
