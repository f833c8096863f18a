"""Reading the used rows of a partition, once they are counted and so have their numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.binning.blocks import Block, bin_streams, with_outcome
from daskforest.binning.folds import row_folds
from daskforest.binning.holdout import Side, id_hashes
from daskforest.binning.periods import Periods
from daskforest.binning.repeats import Repeats, Sketch, ids_with_target
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import used_rows
from daskforest.binning.schema import Schema
from daskforest.errors import InputError
from daskforest.kernels.binning import checksum
from daskforest.sources.partitions import Partition, coalesced
from daskforest.sources.source import Reader
from daskforest.sources.values import encode_labels


@dataclass(frozen=True)
class UsedRows:
    """How a worker reads and bins the used rows of any partition."""

    reader: Reader
    roles: Roles
    first_rows: Mapping[int, int]  # by partition; only those with used rows
    side: Side | None  # of a holdout
    classes: tuple[str, ...] | None = None  # Rows of any other class are left out.
    training: bool = False  # Ordered categories then take their bins from the other folds.
    periods: Periods | None = None  # with which the blocks are marked

    def streams(self, partition: Partition, frame: Any) -> list[Iterator[pa.Table]]:
        streams = [used_rows(s, self.roles) for s in self.reader.streams(partition, frame)]
        if self.side is not None:
            streams = [self.side.rows(stream, partition.index) for stream in streams]
        if self.classes is not None:
            streams = [map(self._of_known_classes, stream) for stream in streams]
        return [coalesced(stream, self.reader.batch_rows) for stream in streams]

    def _of_known_classes(self, table: pa.Table) -> pa.Table:
        labels, indices = encode_labels(table[self.roles.target.name])
        known = pc.is_in(labels, pa.array(self.classes, labels.type))
        return table.filter(known.take(indices))

    def _binned(
        self, partition: Partition, frame: Any, schema: Schema, hashed: bool
    ) -> Iterator[tuple[pa.Table, Block]]:
        folds = None
        if self.training and schema.ordered:
            folds = partial(row_folds, roles=self.roles, fold_inputs=schema.fold_inputs)
        streams = self.streams(partition, frame)
        first_row = self.first_rows[partition.index]
        for table, block in bin_streams(streams, schema, first_row, partition.rows, hashed, folds):
            if self.periods is None:
                yield table, block
            else:
                marks = self.periods.marks(table, folds(table, block.first) if folds else None)
                yield table, replace(block, marks=marks)

    def sampled(
        self, partition: Partition, frame: Any, schema: Schema, rows: int, other: Sketch
    ) -> Iterator[Block]:
        """The blocks of a table of that many rows as it is first binned, with their repeats."""
        for table, hashed in self._binned(partition, frame, schema, hashed=True):
            block = with_outcome(table, hashed, self.roles, schema)
            target = block.rows().target
            ids = np.empty(0, np.int64)
            if self.roles.plain_ids:
                hashes, missing = id_hashes(table, self.roles.plain_ids)
                ids = ids_with_target(hashes, target)[~missing]
            repeats = Repeats.from_rows(hashed.keys, target, ids, rows, other)
            yield replace(block, repeats=repeats)

    def binned_again(
        self, partition: Partition, frame: Any, schema: Schema, expected: int
    ) -> Iterator[tuple[pa.Table, Block]]:
        """The partition's tables and blocks, which must have the `expected` checksum, as before."""
        total = 0
        for table, block in self._binned(partition, frame, schema, self.roles.bags.joins_copies):
            block = with_outcome(table, block, self.roles, schema)
            total += checksum(block.rows())
            yield table, block
        if total % 2**64 != expected:
            raise InputError(
                f"{partition.segments[0].name} had to be read again, and gave other rows or "
                "another order. If it comes from a shuffle or a merge, write it to Parquet first."
            )
