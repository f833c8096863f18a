"""The parts of a date or timestamp: its weekday, its day of the year and its time of day.

A part is a function of the instant alone, read on the clocks of the zone that training saw. So it
does not depend on the zone or the unit in which a value arrives.
"""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.zones import Zone
from daskforest.kernels.layout import BINS

DAY = 86_400
# Days of the year are numbered as in a leap year, so that a holiday has one number in all years.
LEAP_YEAR = np.datetime64("2000-01-01")
_DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
_THURSDAY = 3  # 1 January 1970, if Monday is 0


class Cycle(StrEnum):
    WEEK = "weekday"
    YEAR = "day of year"
    DAY = "time of day"

    @property
    def seconds(self) -> int:
        return DAY * {Cycle.WEEK: 7, Cycle.YEAR: 365, Cycle.DAY: 1}[self]


@cache
def day_table(cycle: Cycle) -> Array:
    """The weekday or the day of the year, from 0, of each day since 1970 until they repeat."""
    if cycle == Cycle.WEEK:
        return (np.arange(7, dtype=np.int16) + _THURSDAY) % 7
    months = np.arange(400 * 12 + 1)
    lengths = np.diff(months.astype("M8[M]").astype("M8[D]")).astype(np.int64)
    in_leap_year = LEAP_YEAR.astype("M8[M]") + months[:-1] % 12
    first_days = (in_leap_year.astype("M8[D]") - LEAP_YEAR).astype(np.int64)
    days_before = lengths.cumsum() - lengths
    table: Array = np.arange(_DAYS_IN_400_YEARS) + np.repeat(first_days - days_before, lengths)
    return table.astype(np.int16)


def cycle_values(cycle: Cycle, local: Array) -> Array:
    """The part of each local time, in days from 0 or in seconds. NaN stays NaN."""
    days = np.floor(local / DAY)
    if cycle == Cycle.DAY:
        since_midnight: Array = local - days * DAY
        return since_midnight
    table = day_table(cycle)
    missing = np.isnan(days)
    days[missing] = 0
    whole_days = days.astype(np.int64)
    # NumPy divides in vectors, but takes remainders one by one.
    values: Array = table.take(whole_days - whole_days // len(table) * len(table)).astype(float)
    values[missing] = np.nan
    return values


def cycle_value(cycle: Cycle, local: float) -> float:
    """As `cycle_values`, for one local time that is not missing."""
    days = int(local / DAY // 1)
    if cycle == Cycle.DAY:
        return local - days * DAY
    table = day_table(cycle)
    return float(table.item(days % len(table)))


def padded_edges(edges: Array) -> Array:
    """Edges as the kernel that bins numbers takes them."""
    return np.concatenate([edges, np.full(BINS - len(edges), np.inf)])


@dataclass(frozen=True, eq=False)
class CalendarPart:
    """A column of bins that a date gives beside its own. Trees cut it as a number."""

    cycle: Cycle
    edges: Array
    typical: Array  # a value of the training rows in each bin

    @property
    def bin_count(self) -> int:
        """Without the bin of missing values."""
        return len(self.edges) + 1

    @cached_property
    def padded_edges(self) -> Array:
        return padded_edges(self.edges)


@dataclass(frozen=True, eq=False)
class Calendar:
    zone: Zone
    parts: tuple[CalendarPart, ...]
