"""The two passes that order the levels of categories with too many for a bin each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.folds import content_hashes, row_folds
from daskforest.binning.level_means import ordered
from daskforest.binning.level_sums import (
    LevelLimit,
    LevelSums,
    RowLevels,
    empty_sketches,
    level_limits,
)
from daskforest.binning.periods import Periods
from daskforest.binning.repeats import Sketch, has_copies, merge_sketches, row_sketch
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import LARGEST, row_weights
from daskforest.binning.schema import CategoricalInput, Schema, Target
from daskforest.binning.used_rows import UsedRows
from daskforest.cluster.pool import Pool
from daskforest.exact import whole_scale
from daskforest.monitor import Monitor
from daskforest.resident.counting import CountedTable
from daskforest.resident.source import Piece

T = TypeVar("T")

_TOTAL_BITS = 60
_COMPARED_INPUTS = 16  # by which copies of a row are known


def with_level_means(
    pool: Pool,
    training: CountedTable,
    schema: Schema,
    deviation: Fraction,
    collision_rate: float,
    monitor: Monitor,
) -> Schema:
    """The schema with each pooled category ordered by its means, if these tell levels apart.

    `deviation` is Σ weight × |target − mean| of a numeric target. For `collision_rate` see
    repeats.estimate_collision_rate.
    """
    pooled = [c for c in schema.inputs if isinstance(c, CategoricalInput) and c.pooled]
    counts = training.counts
    spread = counts.weight if schema.target.labels else deviation
    if not pooled or schema.target.outputs > 2 or min(spread, counts.weight) < 1 / LARGEST:
        return schema
    compared: tuple[str, ...] = ()
    if training.roles.bags.group is None:
        most_varied = sorted(schema.inputs, key=lambda column: -column.bin_count)
        compared = tuple(column.name for column in most_varied[:_COMPARED_INPUTS])
    census = _take_census(pool, training, schema, pooled, compared, monitor)
    fold_inputs = compared if has_copies(census.rows, collision_rate) else ()
    summing = _Summing.for_inputs(training, schema, pooled, fold_inputs, census, deviation)
    changed = _by_their_means(pool, training, pooled, summing, monitor)
    return replace(schema, inputs=tuple(changed.get(c.name, c) for c in schema.inputs))


def with_earlier_means(
    pool: Pool, training: CountedTable, schema: Schema, deviation: Fraction, monitor: Monitor
) -> CountedTable:
    """The table with the schema's ordered categories ordered anew for each period of a backtest.

    The means of all rows would tell a period's forest the targets that it is to predict.
    """
    periods = training.periods
    if periods is None:
        return training
    categories = []
    if pooled := [column.unordered for column in schema.ordered.values()]:
        census = _take_census(pool, training, schema, pooled, (), monitor)
        fold_inputs = schema.fold_inputs
        summing = _Summing.for_inputs(training, schema, pooled, fold_inputs, census, deviation)
        for period in periods.numbers:
            earlier = replace(summing, before=period)
            categories.append(_by_their_means(pool, training, pooled, earlier, monitor))
    return replace(training, periods=replace(periods, categories=tuple(categories)))


def _take_census(
    pool: Pool,
    training: CountedTable,
    schema: Schema,
    pooled: Sequence[CategoricalInput],
    compared: tuple[str, ...],
    monitor: Monitor,
) -> "_Census":
    reading = _Reading.for_inputs(training, schema, [c.name for c in pooled], compared)
    counting = _Counting(reading, training.counts.rows_used)
    return _in_turns(
        pool, training, counting, monitor.reporter("Reading", "counting levels", 0.4, 0.45)
    )


def _by_their_means(
    pool: Pool,
    training: CountedTable,
    pooled: Sequence[CategoricalInput],
    summing: "_Summing",
    monitor: Monitor,
) -> dict[str, CategoricalInput]:
    sums = _in_turns(
        pool, training, summing, monitor.reporter("Reading", "summing levels", 0.45, 0.5)
    )
    row_weight = float(training.counts.weight / training.counts.rows_used) * summing.weight_scale
    fold_inputs = summing.reading.compared
    return {c.name: ordered(c, sums[c.name], row_weight, fold_inputs) for c in pooled}


class _Pass(Protocol[T]):
    """Work on a partition, whose results merge in any order."""

    def chunk(self, pieces: Iterable[Piece]) -> T: ...
    def merge(self, parts: Sequence[T]) -> T: ...


def _in_turns(
    pool: Pool, training: CountedTable, work: _Pass[T], progress: Callable[[float], None]
) -> T:
    """Reduce a partition for each thread at a time. A result may be as large as the total."""
    partitions = [training.table.partitions[index] for index in training.counts.first_rows]
    total: list[T] = []
    done = 0
    while turn := partitions[done : done + len(pool.threads)]:
        table = replace(training.table, partitions=turn)
        result = pool.map_reduce("ordering levels", table, work.chunk, work.merge, work.merge)
        total = [work.merge([*total, result])]
        done += len(turn)
        progress(done / len(partitions))
    return total[0]


@dataclass(frozen=True)
class _Batch:
    """Consecutive rows of one stream."""

    table: pa.Table
    first_row: int
    names: list[str]  # of the categories that no earlier stream had
    in_first_stream: bool


@dataclass(frozen=True)
class _Reading:
    """The training rows with only the categories to order, and the inputs to compare rows by."""

    rows: UsedRows
    roles: Roles
    target: Target
    names: Sequence[str]
    compared: tuple[str, ...]
    periods: Periods | None

    @classmethod
    def for_inputs(
        cls, training: CountedTable, schema: Schema, names: Sequence[str], compared: tuple[str, ...]
    ) -> "_Reading":
        narrow = training.with_inputs([schema.names.index(name) for name in names])
        copied = [column for column in training.roles.inputs if column.name in compared]
        if training.periods is not None:
            copied.append(training.periods.time)
        rows = narrow.used_rows(copied)
        return cls(rows, training.roles, schema.target, names, compared, training.periods)

    def batches(self, pieces: Iterable[Piece]) -> Iterator[_Batch]:
        ((partition, frame),) = pieces
        waiting = set(self.names)
        for number, stream in enumerate(self.rows.streams(partition, frame)):
            first_row = self.rows.first_rows[partition.index]
            names: list[str] = []
            for table in stream:
                names = [name for name in table.column_names if name in waiting]
                yield _Batch(table, first_row, names, number == 0)
                first_row += len(table)
            waiting.difference_update(names)

    def targets(self, table: pa.Table) -> Array:
        """Each row's number, or the index of its class."""
        return self.target.encode(table[self.target.name]).astype(np.float64)


