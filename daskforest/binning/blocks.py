"""The third pass: used rows as blocks of bins, which is all that growth and evaluation read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import row_weights
from daskforest.binning.schema import Schema, Target, padded_width
from daskforest.kernels.layout import Rows


@dataclass(frozen=True)
class Block:
    """Rows as they are stored and sent: see kernels.layout.Rows, but with a narrow target."""

    first: int
    bins: Array
    target: Array
    weight: Array

    def __len__(self) -> int:
        return len(self.bins)

    @property
    def nbytes(self) -> int:
        return self.bins.nbytes + self.target.nbytes + self.weight.nbytes

    def rows(self) -> Rows:
        return Rows(self.first, self.bins, self.target.astype(np.float64, copy=False), self.weight)

    def slice(self, start: int, stop: int) -> "Block":
        arrays = (self.bins, self.target, self.weight)
        return Block(self.first + start, *(array[start:stop] for array in arrays))


def row_bytes(inputs: int, classes: bool, weighted: bool) -> int:
    """The most that a row takes in a block."""
    return padded_width(inputs) + (2 if classes else 8) + 8 * weighted


def join_blocks(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    return Block(
        blocks[0].first,
        np.concatenate([block.bins for block in blocks]),
        np.concatenate([block.target for block in blocks]),
        np.concatenate([block.weight for block in blocks]),
    )


def bin_streams(
    streams: Sequence[Iterable[pa.Table]], schema: Schema, most_rows: int, unseen: Counter[str]
) -> Iterator[tuple[pa.Table, Array]]:
    """Each table of the last stream with the bins of its rows, whose inputs span all streams."""
    earlier = schema.empty_bins(most_rows) if len(streams) > 1 else None
    for stream in streams:
        at = 0
        for table in stream:
            rows = len(table)
            bins = schema.empty_bins(rows) if earlier is None else earlier[at : at + rows]
            schema.bin(table, bins, unseen)
            at += rows
            if stream is streams[-1]:
                yield table, bins


def make_blocks(
    binned: Iterable[tuple[pa.Table, Array]],
    roles: Roles,
    target: Target,
    first_row: int,
    block_rows: int,
) -> Iterator[Block]:
    pending: list[Block] = []
    for table, bins in binned:
        if pending and first_row + len(table) - pending[0].first > block_rows:
            block, pending = join_blocks(pending), []
            yield block
        weight = np.empty(0) if roles.weight is None else np.array(row_weights(table, roles))
        pending.append(Block(first_row, bins, target.encode(table[target.name]), weight))
        first_row += len(table)
    if pending:
        yield join_blocks(pending)
