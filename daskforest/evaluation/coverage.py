"""How many rows the intervals of a model cover, and how wide they are."""

from typing import TypedDict

import numpy as np

from daskforest.arrays import Array
from daskforest.evaluation.held_out import HeldOut
from daskforest.evaluation.intervals import Residuals
from daskforest.model.intervals import Intervals, residual_edges

USUAL = 0.9  # the interval that `evaluate` and the report's bands show
_SHOWN = (0.5, 0.8, USUAL, 0.95, 0.99)


class LevelCoverage(TypedDict):
    level: float
    coverage: float
    width: float


class BandCoverage(TypedDict):
    """Of the usual interval. The three values are means over the band's rows."""

    share: float
    prediction: float
    lower: float
    upper: float
    coverage: float


class Coverage(TypedDict):
    """On the rows that fitted the intervals."""

    fitted_on: HeldOut
    rows: int
    levels: list[LevelCoverage]
    bands: list[BandCoverage]


def ends(level: float) -> tuple[float, float]:
    """The quantiles between which an interval lies, as a user would write them."""
    return round((1 - level) / 2, 12), round((1 + level) / 2, 12)


def describe_coverage(intervals: Intervals, residuals: Residuals) -> Coverage:
    """Widths are those of the mean row in each bin of the prediction, so they are approximate."""
    weights = residuals.counts.sum(axis=1)
    filled = weights > 0
    shares = weights[filled] / weights.sum()
    means, spreads = residuals.measured[:, filled] / weights[filled]
    bounds = {level: intervals.quantiles(means, spreads, ends(level)) for level in _SHOWN}
    band_of = np.searchsorted(intervals.cuts, means)
    counts = np.zeros_like(intervals.counts())
    np.add.at(counts, band_of, residuals.counts[filled])
    totals = counts.sum(axis=1)
    covered = {level: _covered(counts, intervals.factors(ends(level))) for level in _SHOWN}
    levels = [
        LevelCoverage(
            level=level,
            coverage=float(covered[level].sum() / totals.sum()),
            width=float(shares @ np.diff(bounds[level])[:, 0]),
        )
        for level in _SHOWN
    ]
    values = np.column_stack([means + intervals.yardstick.origin, bounds[USUAL]])
    bands = []
    for band in np.unique(band_of):
        own = band_of == band
        prediction, lower, upper = np.average(values[own], axis=0, weights=shares[own]).tolist()
        bands.append(
            BandCoverage(
                share=float(totals[band] / totals.sum()),
                prediction=prediction,
                lower=lower,
                upper=upper,
                coverage=float(covered[USUAL][band] / totals[band]),
            )
        )
    return Coverage(fitted_on=intervals.fitted_on, rows=residuals.rows, levels=levels, bands=bands)


def _covered(counts: Array, factors: Array) -> Array:
    """Each band's weight between its two factors, which are edges of bins."""
    edges = residual_edges()
    inside = (edges[:-1] >= factors[:, :1]) & (edges[1:] <= factors[:, 1:])
    covered: Array = (counts * inside).sum(axis=1)
    return covered


def row_coverage(bounds: Array, target: Array) -> Array:
    """[rows, covered or width] of bounds[rows, 2]"""
    lower, upper = bounds.T
    return np.column_stack([(lower <= target) & (target <= upper), upper - lower])


def seen_rows_note(intervals: Intervals, checksum: int) -> str:
    """What to say if the rows with this checksum are not new to the model; else nothing."""
    training, validation = intervals.training_checksum, intervals.validation_checksum
    if checksum % 2**64 == validation:
        return "These rows fitted its intervals, so their coverage is no test of them."
    if checksum % 2**64 in (training, (training + (validation or 0)) % 2**64):
        fitted = "" if validation and checksum % 2**64 == training else " and fitted its intervals"
        return f"These rows grew its trees{fitted}, so their coverage says nothing of new rows."
    return ""
