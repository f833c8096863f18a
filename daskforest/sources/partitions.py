"""Cutting a table's fragments into partitions: the units that workers read and hold."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from daskforest.sources.files import portable_errors
from daskforest.sources.formats.parquet import ParquetFormatReader
from daskforest.sources.fragments import BATCH_BYTES, Fragment, Segment
from daskforest.sources.projection import Projection, read_segment


@dataclass(frozen=True)
class Partition:
    index: int
    segments: tuple[Segment, ...]
    # For rows in memory, which fragment they are in. Such a partition has one segment.
    frame: int | None = None

    @property
    def rows(self) -> int:
        return sum(segment.stop - segment.start for segment in self.segments)


@dataclass(frozen=True)
class Batch:
    source_name: str  # the file or files, for messages
    table: pa.Table


def plan_partitions(
    fragments: Sequence[Fragment], rows: int, most_cuts: int | None
) -> list[Partition]:
    """Partitions of about `rows` rows, in the table's order.

    A piece of a row group is reached by decoding all before it, so a group is cut into at most
    `most_cuts` pieces, however large that leaves them.
    """
    partitions: list[Partition] = []
    pending: list[Segment] = []
    size = 0

    def close(frame: int | None = None) -> None:
        nonlocal size
        if pending:
            partitions.append(Partition(len(partitions), tuple(pending), frame))
        pending.clear()
        size = 0

    for number, fragment in enumerate(fragments):
        for start, stop in _pieces(fragment.groups, rows, most_cuts if fragment.file else None):
            if size + (stop - start) / 2 > rows:
                close()
            size += stop - start
            joins = pending and pending[-1].file is fragment.file and pending[-1].stop == start
            first = pending.pop().start if joins else start
            reader = fragment.format_reader and fragment.format_reader.within(first, stop)
            pending.append(Segment(fragment.name, fragment.file, first, stop, reader))
            if fragment.file is None:
                close(number)
    close()
    return partitions


def _pieces(groups: Sequence[int], rows: int, most_cuts: int | None) -> Iterator[tuple[int, int]]:
    start = 0
    for size in groups:
        pieces = min(math.ceil(size / rows), most_cuts or size)
        for piece in range(pieces):
            yield start + size * piece // pieces, start + size * (piece + 1) // pieces
        start += size


def read_partition(
    partition: Partition, selection: Projection, frame: Any = None
) -> Iterator[Batch]:
    with portable_errors():
        for segment in partition.segments:
            for table in read_segment(_skipping(segment, selection), selection, frame):
                yield Batch(segment.name, table)


def _skipping(segment: Segment, selection: Projection) -> Segment:
    """The segment with a reader that passes over what the conditions rule out, if it can."""
    if not isinstance(reader := segment.format_reader, ParquetFormatReader):
        return segment
    return replace(segment, format_reader=replace(reader, conditions=selection.conditions))


def coalesced(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Join the tables of small files, since much of the work on a table is per column."""
    pending: list[pa.Table] = []
    size = held = 0
    for table in tables:
        full = size + len(table) > rows or held >= BATCH_BYTES
        if pending and (full or not table.schema.equals(pending[0].schema)):
            yield pa.concat_tables(pending)
            pending, size, held = [], 0, 0
        pending.append(table)
        size, held = size + len(table), held + table.get_total_buffer_size()
    if pending:
        yield pa.concat_tables(pending)
