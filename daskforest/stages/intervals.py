"""Prediction intervals, which the evaluate stage fits from the passes that it makes anyway."""

import math

from daskforest.bags import bag_scheme
from daskforest.config import TrainOptions
from daskforest.evaluation.coverage import describe_coverage
from daskforest.evaluation.fit.sums import FitSums
from daskforest.evaluation.intervals import ResidualGrid, fit_intervals
from daskforest.model.intervals import Intervals
from daskforest.resident.prepared import Prepared
from daskforest.runs.summary import PartialSummary


def residual_grid(prepared: Prepared, options: TrainOptions, trees: int) -> ResidualGrid | None:
    """For the validation rows if there are any, and else for those out of bag."""
    if prepared.schema.target.labels is not None:
        return None
    training, fraction = prepared.training, bag_scheme(options).fraction
    left_out = math.exp(-fraction) if options.bootstrap else 1 - fraction
    return ResidualGrid.of(
        training.profile.probe_targets,
        float(prepared.deviation / training.counted.counts.weight),
        trees if prepared.validation else trees * left_out,
        (prepared.validation or training).counted.counts,
    )


def fitted_intervals(
    grid: ResidualGrid | None, oob: FitSums, validation: FitSums | None
) -> tuple[Intervals | None, PartialSummary]:
    residuals = (validation or oob).residuals
    if grid is None or residuals is None or oob.targets is None or not residuals.rows:
        return None, {}
    held_out = validation.targets if validation else None
    intervals = fit_intervals(grid, residuals, oob.targets, held_out)
    return intervals, {"intervals": describe_coverage(intervals, residuals)}