@dataclass(frozen=True)
class _Census:
    """How common each level is, and how often rows repeat."""

    levels: Array  # see level_sums.empty_sketches
    rows: Sketch  # of the compared inputs and the target


@dataclass(frozen=True)
class _Counting:
    """The first pass."""

    reading: _Reading
    table_rows: int

    def chunk(self, pieces: Iterable[Piece]) -> _Census:
        reading = self.reading
        levels = empty_sketches(self.table_rows, len(reading.names))
        sketches = [Sketch()]
        for batch in reading.batches(pieces):
            for name in batch.names:
                RowLevels.from_column(batch.table[name]).count(levels[reading.names.index(name)])
            if reading.compared and batch.in_first_stream:
                hashes = content_hashes(batch.table, reading.roles, reading.compared)
                sketches.append(row_sketch(hashes, reading.targets(batch.table), self.table_rows))
        return _Census(levels, merge_sketches(sketches))

    def merge(self, parts: Sequence[_Census]) -> _Census:
        levels = reduce(np.add, (part.levels for part in parts))
        return _Census(levels, merge_sketches([part.rows for part in parts]))


@dataclass(frozen=True)
class _Summing:
    """The second pass. Its scales turn weights and targets into integers whose sums fit 63 bits."""

    reading: _Reading
    limits: Mapping[str, LevelLimit]
    centre: float
    weight_scale: float
    target_scale: float
    before: int | None = None  # the period of a backtest, from which on rows are left out

    @classmethod
    def for_inputs(
        cls,
        training: CountedTable,
        schema: Schema,
        pooled: Sequence[CategoricalInput],
        fold_inputs: tuple[str, ...],
        census: _Census,
        deviation: Fraction,
    ) -> "_Summing":
        names = [column.name for column in pooled]
        counts = training.counts
        classes = schema.target.labels is not None
        return cls(
            _Reading.for_inputs(training, schema, names, fold_inputs),
            dict(zip(names, level_limits(census.levels), strict=True)),
            centre=0.0 if classes else counts.mean,
            weight_scale=whole_scale(counts.weight, _TOTAL_BITS),
            target_scale=whole_scale(counts.weight if classes else deviation, _TOTAL_BITS),
        )

    def chunk(self, pieces: Iterable[Piece]) -> dict[str, LevelSums]:
        reading = self.reading
        totals = dict.fromkeys(self.limits, LevelSums.empty())
        for batch in reading.batches(pieces):
            table = batch.table
            folds = row_folds(table, batch.first_row, reading.roles, reading.compared)
            if self.before is not None and reading.periods is not None:
                earlier = reading.periods.of_rows(table) < self.before
                if not earlier.any():
                    continue
                table = table.filter(earlier)
                folds = folds[earlier]
            weights = row_weights(table, reading.roles)
            targets = (reading.targets(table) - self.centre) * weights
            whole_weights = np.ceil(weights * self.weight_scale).astype(np.int64)
            whole_targets = np.rint(targets * self.target_scale).astype(np.int64)
            for name in batch.names:
                levels = RowLevels.from_column(table[name])
                sums = LevelSums.from_rows(levels, folds, whole_weights, whole_targets)
                totals[name] = self.limits[name].merge(totals[name], sums)
        return totals

    def merge(self, parts: Sequence[dict[str, LevelSums]]) -> dict[str, LevelSums]:
        return {
            name: reduce(limit.merge, (part[name] for part in parts))
            for name, limit in self.limits.items()
        }
