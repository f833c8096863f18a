"""Counting a table's used rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from daskforest.binning.holdout import Side
from daskforest.binning.periods import Periods
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import RowCounts, count_partition, merge_row_counts, used_rows
from daskforest.binning.schema import Schema
from daskforest.binning.used_rows import UsedRows
from daskforest.cluster.pool import Pool
from daskforest.resident.source import PartitionedTable, Piece
from daskforest.sources.columns import Column
from daskforest.sources.partitions import Batch, coalesced
from daskforest.sources.source import Reader


@dataclass(frozen=True)
class CountedTable:
    """A table whose used rows are known."""

    table: PartitionedTable
    roles: Roles
    counts: RowCounts
    side: Side | None = None  # of a holdout
    classes: tuple[str, ...] | None = None  # Rows of any other class are not used.
    periods: Periods | None = None  # of a backtest
    period_counts: tuple[RowCounts, ...] = ()  # of the rows before them, and then of each

    @classmethod
    def count(cls, pool: Pool, table: PartitionedTable, roles: Roles) -> "CountedTable":
        count = partial(_count, table.reader((*roles.outcome, *filter(None, [roles.time]))), roles)
        counts = pool.map_reduce("counting rows", table, count, merge_row_counts, merge_row_counts)
        return cls(table, roles, counts)

    def divided(self, pool: Pool, side: Side) -> tuple["CountedTable", "CountedTable"]:
        """The training rows and the validation rows of a holdout."""
        training = replace(side, first_rows=self.counts.first_rows, held_out=False)
        reader = self.table.reader((*training.columns, *self.roles.beside))
        count = partial(_count_sides, reader, training)
        kept, held = pool.map_reduce(
            "holding rows out", self.table, count, _merge_sides, _merge_sides
        )
        return (
            replace(self, counts=replace(kept, rows_read=self.counts.rows_read), side=training),
            replace(self, counts=held, side=replace(training, held_out=True)),
        )

    def only_of(self, pool: Pool, classes: tuple[str, ...]) -> "CountedTable":
        """The same table without the rows of any other class."""
        narrower = replace(self, classes=classes)
        without_inputs = replace(narrower, roles=replace(self.roles, inputs=()))
        count = partial(_count_used, without_inputs.used_rows())
        counts = pool.map_reduce(
            "counting rows", self.table, count, merge_row_counts, merge_row_counts
        )
        return replace(narrower, counts=counts)

    def in_periods(self, pool: Pool, periods: Periods) -> "CountedTable":
        """The same table, with the rows of each period counted."""
        timed = replace(self, roles=replace(self.roles, inputs=(), time=periods.time))
        count = partial(_count_periods, timed.used_rows(), periods)
        counts = pool.map_reduce("counting periods", self.table, count, _merge_sides, _merge_sides)
        return replace(self, periods=periods, period_counts=tuple(counts))

    def with_inputs(self, places: Sequence[int]) -> "CountedTable":
        """The same rows, with only the inputs at these places."""
        inputs = tuple(self.roles.inputs[place] for place in places)
        categorical = tuple(self.roles.categorical[place] for place in places)
        return replace(self, roles=replace(self.roles, inputs=inputs, categorical=categorical))

    def joining_copies(self, joined: bool) -> "CountedTable":
        """The same rows, with copies drawn into bags together or apart."""
        bags = replace(self.roles.bags, joins_copies=joined)
        return replace(self, roles=replace(self.roles, bags=bags))

    def used_rows(self, copied: Sequence[Column] = ()) -> UsedRows:
        roles = self.roles
        of_side = self.side.columns if self.side else ()
        reader = self.table.reader((*copied, *of_side, *roles.beside), roles.inputs)
        return UsedRows(reader, roles, self.counts.first_rows, self.side, self.classes)

    def training_rows(self, schema: Schema, copied: Sequence[Column] = ()) -> UsedRows:
        """The used rows as the trees grow on them, each without its own fold in any mean."""
        needed = set(schema.fold_inputs)
        if self.periods is not None:
            copied = (*copied, self.periods.time)
            needed |= {column.name for column in schema.ordered.values()}
        inputs = [column for column in self.roles.inputs if column.name in needed]
        return replace(self.used_rows((*copied, *inputs)), training=True, periods=self.periods)


def _count(reader: Reader, roles: Roles, pieces: Iterable[Piece]) -> RowCounts:
    ((partition, frame),) = pieces
    (stream,) = reader.streams(partition, frame)
    return count_partition(stream, roles, partition.index)


def _count_used(rows: UsedRows, pieces: Iterable[Piece]) -> RowCounts:
    ((partition, frame),) = pieces
    (stream,) = rows.streams(partition, frame)
    return count_partition((Batch("", table) for table in stream), rows.roles, partition.index)


def _count_sides(reader: Reader, training: Side, pieces: Iterable[Piece]) -> list[RowCounts]:
    ((partition, frame),) = pieces
    (stream,) = reader.streams(partition, frame)
    tables = coalesced(used_rows(stream, training.roles), reader.batch_rows)
    sides = [RowCounts(), RowCounts()]
    for table, kept in training.marked(tables, partition.index):
        batches = [Batch("", table.filter(rows)) for rows in (kept, ~kept)]
        counts = [count_partition([batch], training.roles, partition.index) for batch in batches]
        sides = _merge_sides([sides, counts])
    return sides


def _count_periods(rows: UsedRows, periods: Periods, pieces: Iterable[Piece]) -> list[RowCounts]:
    ((partition, frame),) = pieces
    (stream,) = rows.streams(partition, frame)
    numbers = [0, *periods.numbers]
    totals = [RowCounts() for _ in numbers]
    for table in stream:
        of_rows = periods.of_rows(table)
        batches = [Batch("", table.filter(of_rows == period)) for period in numbers]
        counts = [count_partition([batch], rows.roles, partition.index) for batch in batches]
        totals = _merge_sides([totals, counts])
    return totals


def _merge_sides(parts: Sequence[list[RowCounts]]) -> list[RowCounts]:
    return [merge_row_counts(side) for side in zip(*parts, strict=True)]
