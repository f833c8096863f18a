"""The driver's view of a batch of growing trees: one table of nodes, holding decisions only."""

from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import (
    LEAF,
    NUMERIC_MASKS,
    NUMERIC_RULES,
    SUBSET_BYTES,
    KernelSettings,
    Nodes,
)
from daskforest.kernels.rounds.decisions import Decisions
from daskforest.kernels.rounds.tops import NodePaths

GAINED_ROWS = "The data changed during the run: a node has gained rows."
# A node waits for histograms, waits to be finished on one worker, or is decided.
_OPEN, _SMALL, _DECIDED = range(3)


@dataclass(frozen=True)
class NodeBatch:
    """Some nodes, and the way to them. A node's index is its place in these arrays."""

    paths: NodePaths
    trees: Array
    keys: Array
    depths: Array
    rows: Array  # in-bag rows; for a root that has not been counted, the most it can have
    constant: Array  # bits[nodes, inputs]: known not to vary in the node
    # Too many candidates proved constant, so this round finds all the node's constant inputs.
    find_constants: Array

    def __len__(self) -> int:
        return len(self.keys)


@dataclass(frozen=True)
class TreeTop:
    """The part of one tree that grew from histograms."""

    nodes: Nodes
    small: Array  # the leaves of `nodes` that subtrees replace, in the order of `small_nodes`


