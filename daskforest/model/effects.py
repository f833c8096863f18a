"""Each input's effect on a row's vote, by SHAP or by its path. With the base they are the vote.

A row's effects are summed in forest order and apart from other rows', so blocks do not change them.
"""

import math
from dataclasses import dataclass

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.numba.vectors import aligned_array
from daskforest.kernels.statistics.path_effects import LANES, Climb, add_path_effects, fill_climb
from daskforest.kernels.statistics.shap import (
    FACTORS,
    STEP,
    TILE,
    Tiles,
    Walk,
    add_shap,
    measure_paths,
)
from daskforest.model.ensemble import Ensemble, Votes
from daskforest.model.quadrature import gauss_legendre, points_for
from daskforest.model.record import Model
from daskforest.model.tree import Tree, TreeStream

_SLOT_BYTES = 4 << 20  # A tree that is too deep for this takes fewer rows at once.
_TOP_BYTES = 1 << 20
_MOST_TOP_INPUTS = 100  # With more, climbing to the root is quicker than adding a number for each.


@dataclass(frozen=True)
class ExplainedTree:
    """What does not depend on the rows."""

    tree: Tree
    values: Array  # float64[nodes, 1 or over two classes]
    climb: Climb | None  # for paths


@dataclass(frozen=True)
class Explainer:
    method: str  # a key of SUMS
    ensemble: Ensemble
    inputs: int
    # The output that is explained: the event's, or 0 for a number. None for each row's own class.
    output: int | None

    @classmethod
    def of(cls, model: Model, method: str) -> "Explainer":
        labels, decision = model.schema.target.labels, model.decision
        output = decision.event if decision.event_among(labels) is not None else None
        return cls(method, model.ensemble, len(model.schema.inputs), output if labels else 0)

    def explain(self, trees: TreeStream, bins: Array) -> tuple[Array, Array, Array]:
        """The votes[rows, outputs], the effects[rows, inputs], and each row's base."""
        ensemble = self.ensemble
        if self.output is None:
            votes = ensemble.votes(trees(), bins)
            outputs = votes.argmax(axis=1)
            running = None
        else:
            outputs = np.full(len(bins), self.output)
            # Routing is half of the work on a path, so the votes share it where they can.
            running = Votes(ensemble, len(bins))
        sums = self.sums(bins, outputs)
        roots = []
        for tree in trees():
            leaves = None
            if running is not None:
                leaves = tree.route(bins)
                running.add(ensemble.leaf_values(tree), leaves)
            sums.add(self.ready(tree), leaves)
            roots.append(ensemble.root_value(tree))
            del tree  # A worker may have room for only one tree.
        if running is not None:
            votes = running.result()
        return votes, ensemble.vote(sums.total(), len(roots)), ensemble.base(roots)[outputs]

    def ready(self, tree: Tree) -> ExplainedTree:
        values = self.ensemble.node_values(tree, self.ensemble.scale.centre)
        if self.ensemble.outputs == 2:
            values = values[:, self.output or 0, None].copy()
        climb = _climb(tree, values, self.inputs) if self.method == "path" else None
        return ExplainedTree(tree, values, climb)

    def sums(self, bins: Array, outputs: Array) -> "ShapSums | PathSums":
        """For these rows, each with the output that it is explained for."""
        columns = outputs if self.ensemble.outputs > 2 else np.zeros(len(bins))
        return SUMS[self.method](bins, self.inputs, columns.astype(np.uint16))


def _zero_effects(shape: tuple[int, ...], inputs: int) -> Array:
    width = -(-inputs // LANES) * LANES
    return aligned_array(math.prod(shape) * width, np.float64).reshape(*shape, width)


def _climb(tree: Tree, values: Array, inputs: int) -> Climb:
    nodes, outputs = values.shape
    tops = min(nodes, _TOP_BYTES // (8 * outputs * inputs)) if inputs <= _MOST_TOP_INPUTS else 1
    changes = np.empty((nodes, 1 + outputs))
    climb = Climb(changes, changes.view(np.uint64), _zero_effects((tops, outputs), inputs))
    fill_climb(tree.feature, values, climb)
    return climb


class PathSums:
    def __init__(self, bins: Array, inputs: int, columns: Array) -> None:
        self._bins, self._inputs, self._columns = bins, inputs, columns
        self._effects = _zero_effects((len(bins),), inputs)

    def add(self, tree: ExplainedTree, leaves: Array | None = None) -> None:
        leaves = tree.tree.route(self._bins) if leaves is None else leaves
        assert tree.climb is not None
        add_path_effects(tree.climb, leaves, self._columns, self._effects)

    def total(self) -> Array:
        return self._effects[:, : self._inputs]


class ShapSums:
    """Rows are sorted by their output, since one walk serves only one."""

    def __init__(self, bins: Array, inputs: int, columns: Array) -> None:
        rows, order = len(bins), np.argsort(columns, kind="stable")
        self._inputs, self._places = inputs, np.divmod(np.argsort(order), TILE)
        tiles, columns = -(-rows // TILE), columns[order]
        tiled = np.zeros((tiles, inputs, TILE), np.uint8)
        tiled[self._places[0], :, self._places[1]] = bins[:, :inputs]
        starts = np.union1d(np.arange(0, rows, TILE), np.flatnonzero(np.diff(columns)) + 1)
        tile, first = np.divmod(starts, TILE)
        runs = np.column_stack([tile, first, first + np.diff(starts, append=rows), columns[starts]])
        shape = tiles, inputs * TILE
        effects = aligned_array(tiled.size, np.float64).reshape(shape)
        self._tiles = Tiles(tiled.reshape(shape), effects, runs)

    def add(self, tree: ExplainedTree, leaves: Array | None = None) -> None:
        nodes, uses = tree.tree.nodes, np.zeros(self._inputs, np.int64)
        levels, distinct = measure_paths(nodes.feature, nodes.left, uses, np.empty_like(nodes.left))
        if not levels:
            return
        rule = gauss_legendre(points_for(distinct))
        slots = (2 * levels + 1) * len(rule.weights)
        width = min(TILE, STEP * max(1, _SLOT_BYTES // (8 * STEP * slots)))
        walk = Walk(
            width=width,
            slots=aligned_array(slots * width, np.float64, np.empty),
            factors=aligned_array(levels * FACTORS * len(rule.points), np.float64, np.empty),
            nodes=np.empty(levels, np.int64),
            visits=np.empty(levels, np.int64),
            right=np.empty(levels, np.uint64),
            staying=np.full(self._inputs, ~np.uint64(0)),
            share=np.ones(self._inputs),
            staying_above=np.empty(levels, np.uint64),
            share_above=np.empty(levels),
        )
        add_shap(nodes, tree.values, rule, walk, self._tiles)

    def total(self) -> Array:
        tiled = self._tiles.effects.reshape(-1, self._inputs, TILE)
        effects: Array = tiled[self._places[0], :, self._places[1]]
        return effects


SUMS: dict[str, type[ShapSums | PathSums]] = {"shap": ShapSums, "path": PathSums}
