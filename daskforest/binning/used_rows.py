"""Reading the used rows of a partition, once they are counted and so have their numbers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskforest.binning.blocks import Block, bin_streams, with_outcome
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import used_rows
from daskforest.binning.schema import Schema
from daskforest.errors import InputError
from daskforest.kernels.binning import checksum
from daskforest.sources.partitions import Partition, coalesced
from daskforest.sources.source import Reader


@dataclass(frozen=True)
class UsedRows:
    reader: Reader
    roles: Roles
    first_rows: Mapping[int, int]  # by partition; only those with used rows

    def streams(self, partition: Partition, frame: Any) -> list[Iterator[pa.Table]]:
        streams = self.reader.streams(partition, frame)
        return [coalesced(used_rows(s, self.roles), self.reader.batch_rows) for s in streams]

    def binned(
        self, partition: Partition, frame: Any, schema: Schema, expected: int | None
    ) -> Iterator[tuple[pa.Table, Block]]:
        """Rows that were binned before must have the `expected` checksum again."""
        streams, first_row = self.streams(partition, frame), self.first_rows[partition.index]
        found = 0
        for table, block in bin_streams(streams, schema, first_row, partition.rows):
            block = with_outcome(table, block, self.roles, schema)
            if expected is not None:
                found += checksum(block.rows())
            yield table, block
        if expected not in (None, found % 2**64):
            raise InputError(
                f"{partition.segments[0].name} had to be read again, and gave other rows or "
                "another order. If it comes from a shuffle or a merge, write it to Parquet first."
            )
