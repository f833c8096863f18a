"""Dividing a table's used rows into training and validation rows, as they are read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.bags import group_hashes
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import RowCounts, row_times
from daskforest.binning.sample_streams import SampleStream
from daskforest.config import time_span
from daskforest.sources.columns import Column

_RANGE_BITS = 14
_DAY = 86_400
_ODD_FACTOR = 1_000_003


HoldoutRule = Literal["time", "group", "id", "row"]


@dataclass(frozen=True)
class Side:
    """The training rows of a holdout, or its validation rows."""

    roles: Roles
    first_rows: Mapping[int, int]  # among the rows of both sides
    by: HoldoutRule
    # Rows are held out after this time, or else in this share. No seed enters, so that models with
    # different seeds are judged on the same rows.
    limit: float
    held_out: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        """The columns that tell the sides apart, beyond those that every pass reads."""
        return self.roles.ids if self.by == "id" else ()

    def rows(self, tables: Iterable[pa.Table], partition: int) -> Iterator[pa.Table]:
        for table, on_this_side in self.marked(tables, partition):
            if on_this_side.any():
                yield table if on_this_side.all() else table.filter(on_this_side)

    def marked(
        self, tables: Iterable[pa.Table], partition: int
    ) -> Iterator[tuple[pa.Table, Array]]:
        """Each table of a partition's used rows, and which of its rows are on this side."""
        first = self.first_rows.get(partition, 0)
        for table in tables:
            yield table, self._is_held_out(table, first) == self.held_out
            first += len(table)

    def _is_held_out(self, table: pa.Table, first: int) -> Array:
        if self.roles.time is not None:
            return row_times(table, self.roles.time) > self.limit
        keys = self.roles.bags.keys(table, first)
        if self.by == "id":
            hashes, missing = id_hashes(table, self.roles.ids)
            keys = np.where(missing, np.arange(first, first + len(table)), hashes)
        return SampleStream.HOLDOUT.takes(first, len(table), self.limit, keys)


def id_hashes(table: pa.Table, ids: Sequence[Column]) -> tuple[Array, Array]:
    """A hash of each row's ids, and whether all of them are missing."""
    combined = np.zeros(len(table), np.int64)
    all_missing = np.ones(len(table), bool)
    for column in ids:
        hashes, missing = group_hashes(table[column.name])
        combined = combined * _ODD_FACTOR + np.where(missing, 0, hashes)
        all_missing &= missing
    return combined, all_missing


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
    counts: RowCounts, share: float, count: Callable[[float, float], TimeCounts], slack: float = 0
) -> float:
    """The time after which lie as nearly `share` of the rows as whole values allow.

    Times that together have no more than the share `slack` of the rows are not told apart.
    """
    rows = counts.rows_used - counts.timeless  # from low to high
    wanted = min(share * counts.rows_used, rows)
    low = counts.earliest
    high = counts.latest
    later = 0
    while low < high and rows > slack * counts.rows_used:
        ranges = count(low, high)
        reached = later + np.cumsum(ranges.rows[::-1])[::-1]
        at = np.flatnonzero(reached >= wanted)[-1]
        low = float(ranges.least[at])
        high = float(ranges.greatest[at])
        rows = ranges.rows[at]
        later = reached[at] - rows
    nearer = later + rows - wanted <= wanted - later and later + rows < counts.rows_used
    return float(np.nextafter(low, -np.inf)) if nearer or not later else high
