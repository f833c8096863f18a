"""Collecting the rows of small nodes from a block."""

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import KernelSettings, NodePaths, Rows
from daskforest.kernels.numba.intrinsics import flattened, prefetch, stack_array
from daskforest.kernels.numba.jit import i64, kernel, u64
from daskforest.kernels.rounds.counts import copy_bytes
from daskforest.kernels.rounds.histograms import FOUND
from daskforest.kernels.routing.tiles import TILE, find_in_batch

# In bytes. Rows go to more places at once than the processor follows by itself.
_READ_AHEAD, _WRITE_AHEAD = 2048, 256


@kernel
def list_in_batch(
    paths: NodePaths,
    index: int,
    settings: KernelSettings,
    block: Rows,
    listed: Array,
    counts: Array,
) -> int:
    """List (row, node index, bag count) for the rows in one tree's nodes, and count them."""
    found = stack_array(FOUND, np.int64)
    size = 0
    for first in range(0, len(block.bins), TILE):
        for i in range(find_in_batch(paths, index, settings, block, first, found)):
            for part in range(3):
                listed[u64(size), part] = found[u64(part * TILE + i)]
            counts[u64(found[u64(TILE + i)])] += 1
            size += 1
    return size


@kernel
def copy_by_node(block: Rows, listed: Array, places: Array, out: Rows, bags: Array) -> None:
    """Copy the listed rows so that each node's are together. `places` says where each begins."""
    source, copy, width = flattened(block.bins), flattened(out.bins), block.bins.shape[1]
    for i in range(len(listed)):
        row, node_index = i64(listed[i, 0]), u64(listed[i, 1])
        place = places[node_index]
        places[node_index] = place + 1
        prefetch(source, u64(row * width + _READ_AHEAD))
        prefetch(copy, u64(place * width + _WRITE_AHEAD))
        prefetch(out.target, u64(place + _WRITE_AHEAD // 8))
        copy_bytes(source, row * width, (row + 1) * width, copy, place * width)
        out.target[u64(place)] = block.target[u64(row)]
        bags[u64(place)] = listed[i, 2]
        if len(block.weight):
            out.weight[u64(place)] = block.weight[u64(row)]
