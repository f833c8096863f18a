"""Dividing a table's used rows into training and validation rows, as they are read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import RowCounts, row_times
from daskforest.binning.sample_streams import SampleStream
from daskforest.config import time_span

_RANGE_BITS = 14
_DAY = 86_400


@dataclass(frozen=True)
class Side:
    """The training rows of a holdout, or its validation rows."""

    roles: Roles
    first_rows: Mapping[int, int]  # among the rows of both sides
    # Rows are held out after this time, or else in this share. No seed enters, so that models with
    # different seeds are judged on the same rows.
    limit: float
    held_out: bool

    def rows(self, tables: Iterable[pa.Table], partition: int) -> Iterator[pa.Table]:
        for table, own in self.marked(tables, partition):
            if own.any():
                yield table if own.all() else table.filter(own)

    def marked(
        self, tables: Iterable[pa.Table], partition: int
    ) -> Iterator[tuple[pa.Table, Array]]:
        """Each table of a partition's used rows, and which of them are on this side."""
        first = self.first_rows.get(partition, 0)
        for table in tables:
            if self.roles.time is not None:
                held = row_times(table, self.roles.time) > self.limit
            else:
                keys = self.roles.bags.keys(table, first)
                held = SampleStream.HOLDOUT.takes(first, len(table), self.limit, keys)
            yield table, held == self.held_out
            first += len(table)


def before_span(latest: float, span: str) -> float:
    """A month back from the 31st is the last day of a shorter month."""
    months, seconds = time_span(span) or (0, 0)
    day = np.datetime64(int(latest // _DAY), "D")
    month = day.astype("M8[M]")
    same_day = (month - months).astype("M8[D]") + (day - month.astype("M8[D]"))
    back = min(same_day, (month - months + 1).astype("M8[D]") - 1)
    return latest - _DAY * int((day - back).astype(int)) - seconds


@dataclass(frozen=True)
class TimeCounts:
    """For each of some ranges of time, in order: its rows, and their least and greatest times."""

    rows: Array
    least: Array
    greatest: Array


def count_times(times: Iterable[Array], low: float, high: float) -> TimeCounts:
    """Of those from low to high. Ranges hold equally many floats, so five passes find any one."""
    start, stop = _in_order(np.array([low, high]))
    shift = np.uint64(max(0, int(stop - start).bit_length() - _RANGE_BITS))
    size = 1 << _RANGE_BITS
    counts = TimeCounts(np.zeros(size, np.int64), np.full(size, np.inf), np.full(size, -np.inf))
    for some in times:
        some = some[(some >= low) & (some <= high)]
        ranges = ((_in_order(some) - start) >> shift).astype(np.int64)
        np.add.at(counts.rows, ranges, 1)
        np.minimum.at(counts.least, ranges, some)
        np.maximum.at(counts.greatest, ranges, some)
    return counts


def _in_order(numbers: Array) -> Array:
    """The bits of floats, as unsigned integers of the same order."""
    bits = numbers.view(np.uint64)
    return np.where(numbers < 0, ~bits, bits | np.uint64(1 << 63))


def merge_time_counts(parts: Sequence[TimeCounts]) -> TimeCounts:
    return TimeCounts(
        np.sum([part.rows for part in parts], axis=0),
        np.min([part.least for part in parts], axis=0),
        np.max([part.greatest for part in parts], axis=0),
    )


def before_share(
    counts: RowCounts, share: float, count: Callable[[float, float], TimeCounts]
) -> float:
    """The time after which lie as nearly `share` of the rows as whole values allow."""
    wanted = min(share * counts.rows_used, counts.rows_used - counts.timeless)
    low, high, later, rows = counts.earliest, counts.latest, 0, counts.rows_used - counts.timeless
    while low < high:
        found = count(low, high)
        reached = later + np.cumsum(found.rows[::-1])[::-1]
        at = np.flatnonzero(reached >= wanted)[-1]
        low, high = float(found.least[at]), float(found.greatest[at])
        later, rows = reached[at] - found.rows[at], found.rows[at]
    nearer = later + rows - wanted <= wanted - later and later + rows < counts.rows_used
    return float(np.nextafter(low, -np.inf)) if nearer or not later else low
