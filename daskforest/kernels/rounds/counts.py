"""The bytes that a node's counts travel as, and their sum.

A node's counts take one of two forms, by its rows in the whole table, so all workers choose alike.

A large node has *packed histograms*. Each candidate has a bit for each bin that is occupied, and
then for each lane a byte that says how many bytes its sums need, and the sums of those bins.
Sums are signed and little-endian, and a lane of zeros needs no bytes.

A small node would occupy about a cell for each row and candidate, so it is *listed* instead, with
a record for each row: its class and bag count, a numeric target, a weight, and its candidates'
bins. Lists are summed by joining them.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.hashing import MAX_BAG_COUNT
from daskforest.kernels.layout import BINS, Rows
from daskforest.kernels.numba.intrinsics import (
    read,
    scalar,
    stack_array,
    tail,
    trailing_zeros,
    write,
)
from daskforest.kernels.numba.jit import i64, inline, kernel, routine, u64

# Numbers of any size are read and written as 8 bytes, so buffers have that many to spare.
SLACK = 8
BAG_BITS = MAX_BAG_COUNT.bit_length()
MARK_BYTES = BINS // 8
_MARK_WORDS = BINS // 64


class Record(NamedTuple):
    """Where a record's fields begin. One that is absent begins where the next does."""

    target: int  # before it, the class and in the low BAG_BITS the bag count
    weight: int
    bins: int
    size: int


class Parts(NamedTuple):
    """The counts of the same nodes from several shares of the rows."""

    data: Array  # uint8, with SLACK
    starts: Array  # int64[parts, nodes + 1]
    listed: Array  # bool[nodes]


@inline
def float_bits(number: float) -> Any:
    return np.float64(number).view(np.int64)


@inline
def copy_bytes(source: Array, start: int, stop: int, out: Array, at: int) -> int:
    """Copies whole words, so up to 7 bytes more. Returns where the copy ends."""
    for i in range(0, stop - start, 8):
        write(out, at + i, i64(scalar(read(source, u64(start + i), 8))))
    return at + stop - start


@inline
def write_outcome(out: Array, at: int, record: Record, block: Rows, row: int, bag: int) -> None:
    """Write the fields before the bins of the record at `at`. The bins must be written later."""
    if record.weight > record.target:
        write(out, at, bag)
        write(out, at + record.target, float_bits(block.target[u64(row)]))
    else:
        write(out, at, i64(block.target[u64(row)]) << BAG_BITS | bag)
    if record.bins > record.weight:
        write(out, at + record.weight, float_bits(block.weight[u64(row)]))


@inline
def read_outcome(data: Array, at: int, record: Record) -> tuple[float, float, int]:
    """The target, the weight and the bag count of the record at `at`."""
    head = i64(read(data, u64(at), 8)) & ((1 << 8 * record.target) - 1)
    target: Any = float(head >> BAG_BITS)
    weight: Any = 1.0
    if record.weight > record.target:
        target = np.uint64(read(data, u64(at + record.target), 8)).view(np.float64)
    if record.bins > record.weight:
        weight = np.uint64(read(data, u64(at + record.weight), 8)).view(np.float64)
    return target, weight, head & MAX_BAG_COUNT


@routine
def pack_cells(cells: Array, tried: int, width: int, out: Array, at: int) -> int:
    """Write one node's histograms at `at`, and return where they end."""
    occupied = stack_array(BINS, np.uint32)
    for candidate in range(tried):
        line, count = tail(cells, u64(candidate * BINS * width)), 0
        for word in range(_MARK_WORDS):
            marks = 0
            for bit in range(64):
                place = (64 * word + bit) * width
                filled = i64(scalar(line[u64(place)]) != 0)
                occupied[u64(count)] = place
                count += filled
                marks |= filled << bit
            write(out, at, marks)
            at += 8
        for lane in range(width):
            sums, bits = tail(line, u64(lane)), u64(0)
            for i in range(count):
                value = scalar(sums[occupied[i]])
                bits |= u64(value ^ (value << 1))  # The highest is the one that the sign needs.
            size = 0
            while bits:
                size, bits = size + 1, bits >> u64(8)
            out[u64(at)] = size
            at += 1
            for i in range(count if size else 0):
                write(out, at, scalar(sums[occupied[i]]))
                at += size
    return at


@routine
def add_packed(data: Array, at: int, tried: int, width: int, cells: Array) -> None:
    """Add the packed histograms at `at` to one node's cells."""
    occupied = stack_array(BINS, np.uint32)
    for candidate in range(tried):
        count = 0
        for word in range(_MARK_WORDS):
            marks = read(data, u64(at), 8)
            at += 8
            while marks:
                occupied[u64(count)] = (64 * word + i64(trailing_zeros(marks))) * width
                count += 1
                marks &= marks - u64(1)
        for lane in range(width):
            sums, size = tail(cells, u64(candidate * BINS * width + lane)), i64(data[u64(at)])
            at += 1
            spare = 64 - 8 * size
            for i in range(count if size else 0):
                sums[occupied[i]] += scalar(i64(read(data, u64(at), 8)) << spare) >> spare
                at += size


@kernel
def sum_counts(
    parts: Parts, tried: int, width: int, cells: Array, out: Array, starts: Array
) -> None:
    """Append the parts' sum at starts[0]. `cells` is scratch space for one node."""
    # Integer sums do not depend on the order of reduction, so neither does the forest.
    at = starts[0]
    for node in range(len(parts.listed)):
        if parts.listed[node]:
            for part in range(len(parts.starts)):
                start, stop = parts.starts[part, node], parts.starts[part, node + 1]
                at = copy_bytes(parts.data, start, stop, out, at)
        else:
            for i in range(len(cells)):
                cells[i] = 0
            for part in range(len(parts.starts)):
                add_packed(parts.data, parts.starts[part, node], tried, width, cells)
            at = pack_cells(cells, tried, width, out, at)
        starts[node + 1] = at
