"""The inputs that move on with time, and the range in which their values are ordinary.

Bins cannot tell 1970 from the first day of training, nor 2099 from the day after its last, so
these values are compared with the range before they are binned.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.binning.schema import CategoricalInput, Input, NumericInput
from daskforest.sources.columns import INSTANTS, Kind

SPANS_AHEAD = 5  # A date is ordinary up to this many of training's spans after its end.
_YEAR_SECONDS = 366 * 86_400
_DATE = re.compile(r"[0-9]{4}-[01][0-9](-[0-3][0-9]([ T][0-9].*)?)?")
_YEARS = (1900, 2100)


@dataclass(frozen=True)
class DateRange:
    """The ordinary values of an input: numbers or seconds, or ISO text for a category."""

    column: Input
    first: float | str
    last: float | str

    def rows_outside(self, values: pa.ChunkedArray) -> int:
        if isinstance(self.column, NumericInput):
            numbers = self.column.numbers(values)
            return int(
                np.count_nonzero((numbers < float(self.first)) | (numbers > float(self.last)))
            )
        labels = self.column.codes.respell(values)
        outside = pc.or_(pc.less(labels, self.first), pc.greater(labels, self.last))
        return int(outside.true_count)


def date_range(column: Input, time: str | None) -> DateRange | None:
    """None unless the input holds dates or calendar years, or is the `time` column."""
    if isinstance(column, CategoricalInput):
        if column.levels and all(map(_DATE.fullmatch, column.levels)):
            return _range_of_levels(column)
        return DateRange(column, "", chr(0x10FFFF)) if column.name == time else None
    if column.kind in INSTANTS or column.name == time or _is_year(column):
        return _range_of_edges(column)
    return None


def _is_year(column: NumericInput) -> bool:
    named = column.kind == Kind.NUMBER and column.name.strip().lower() == "year"
    return named and bool((column.edges == np.clip(column.edges, *_YEARS)).all())


def _range_of_edges(column: NumericInput) -> DateRange:
    edges = column.edges[np.isfinite(column.edges)].tolist()
    least_ahead = _YEAR_SECONDS if column.kind in INSTANTS else 0
    if len(edges) > 1:
        # An edge lies halfway between two values, so the end bins are no wider than the next.
        first = edges[0] - (edges[1] - edges[0])
        last = edges[-1] + (edges[-1] - edges[-2])
    elif edges and column.kind in INSTANTS:
        first = edges[0] - 5 * _YEAR_SECONDS  # Nothing tells how far apart the two dates were.
        last = edges[0]
    else:
        return DateRange(column, -np.inf, np.inf)
    return DateRange(column, first, last + max(SPANS_AHEAD * (last - first), least_ahead))


def _range_of_levels(column: CategoricalInput) -> DateRange:
    first = min(column.levels)
    first_month = _months(first)
    last_month = _months(max(column.levels))
    reach = max(SPANS_AHEAD * (last_month - first_month + 1), 12)
    if column.pooled:  # The levels that were not kept may be earlier.
        first = _month_text(first_month - reach)
    return DateRange(column, first.removesuffix(" 00:00:00"), _month_text(last_month + reach + 1))


def _months(date: str) -> int:
    return 12 * int(date[:4]) + int(date[5:7]) - 1


def _month_text(months: int) -> str:
    year, month = divmod(max(months, 0), 12)
    return f"{year:04d}-{month + 1:02d}" if year <= 9999 else "9999-99"
