"""Counting a table's used rows, and dividing them if some are held out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from daskforest.binning import holdout
from daskforest.binning.holdout import Side, TimeCounts, merge_time_counts
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import (
    RowCounts,
    count_partition,
    merge_row_counts,
    row_times,
    used_rows,
)
from daskforest.binning.used_rows import UsedRows
from daskforest.cluster.pool import Pool
from daskforest.errors import InputError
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

    @classmethod
    def of(cls, pool: Pool, table: PartitionedTable, roles: Roles) -> "CountedTable":
        count = partial(_count, table.reader((*roles.outcome, *filter(None, [roles.time]))), roles)
        counts = pool.map_reduce("counting rows", table, count, merge_row_counts, merge_row_counts)
        return cls(table, roles, counts)

    def holdout_limit(self, pool: Pool, amount: float | str) -> float:
        """What a Side needs to know, for that option."""
        time, counts = self.roles.time, self.counts
        if time is None:
            return float(amount)
        if counts.timeless == counts.rows_used:
            raise InputError(f'The time column "{time.name}" is missing in every row that is used.')
        if isinstance(amount, str):
            return holdout.before_span(counts.latest, amount)
        reader = self.table.reader((*self.roles.outcome, time))

        def count(low: float, high: float) -> TimeCounts:
            chunk, merge = partial(_count_times, reader, self.roles, low, high), merge_time_counts
            return pool.map_reduce("holding rows out", self.table, chunk, merge, merge)

        return holdout.before_share(counts, amount, count)

    def divided(self, pool: Pool, limit: float) -> tuple["CountedTable", "CountedTable"]:
        """The training rows and the validation rows of a holdout."""
        table, roles = self.table, self.roles
        training = Side(roles, self.counts.first_rows, limit, held_out=False)
        count = partial(_count_sides, table.reader(roles.beside), training)
        kept, held = pool.map_reduce("holding rows out", table, count, _merge_sides, _merge_sides)
        return (
            CountedTable(table, roles, replace(kept, rows_read=self.counts.rows_read), training),
            CountedTable(table, roles, held, replace(training, held_out=True)),
        )

    def used_rows(self, copied: Sequence[Column] = ()) -> UsedRows:
        roles = self.roles
        reader = self.table.reader((*copied, *roles.beside), roles.inputs)
        return UsedRows(reader, roles, self.counts.first_rows, self.side)


def _count(reader: Reader, roles: Roles, pieces: Iterable[Piece]) -> RowCounts:
    ((partition, frame),) = pieces
    (stream,) = reader.streams(partition, frame)
    return count_partition(stream, roles, partition.index)


def _count_times(
    reader: Reader, roles: Roles, low: float, high: float, pieces: Iterable[Piece]
) -> TimeCounts:
    ((partition, frame),) = pieces
    (stream,), time = reader.streams(partition, frame), roles.time
    assert time is not None
    return holdout.count_times((row_times(t, time) for t in used_rows(stream, roles)), low, high)


def _count_sides(reader: Reader, training: Side, pieces: Iterable[Piece]) -> list[RowCounts]:
    ((partition, frame),) = pieces
    roles, (stream,) = training.roles, reader.streams(partition, frame)
    tables, sides = coalesced(used_rows(stream, roles), reader.batch_rows), [RowCounts()] * 2
    for table, kept in training.marked(tables, partition.index):
        batches = (Batch("", table.filter(rows)) for rows in (kept, ~kept))
        sides = _merge_sides(
            [sides, [count_partition([b], roles, partition.index) for b in batches]]
        )
    return sides


def _merge_sides(parts: Sequence[list[RowCounts]]) -> list[RowCounts]:
    return [merge_row_counts(side) for side in zip(*parts, strict=True)]
