"""Collecting the rows of small nodes from a block."""

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.histogram import FOUND
from daskforest.kernels.intrinsics import stack_array
from daskforest.kernels.jit import kernel, u64
from daskforest.kernels.layout import KernelSettings, NodePaths, Rows
from daskforest.kernels.routing import TILE, find_in_batch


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
    source, copy = block.bins.view(np.uint64), out.bins.view(np.uint64)
    for i in range(len(listed)):
        row, node_index = u64(listed[i, 0]), u64(listed[i, 1])
        place = u64(places[node_index])
        places[node_index] += 1
        for word in range(source.shape[1]):
            copy[place, word] = source[row, word]
        out.target[place] = block.target[row]
        bags[place] = listed[i, 2]
        if len(block.weight):
            out.weight[place] = block.weight[row]
