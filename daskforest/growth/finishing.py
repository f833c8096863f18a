"""Finishing small nodes: gather their rows, grow each to its leaves, and join them to the crown."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block, join_blocks
from daskforest.errors import InputError
from daskforest.growth.frontier import Crown, Wanted
from daskforest.growth.settings import Recipe
from daskforest.kernels.entries import cell_width, scratch_for
from daskforest.kernels.gathering import copy_by_slot, list_wanted
from daskforest.kernels.layout import NUMERIC_RULES, SUBSET_BYTES, Nodes, Rows, Rules
from daskforest.kernels.routing import MAX_NODES
from daskforest.kernels.subtree import grow_subtree
from daskforest.model.pruning import prune
from daskforest.model.tree import PackedTree, Tree


@dataclass(frozen=True)
class Gathered:
    """One block's in-bag rows for a run of slots, in slot order."""

    slots: range
    starts: Array  # int64[slots + 1]
    block: Block
    bags: Array

    def part(self, start: int, stop: int) -> "Gathered | None":
        """The rows of the slots from start to stop, if it has any."""
        slots = range(max(start, self.slots.start), min(stop, self.slots.stop))
        if not slots:
            return None
        starts = self.starts[slots.start - self.slots.start : slots.stop - self.slots.start + 1]
        low, high = starts[0], starts[-1]
        if low == high:
            return None
        return Gathered(slots, starts - low, self.block.slice(low, high), self.bags[low:high])


def finishing_bytes(rules: Rules) -> int:
    """What a row of a small node can take while it grows, beyond the row itself."""
    return 64 + 4 * (12 + 8 * cell_width(rules))


def gather(blocks: Iterable[Block], wanted: Wanted, rules: Rules) -> Iterator[Gathered]:
    for block in blocks:
        rows, listed = block.rows(), np.empty((len(block), 3), np.int32)
        for index, tree in enumerate(wanted.search.trees):
            slots = range(*np.searchsorted(wanted.trees, [tree, tree + 1]))
            counts = np.zeros(len(wanted) + 1, np.int64)
            size = list_wanted(wanted.search, index, rules, rows, listed, counts[1:])
            starts = np.cumsum(counts)
            bins = np.empty((size, block.bins.shape[1]), np.uint8)
            out = Rows(0, bins, np.empty(size), np.empty(size if len(block.weight) else 0))
            bags = np.empty(size, np.uint8)
            copy_by_slot(rows, listed[:size], starts.copy(), out, bags)
            copy = Block(0, bins, out.target.astype(block.target.dtype), out.weight)
            yield Gathered(slots, starts[slots.start : slots.stop + 1], copy, bags)


def finish(
    gathered: Sequence[Gathered], wanted: Wanted, slots: range, recipe: Recipe
) -> Iterator[Nodes]:
    """The subtree of each slot."""
    rules = recipe.rules
    most = int(wanted.rows[slots.start : slots.stop].max(initial=0))
    scratch = scratch_for(rules, most)
    feature, rule, left = np.empty((3, 2 * most), np.int32)
    sums = np.empty((2 * most, cell_width(rules)), np.int64)
    out = Nodes(feature, rule, left, np.empty((most, SUBSET_BYTES), np.uint8), sums)
    for slot in slots:
        parts = [part for whole in gathered if (part := whole.part(slot, slot + 1))]
        if not parts:  # An empty bag.
            yield _stump(np.zeros(rules.lanes, np.int64)).nodes
            continue
        rows = join_blocks([part.block for part in parts]).rows()
        bags = np.concatenate([part.bags for part in parts])
        if len(bags) > most:
            raise InputError("The data changed during the run: a node has gained rows.")
        tree, key, depth = (int(a[slot]) for a in (wanted.trees, wanted.keys, wanted.depths))
        size, subsets = grow_subtree(rows, bags, tree, key, depth, rules, scratch, out)
        splits = (feature[:size], rule[:size], left[:size], out.subsets[:subsets])
        yield Nodes(*(array.copy() for array in (*splits, sums[:size, : rules.lanes])))


def _stump(sums: Array) -> Tree:
    leaf = np.array([-1], np.int32)
    return Tree(leaf, leaf + 1, np.empty((0, SUBSET_BYTES), np.uint8), sums[None])


def assemble(crown: Crown, subtrees: Sequence[Nodes], recipe: Recipe) -> tuple[PackedTree, int]:
    """The whole tree, and the number of splits that it had before pruning."""
    tables, roots = [crown.nodes], []
    nodes, subsets = len(crown.nodes.feature), len(crown.nodes.subsets)
    for table in subtrees:
        rule = np.where(table.rule >= NUMERIC_RULES, table.rule + subsets, table.rule)
        tables.append(table._replace(rule=rule, left=table.left + nodes))
        roots.append(nodes)
        nodes, subsets = nodes + len(table.feature), subsets + len(table.subsets)
    whole = Nodes(*(np.concatenate(arrays) for arrays in zip(*tables, strict=True)))
    for array in (whole.feature, whole.rule, whole.left, whole.sums):
        array[crown.small] = array[roots]
    tree = Tree.of(whole)
    if len(tree.feature) > MAX_NODES:
        raise InputError(
            f"A tree has more than {MAX_NODES // 2:,} leaves, which is the limit. "
            "Raise min_weight_fraction_leaf or min_samples_leaf, or lower max_depth."
        )
    if tree.leaf_sums[0, 0] == 0:
        tree = _stump(recipe.table_sums)
    pruned = prune(tree, recipe.units, recipe.entropy, recipe.alpha)
    return PackedTree.of(pruned, recipe.units), len(tree.feature) // 2
