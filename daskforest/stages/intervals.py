"""Prediction intervals, which the evaluate stage fits from the passes that it makes anyway."""

from daskforest.evaluation.coverage import describe_coverage
from daskforest.evaluation.fit.sums import FitSums
from daskforest.evaluation.held_out import HeldOutRows
from daskforest.evaluation.intervals import ResidualGrid, fit_intervals
from daskforest.model.intervals import Intervals
from daskforest.resident.prepared import Prepared
from daskforest.runs.summary import PartialSummary


def residual_grid(prepared: Prepared, rows: HeldOutRows | None, trees: int) -> ResidualGrid | None:
    if prepared.schema.target.labels is not None or rows is None:
        return None
    return ResidualGrid.of(
        prepared.training.profile.probe_targets,
        float(prepared.deviation / prepared.counts.weight),
        rows.voters(trees),
        rows.counts,
    )


def fitted_intervals(
    grid: ResidualGrid | None, oob: FitSums, validation: FitSums | None
) -> tuple[Intervals | None, PartialSummary]:
    if oob.residuals is not None:
        validation = None  # They were too few.
    residuals = (validation or oob).residuals
    if grid is None or residuals is None or oob.targets is None or not residuals.rows:
        return None, {}
    held_out = validation.targets if validation else None
    intervals = fit_intervals(grid, residuals, oob.targets, held_out)
    return intervals, {"intervals": describe_coverage(intervals, residuals)}
