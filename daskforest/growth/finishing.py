"""Finishing small nodes: gather their rows, grow each to its leaves, and join them to the top."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block, join_blocks
from daskforest.errors import InputError
from daskforest.growth.frontier import GAINED_ROWS, NodeBatch, TreeTop
from daskforest.growth.settings import GrowthSettings
from daskforest.kernels.layout import NUMERIC_RULES, SUBSET_BYTES, KernelSettings, Nodes
from daskforest.kernels.numba.vectors import aligned_array
from daskforest.kernels.rounds.gathering import copy_by_node, list_in_batch
from daskforest.kernels.routing.tiles import MAX_NODES
from daskforest.kernels.subtrees.buffers import cell_width, subtree_buffers
from daskforest.kernels.subtrees.node_rows import pick_bytes
from daskforest.kernels.subtrees.subtree import grow_subtree
from daskforest.model.pruning import prune
from daskforest.model.tree import PackedTree, Tree


@dataclass(frozen=True)
class Gathered:
    """One block's in-bag rows for a run of a batch's nodes, in their order."""

    nodes: range  # their indices in the batch
    starts: Array  # int64[nodes + 1]
    block: Block
    bags: Array

    def part(self, start: int, stop: int) -> "Gathered | None":
        """The rows of the nodes from start to stop, if it has any."""
        nodes = range(max(start, self.nodes.start), min(stop, self.nodes.stop))
        if not nodes:
            return None
        starts = self.starts[nodes.start - self.nodes.start : nodes.stop - self.nodes.start + 1]
        low, high = starts[0], starts[-1]
        if low == high:
            return None
        return Gathered(nodes, starts - low, self.block.slice(low, high), self.bags[low:high])


def finishing_bytes(settings: KernelSettings) -> int:
    """What a row of a small node can take while it grows, beyond the row itself."""
    return 64 + 4 * (12 + 8 * cell_width(settings)) + pick_bytes(settings.max_features)


def gather(
    blocks: Iterable[Block], batch: NodeBatch, settings: KernelSettings
) -> Iterator[Gathered]:
    for block in blocks:
        rows, listed = block.rows(), np.empty((len(block), 3), np.int32)
        for index, tree in enumerate(batch.paths.trees):
            nodes = range(*np.searchsorted(batch.trees, [tree, tree + 1]))
            counts = np.zeros(len(batch) + 1, np.int64)
            size = list_in_batch(batch.paths, index, settings, rows, listed, counts[1:])
            starts = np.cumsum(counts)
            bins = np.empty((size, block.bins.shape[1]), np.uint8)
            copy = Block(0, bins, np.empty(size), np.empty(size if len(block.weight) else 0))
            bags = np.empty(size, np.uint8)
            copy_by_node(rows, listed[:size], starts.copy(), copy.rows(), bags)
            copy = Block(0, bins, copy.target.astype(block.target.dtype), copy.weight)
            yield Gathered(nodes, starts[nodes.start : nodes.stop + 1], copy, bags)


class TreeGatherer:
    """Gathers one tree's small nodes from the whole table, each time into the same arrays.

    The nodes' sizes are known, so rows go straight to their places and need no joining.
    """

    def __init__(self, rows: int, width: int, weighted: bool) -> None:
        bins = aligned_array(rows * width, np.uint8, np.empty).reshape(rows, width)
        weight = np.empty(rows if weighted else 0)
        self._room, self._bags = Block(0, bins, np.empty(rows), weight), np.empty(rows, np.uint8)

    def gather(
        self, blocks: Iterable[Block], batch: NodeBatch, settings: KernelSettings
    ) -> Gathered:
        starts = np.append(0, np.cumsum(batch.rows))
        places = starts[:-1].copy()  # where each node's next row goes
        for block in blocks:
            rows, listed = block.rows(), np.empty((len(block), 3), np.int32)
            ends = places.copy()
            size = list_in_batch(batch.paths, 0, settings, rows, listed, ends)
            if (ends > starts[1:]).any():
                raise InputError(GAINED_ROWS)
            copy_by_node(rows, listed[:size], places, self._room.rows(), self._bags)
        if not batch.depths[-1]:
            starts[-1] = places[-1]  # A root's bag has not been counted.
        if (places != starts[1:]).any():
            raise InputError("The data changed during the run: a node has lost rows.")
        return Gathered(range(len(batch)), starts, self._room, self._bags)


def finish(
    gathered: Sequence[Gathered], batch: NodeBatch, nodes: range, growth: GrowthSettings
) -> Iterator[Nodes]:
    """The subtree of each of these nodes of the batch."""
    settings = growth.kernel
    most = int(batch.rows[nodes.start : nodes.stop].max(initial=0))
    buffers = subtree_buffers(settings, most)
    feature, rule, left = np.empty((3, 2 * most), np.int32)
    sums = np.empty((2 * most, cell_width(settings)), np.int64)
    out = Nodes(feature, rule, left, np.empty((most, SUBSET_BYTES), np.uint8), sums)
    for node_index in nodes:
        parts = [part for whole in gathered if (part := whole.part(node_index, node_index + 1))]
        if not parts:  # An empty bag.
            yield _stump(np.zeros(settings.lanes, np.int64)).nodes
            continue
        rows = join_blocks([part.block for part in parts]).rows()
        bags = np.concatenate([part.bags for part in parts])
        if len(bags) > most:
            raise InputError(GAINED_ROWS)
        tree, key, depth = (int(a[node_index]) for a in (batch.trees, batch.keys, batch.depths))
        size, subsets = grow_subtree(rows, bags, tree, key, depth, settings, buffers, out)
        splits = (feature[:size], rule[:size], left[:size], out.subsets[:subsets])
        yield Nodes(*(array.copy() for array in (*splits, sums[:size, : settings.lanes])))


def _stump(sums: Array) -> Tree:
    leaf = np.array([-1], np.int32)
    return Tree(leaf, leaf + 1, np.empty((0, SUBSET_BYTES), np.uint8), sums[None])


def assemble(
    top: TreeTop, subtrees: Sequence[Nodes], growth: GrowthSettings
) -> tuple[PackedTree, int]:
    """The whole tree, and the number of splits that it had before pruning."""
    tables, roots = [top.nodes], []
    nodes, subsets = len(top.nodes.feature), len(top.nodes.subsets)
    for table in subtrees:
        rule = np.where(table.rule >= NUMERIC_RULES, table.rule + subsets, table.rule)
        tables.append(table._replace(rule=rule, left=table.left + nodes))
        roots.append(nodes)
        nodes, subsets = nodes + len(table.feature), subsets + len(table.subsets)
    whole = Nodes(*(np.concatenate(arrays) for arrays in zip(*tables, strict=True)))
    for array in (whole.feature, whole.rule, whole.left, whole.sums):
        array[top.small] = array[roots]
    tree = Tree.of(whole)
    if len(tree.feature) > MAX_NODES:
        raise InputError(
            f"A tree has more than {MAX_NODES // 2:,} leaves, which is the limit. "
            "Raise min_weight_fraction_leaf or min_samples_leaf, or lower max_depth."
        )
    if tree.leaf_sums[0, 0] == 0:
        tree = _stump(growth.table_sums)
    pruned = prune(tree, growth.scale, growth.entropy, growth.alpha)
    return PackedTree.of(pruned, growth.scale), len(tree.feature) // 2
