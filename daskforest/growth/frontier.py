"""The driver's view of a batch of growing trees: one table of nodes, holding decisions only."""

import math
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import (
    LEAF,
    NUMERIC_RULES,
    SUBSET_BYTES,
    KernelSettings,
    NodePaths,
    Nodes,
)
from daskforest.kernels.routing import pack
from daskforest.kernels.splitting import Splits

# A node waits for histograms, waits to be finished on one worker, or is decided.
_OPEN, _SMALL, _DECIDED = range(3)


@dataclass(frozen=True)
class NodeBatch:
    """Some nodes, and the way to them. A node's index is its place in these arrays."""

    paths: NodePaths
    trees: Array
    keys: Array
    depths: Array
    rows: Array  # in-bag rows; for a root that has not been counted, the table's rows
    constant: Array  # bits[nodes, inputs]: known not to vary in the node
    # Too many candidates proved constant, so this round finds all the node's constant inputs.
    find_constants: Array

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class Decisions:
    splits: Splits
    constant: Array
    # A candidate proved constant, so the node needs histograms of the next in its order.
    again: Array


@dataclass(frozen=True)
class TreeTop:
    """The part of one tree that grew from histograms."""

    nodes: Nodes
    small: Array  # the leaves of `nodes` that subtrees replace, in the order of `small_nodes`


class Frontier:
    def __init__(
        self, trees: range, settings: KernelSettings, table_rows: int, local_rows: int
    ) -> None:
        self.trees, self._lanes, self._local_rows = trees, settings.lanes, local_rows
        self._size = len(trees)
        self._table = np.zeros(self._size, _record(settings))
        self._table["tree"], self._table["rows"] = trees, table_rows
        self._table["feature"], self._table["parent"] = LEAF, -1
        self._table["state"] = _SMALL if table_rows <= local_rows else _OPEN

    @staticmethod
    def node_bytes(settings: KernelSettings) -> int:
        return _record(settings).itemsize

    @property
    def _nodes(self) -> Array:
        return self._table[: self._size]

    def _in(self, trees: range) -> Array:
        within: Array = (self._nodes["tree"] >= trees.start) & (self._nodes["tree"] < trees.stop)
        return within

    def splits(self, trees: range) -> int:
        return int(np.count_nonzero(self._in(trees) & (self._nodes["feature"] != LEAF)))

    def take_open(self, most: int) -> Array:
        """Open nodes, oldest first, which is level by level."""
        return np.flatnonzero(self._nodes["state"] == _OPEN)[:most]

    def small_nodes(self, trees: range) -> Array:
        """By tree and from left to right, so that neighbours share most of their way."""
        nodes = self._nodes
        small = np.flatnonzero((nodes["state"] == _SMALL) & self._in(trees))
        return small[np.lexsort((nodes["place"][small], nodes["tree"][small]))]

    def column(self, name: str, nodes: Array) -> Array:
        values: Array = self._table[name][nodes]
        return values

    def batch(self, nodes: Array) -> NodeBatch:
        ancestors, level = [], nodes
        while len(level):
            level = np.unique(self.column("parent", level))
            ancestors.append(level := level[level >= 0])
        splits = np.unique(np.concatenate(ancestors))
        trees = np.unique(self.column("tree", nodes))
        kept, table = self._cut(trees, splits)
        node_indices = np.full(len(kept), -1, np.int32)
        node_indices[np.searchsorted(kept, nodes)] = np.arange(len(nodes))
        reached = np.dot(self.column("rows", nodes), self.column("depth", nodes))
        sweep = math.ceil(reached / max(1, self.column("rows", trees - self.trees.start).sum()))
        routes = pack(table.feature, table.rule, table.left, table.subsets, sweep)
        paths = NodePaths(routes, trees, np.arange(len(trees)), node_indices)
        names = ("tree", "key", "depth", "rows", "constant", "find_constants")
        return NodeBatch(paths, *(self.column(name, nodes) for name in names))

    def top(self, tree: int) -> TreeTop:
        nodes = self._nodes
        splits = np.flatnonzero((nodes["tree"] == tree) & (nodes["feature"] != LEAF))
        kept, table = self._cut(np.array([tree]), splits)
        return TreeTop(table, np.searchsorted(kept, self.small_nodes(range(tree, tree + 1))))

    def _cut(self, trees: Array, splits: Array) -> tuple[Array, Nodes]:
        """The trees with only these splits: the nodes that remain, and their new table."""
        children = self.column("left", splits)
        kept = np.sort(np.concatenate([trees - self.trees.start, children, children + 1]))
        feature = np.full(len(kept), LEAF, np.int32)
        rule, left = np.zeros((2, len(kept)), np.int32)
        at = np.searchsorted(kept, splits)
        feature[at], rule[at] = self.column("feature", splits), self.column("rule", splits)
        left[at] = np.searchsorted(kept, children)
        by_subset = np.flatnonzero(rule == NUMERIC_RULES)
        rule[by_subset] += np.arange(len(by_subset), dtype=np.int32)
        subsets = self.column("subset", kept[by_subset])
        return kept, Nodes(feature, rule, left, subsets, self.column("sums", kept))

    def advance(self, nodes: Array, decisions: Decisions) -> None:
        """Record a round's splits, and open their children."""
        splits, table = decisions.splits, self._table
        table["constant"][nodes] = decisions.constant
        table["find_constants"][nodes] = decisions.again
        table["sums"][nodes] = splits.total[:, : self._lanes]
        table["rows"][nodes] = splits.total[:, -1]
        table["state"][nodes[~decisions.again]] = _DECIDED
        chosen = np.flatnonzero(~decisions.again & (splits.feature != LEAF))
        parents = nodes[chosen]
        table["feature"][parents] = splits.feature[chosen]
        table["rule"][parents] = splits.rule[chosen]
        table["subset"][parents] = splits.subsets[chosen]
        table["left"][parents] = self._size + 2 * np.arange(len(parents))

        left = splits.left[chosen]
        cells = np.stack([left, splits.total[chosen] - left], axis=1).reshape(-1, self._lanes + 1)
        children = table[parents].repeat(2)
        children["feature"], children["parent"] = LEAF, parents.repeat(2)
        children["depth"] += 1
        children["place"][1::2] += 0.5 ** children["depth"][1::2]
        children["key"] = splits.child_keys[chosen].ravel()
        children["sums"], children["rows"] = cells[:, :-1], cells[:, -1]
        waiting = np.where(children["rows"] <= self._local_rows, _SMALL, _OPEN)
        children["state"] = np.where(splits.child_may_split[chosen].ravel(), waiting, _DECIDED)
        self._append(children)

    def _append(self, children: Array) -> None:
        size = self._size + len(children)
        if size > len(self._table):
            larger = np.empty(size + size // 2, self._table.dtype)
            larger[: self._size] = self._nodes
            self._table = larger
        self._table[self._size : size] = children
        self._size = size


def _record(settings: KernelSettings) -> np.dtype[np.void]:
    return np.dtype(
        [
            *((name, np.int64) for name in ("tree", "key", "depth", "rows", "parent", "left")),
            ("place", np.float64),  # from 0 at the tree's left edge to 1 at its right
            ("sums", np.int64, (settings.lanes,)),
            ("feature", np.int32),
            ("rule", np.int32),
            ("state", np.uint8),
            ("find_constants", np.bool_),
            ("subset", np.uint8, (SUBSET_BYTES,)),
            ("constant", np.uint8, (-(-len(settings.categorical) // 8),)),
        ],
        align=True,
    )
