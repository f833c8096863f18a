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
from daskforest.resident.passes import Evaluator
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.resident.trees import shared_trees
from daskforest.runs.summary import Pruning

_Ranges = list[tuple[float, float] | None]


def prune(
    pool: Pool, prepared: Prepared, setup: ForestConfig, trees: PackedTrees, monitor: Monitor
) -> tuple[PackedTrees, Pruning]:
    growth, budget = setup.growth, prepared.budget
    table = prepared.validation or prepared.training
    settings = setup.evaluation(validation=table is prepared.validation)
    with shared_trees(pool, setup.forest(trees), budget) as shared:
        ranges = pool.map_reduce("pruning", shared, partial(_ranges, growth), _joined, _joined)
        error = PrunedError(settings, pruning.alpha_grid(ranges), growth.entropy)
        path = Evaluator(pool, table, shared, budget, settings).measure(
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
        "chosen_on": "oob" if prepared.validation is None else "validation",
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
