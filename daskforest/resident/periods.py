"""A backtest's periods: where they are cut, and their rows as views of the binned table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial

import numpy as np

from daskforest.binning.blocks import Block
from daskforest.binning.holdout import before_share
from daskforest.binning.periods import Periods
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import RowCounts, merge_row_counts
from daskforest.binning.schema import Schema, Target
from daskforest.cluster.pool import Pool
from daskforest.cluster.store import Key, Store
from daskforest.config import TrainOptions
from daskforest.evaluation.held_out import JUDGING, HeldOutRows
from daskforest.resident.blocks import BinnedTable, TableView
from daskforest.resident.counting import CountedTable
from daskforest.resident.holdout import count_times
from daskforest.sources.columns import INSTANTS, Column, Kind

_PERIOD_SHARE = 0.1  # of the rows
_MOST_JUDGED_SHARE = 0.5  # for all periods together
_CUT_SLACK = 0.01  # The share of the rows by which a cut may be off, if that saves a pass.
_THIN = 1 / 4  # A period with less of its share joins the one before it.
_LEAST_EARLIER_SHARE = 1 / 4  # A forest of fewer of the rows says little about the model.


def ordering_column(roles: Roles) -> Column | None:
    """The time, or else the first input that looks like one."""
    dates = [column for column in roles.inputs if column.kind in INSTANTS]
    years = [c for c in roles.inputs if c.kind == Kind.NUMBER and c.name.lower() == "year"]
    return roles.time or next(iter(dates + years), None)


def with_periods(
    pool: Pool,
    training: CountedTable,
    time: Column,
    wanted: int,
    target: Target,
    options: TrainOptions,
) -> CountedTable:
    """The rows with up to `wanted` periods; with none if their times allow no fair figure."""
    timed = training
    if training.roles.time is None:
        timed = CountedTable.count(pool, training.table, replace(training.roles, time=time))
    counts = timed.counts
    if not counts.earliest < counts.latest:
        return training
    share = min(_PERIOD_SHARE, _MOST_JUDGED_SHARE / wanted)
    share *= 1 - counts.timeless / counts.rows_used
    count = cache(partial(count_times, pool, timed))
    cuts = {before_share(counts, share * n, count, _CUT_SLACK) for n in range(1, wanted + 1)}
    candidate = training.in_periods(pool, Periods(time, tuple(sorted(cuts))))
    periods = _usable_periods(candidate, target, options, _THIN * share * counts.rows_used)
    if periods is None or pooled_rows(periods.period_counts[1:], target).shortfall(JUDGING):
        return training
    return periods


def _usable_periods(
    rows: CountedTable, target: Target, options: TrainOptions, fewest_rows: float
) -> CountedTable | None:
    """Without each cut that has too few rows after it, or too little to learn from before it."""
    assert rows.periods is not None
    cuts = list(rows.periods.cuts)
    parts = list(rows.period_counts)
    for period in reversed(rows.periods.numbers):
        earlier = merge_row_counts(parts[:period])
        enough = earlier.rows_used >= _LEAST_EARLIER_SHARE * rows.counts.rows_used
        if parts[period].rows_used < fewest_rows or not (
            enough and _has_classes(earlier, target, options)
        ):
            parts[period - 1 : period + 1] = [merge_row_counts(parts[period - 1 : period + 1])]
            del cuts[period - 1]
    if not cuts:
        return None
    periods = replace(rows.periods, cuts=tuple(cuts))
    return replace(rows, periods=periods, period_counts=tuple(parts))


def _has_classes(counts: RowCounts, target: Target, options: TrainOptions) -> bool:
    """Whether a forest can grow on the rows: on two classes, or on all if it is to balance them."""
    if target.labels is None:
        return True
    balances = options.balanced_bags or options.class_weight == "balanced"
    return len(counts.label_rows) >= (len(target.labels) if balances else 2)


def pooled_rows(periods: Sequence[RowCounts], target: Target) -> HeldOutRows:
    return HeldOutRows("backtest", merge_row_counts(periods).for_target(target), option="backtest")


def period_tables(
    whole: BinnedTable, schema: Schema, period: int
) -> tuple[BinnedTable, BinnedTable]:
    """The rows before a period, and the rows in it."""
    counted = whole.counted
    assert counted.periods is not None
    marked_bins = counted.periods.marked_bins(period, schema)
    earlier = merge_row_counts(counted.period_counts[:period])
    if schema.target.labels:
        earlier.labels = dict.fromkeys(schema.target.labels, Fraction(0)) | (earlier.labels or {})
    own = counted.period_counts[period]
    # The numbers go on, so that no two periods have a row's number in common.
    numbers = {part: earlier.rows_used + first for part, first in own.first_rows.items()}
    return (
        _view(whole, earlier, _Reading(range(period), earlier.first_rows, marked_bins)),
        _view(whole, own, _Reading(range(period, period + 1), numbers, marked_bins)),
    )


@dataclass(frozen=True)
class _Reading:
    """How a worker takes the rows of some periods from its blocks, one block at a time.

    They are numbered anew, so they have the bags that a table of only these rows would give them.
    """

    periods: range
    first_rows: Mapping[int, int]  # by partition
    marked_bins: Mapping[int, int]  # see Periods.marked_bins

    def __call__(self, store: Store, keys: list[Key]) -> Iterator[Block]:
        for key in keys:
            first = self.first_rows[key[1]]
            for block in store.get([key]):
                periods = block.marks[:, 0]
                rows = np.flatnonzero(
                    (periods >= self.periods.start) & (periods < self.periods.stop)
                )
                if len(rows) == len(block) and not self.marked_bins:
                    yield replace(block, first=first)
                elif len(rows):
                    some = [a.take(rows, axis=0) if len(a) else a for a in block.arrays]
                    bins, target, weight, bag_keys = some
                    for position, place in self.marked_bins.items():
                        bins[:, position] = block.marks[rows, place]
                    yield Block(first, bins, target, weight, bag_keys)
                first += len(rows)


def _view(whole: BinnedTable, counts: RowCounts, reading: _Reading) -> BinnedTable:
    counted = replace(whole.counted, counts=counts, periods=None, period_counts=())
    keys = [key for key in whole.keys if key[1] in reading.first_rows]
    return TableView(whole, counted, keys, reading)
