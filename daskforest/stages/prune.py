"""The prune stage, for ccp_alpha = auto: choose α by held-out error, and prune every tree."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial

from daskforest.cluster.pool import Pool
from daskforest.errors import InputError
from daskforest.evaluation.fit.alpha import PrunedError
from daskforest.growth.settings import GrowthSettings
from daskforest.model import pruning
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.tree import PackedTree, Tree
from daskforest.monitor import Monitor
from daskforest.resident.prepared import ForestConfig, Prepared, shared_forest
from daskforest.runs.summary import Pruning

_Ranges = list[tuple[float, float] | None]


def prune(
    pool: Pool, prepared: Prepared, setup: ForestConfig, trees: PackedTrees, monitor: Monitor
) -> tuple[PackedTrees, Pruning]:
    growth = setup.growth
    held_out = prepared.held_out(setup.options)
    with shared_forest(pool, prepared, setup, trees) as forest:
        ranges = pool.map_reduce(
            "pruning", forest.trees, partial(_ranges, growth), _joined, _joined
        )
        passes = forest.passes(held_out)
        error = PrunedError(passes.settings, pruning.alpha_grid(ranges), growth.entropy)
        path = passes.measure(
            {error: range(len(trees))}, monitor.reporter("Pruning"), error.row_bytes
        )[error]
    if not path.weight:
        raise InputError(
            "Option ccp_alpha = auto needs rows that trees did not see, and none was out of "
            "bag. Pass --validation, or lower max_samples."
        )
    alpha, pruned, waiting = float(error.grid[path.best]), PackedTrees(), iter(trees)
    while some := list(itertools.islice(waiting, 4 * len(pool.threads))):
        pruned.extend(pool.map("pruning", partial(_pruned, growth, alpha), some))
    return pruned, {
        "alpha": alpha,
        "chosen_on": held_out.kind,
        "path": {
            "alpha": error.grid.tolist(),
            "leaves": path.leaves.tolist(),
            "average_square_error": [float(squares / path.weight) for squares in path.errors],
        },
    }


def _ranges(growth: GrowthSettings, trees: Iterable[Tree]) -> _Ranges:
    return [pruning.gain_range(tree, growth.scale, growth.entropy) for tree in trees]


def _joined(parts: Sequence[_Ranges]) -> _Ranges:
    return [found for part in parts for found in part]


def _pruned(growth: GrowthSettings, alpha: float, packed: PackedTree) -> PackedTree:
    tree = pruning.prune(Tree.decode(packed.data), growth.scale, growth.entropy, alpha)
    return PackedTree.of(tree, growth.scale)