class Frontier:
    def __init__(
        self, trees: range, settings: KernelSettings, root_rows: int, local_rows: int
    ) -> None:
        self.trees, self._local_rows, self._size = trees, local_rows, len(trees)
        table = self._columns = _empty_columns(settings, self._size)
        table["tree"][:], table["rows"][:] = trees, root_rows
        table["feature"][:], table["parent"][:] = LEAF, -1
        table["state"][:] = _SMALL if root_rows <= local_rows else _OPEN

    @staticmethod
    def node_bytes(settings: KernelSettings) -> int:
        return sum(column.nbytes for column in _empty_columns(settings, 1).values())

    def _all(self, name: str) -> Array:
        return self._columns[name][: self._size]

    def column(self, name: str, nodes: Array) -> Array:
        return self._columns[name].take(nodes, axis=0)

    def _in(self, trees: range) -> Array:
        within: Array = (self._all("tree") >= trees.start) & (self._all("tree") < trees.stop)
        return within

    def splits(self, trees: range) -> int:
        return int(np.count_nonzero(self._in(trees) & (self._all("feature") != LEAF)))

    def open_nodes(self) -> Array:
        """By tree, since a round routes the rows of every tree that it has a node of."""
        nodes = np.flatnonzero(self._all("state") == _OPEN)
        return nodes[np.argsort(self.column("tree", nodes), kind="stable")]

    def small_nodes(self, trees: range) -> Array:
        """By tree and from left to right, so that neighbours share most of their way."""
        small = np.flatnonzero((self._all("state") == _SMALL) & self._in(trees))
        return small[np.lexsort((self.column("place", small), self.column("tree", small)))]

    def batch(self, nodes: Array) -> NodeBatch:
        is_ancestor, level = np.zeros(self._size, np.bool_), nodes
        while len(level := self.column("parent", level)):
            # Siblings are mostly neighbours, and a repeat that this misses does no harm.
            level = level[(np.diff(level, prepend=-1) != 0) & (level >= 0) & ~is_ancestor[level]]
            is_ancestor[level] = True
        trees = self.trees.start + np.flatnonzero(
            np.bincount(self.column("tree", nodes) - self.trees.start)
        )
        kept, numbers, (feature, rule, left, subsets) = self._cut(
            trees, np.flatnonzero(is_ancestor)
        )
        node_indices = np.full(len(kept), -1, np.int32)
        node_indices[numbers[nodes]] = np.arange(len(nodes))
        goes_right = np.concatenate([NUMERIC_MASKS, subsets])
        depth = int(self.column("depth", nodes).max())
        paths = NodePaths(trees, feature, rule, left, goes_right, node_indices, depth)
        names = ("tree", "key", "depth", "rows", "constant", "find_constants")
        return NodeBatch(paths, *(self.column(name, nodes) for name in names))

    def top(self, tree: int) -> TreeTop:
        splits = np.flatnonzero((self._all("tree") == tree) & (self._all("feature") != LEAF))
        kept, numbers, table = self._cut(np.array([tree]), splits)
        small = numbers[self.small_nodes(range(tree, tree + 1))]
        return TreeTop(Nodes(*table, self.column("sums", kept)), small)

    def _cut(
        self, trees: Array, splits: Array
    ) -> tuple[Array, Array, tuple[Array, Array, Array, Array]]:
        """The trees with only these splits.

        Returns the nodes that remain, their new numbers by their old, and their Nodes without sums.
        """
        children = self.column("left", splits)
        remains = np.zeros(self._size, np.bool_)
        remains[trees - self.trees.start] = remains[children] = remains[children + 1] = True
        kept, numbers = np.flatnonzero(remains), np.empty(self._size, np.intp)
        numbers[kept] = np.arange(len(kept))
        feature = np.full(len(kept), LEAF, np.int32)
        rule, left = np.zeros((2, len(kept)), np.int32)
        at = numbers[splits]
        feature[at], rule[at] = self.column("feature", splits), self.column("rule", splits)
        left[at] = numbers[children]
        by_subset = np.flatnonzero(rule == NUMERIC_RULES)
        rule[by_subset] += np.arange(len(by_subset), dtype=np.int32)
        subsets = self.column("subset", kept[by_subset]).reshape(len(by_subset), SUBSET_BYTES)
        return kept, numbers, (feature, rule, left, subsets)

    def advance(self, nodes: Array, decisions: Decisions) -> None:
        """Record a round's splits, and open their children."""
        table, again = self._columns, decisions.again
        table["constant"][nodes[again]] = decisions.constant[again]
        table["find_constants"][nodes] = again
        table["state"][nodes[~again]] = _DECIDED
        roots = np.flatnonzero(nodes < len(self.trees))  # Other nodes have had theirs from birth.
        table["sums"][nodes[roots]] = decisions.total[roots, :-1]
        table["rows"][nodes[roots]] = decisions.total[roots, -1]

        chosen = np.flatnonzero(decisions.feature != LEAF)
        parents, splits = nodes[chosen], Decisions(*(a.take(chosen, axis=0) for a in decisions))
        table["feature"][parents], table["rule"][parents] = splits.feature, splits.rule
        table["subset"][parents] = splits.subsets
        table["left"][parents] = self._size + 2 * np.arange(len(parents))

        children, parents = self._append(2 * len(parents)), parents.repeat(2)
        cells = np.hstack([splits.left, splits.total - splits.left])
        cells = cells.reshape(-1, splits.left.shape[1])
        children["sums"][:], children["rows"][:] = cells[:, :-1], cells[:, -1]
        children["feature"][:], children["parent"][:] = LEAF, parents
        children["tree"][:] = self.column("tree", parents)
        children["depth"][:] = self.column("depth", parents) + 1
        children["place"][:] = self.column("place", parents)
        children["place"][1::2] += np.ldexp(1.0, -children["depth"][1::2])
        children["key"][:] = splits.child_keys.ravel()
        children["constant"][:] = splits.constant.repeat(2, axis=0)
        waiting = np.where(children["rows"] <= self._local_rows, _SMALL, _OPEN)
        children["state"][:] = np.where(splits.child_may_split.ravel(), waiting, _DECIDED)

    def _append(self, count: int) -> dict[str, Array]:
        """The columns of so many new nodes, as zeros."""
        start, self._size = self._size, self._size + count
        for name, column in self._columns.items():
            if self._size > len(column):
                self._columns[name] = np.zeros(
                    (self._size * 3 // 2, *column.shape[1:]), column.dtype
                )
                self._columns[name][:start] = column[:start]
        return {name: column[start : self._size] for name, column in self._columns.items()}


def subset_bytes(settings: KernelSettings) -> int:
    return SUBSET_BYTES if settings.categorical.any() else 0


def _empty_columns(settings: KernelSettings, nodes: int) -> dict[str, Array]:
    return {
        **{name: np.zeros(nodes, np.int64) for name in ("key", "rows")},
        **{
            name: np.zeros(nodes, np.int32)
            for name in ("tree", "depth", "feature", "rule", "parent", "left")
        },
        "place": np.zeros(nodes),  # from 0 at the tree's left edge to 1 at its right
        "sums": np.zeros((nodes, settings.lanes), np.int64),
        "state": np.zeros(nodes, np.uint8),
        "find_constants": np.zeros(nodes, np.bool_),
        "subset": np.zeros((nodes, subset_bytes(settings)), np.uint8),
        "constant": np.zeros((nodes, -(-len(settings.categorical) // 8)), np.uint8),
    }
