"""Scoring an earlier model on a run's validation rows, so that the gate compares like with like."""

from dataclasses import replace

import numpy as np

from daskforest.binning.blocks import row_bytes
from daskforest.binning.repeats import Sketch
from daskforest.binning.roles import input_columns
from daskforest.binning.row_counts import check_classes
from daskforest.cluster.pool import Pool
from daskforest.evaluation.fit.curves import FitFigures
from daskforest.evaluation.fit.sums import Fit, held_out_fit
from daskforest.evaluation.statistic import EvaluationSettings
from daskforest.model.record import Model
from daskforest.resident.blocks import BinnedTable
from daskforest.resident.budget import Budget
from daskforest.resident.counting import CountedTable
from daskforest.resident.passes import Passes
from daskforest.resident.trees import shared_trees
from daskforest.sources.projection import table_columns


def rescore(
    pool: Pool, rows: CountedTable, budget: Budget, model: Model
) -> tuple[FitFigures, Sketch]:
    """Its fit, and a sketch of the rows. Raises InputError if it cannot score them."""
    schema, source = model.schema, rows.table.source
    check_classes(rows.counts, schema.target, source.name)
    inputs = input_columns(schema, table_columns(source.fragments), source.name)
    rows = replace(rows, roles=replace(rows.roles, inputs=inputs))
    budget = replace(budget, row_bytes=max(budget.row_bytes, row_bytes(len(inputs), numbers=2)))
    table = BinnedTable(pool, rows, schema, budget, validation=True)
    weights = np.ones(model.scale.classes)
    settings = EvaluationSettings(model.ensemble, len(inputs), rows.counts.mean, weights, None)
    fit = Fit(settings, model.decision, len(model.trees))
    with shared_trees(pool, model, budget) as trees:
        passes = Passes(pool, table, trees, budget, fit.settings)
        sums = passes.measure({fit: range(len(model.trees))}, None)[fit]
    pool.drop("evaluating", table.keys)
    return held_out_fit(schema.target, sums) or {}, table.profile.repeats.rows
