"""The prune stage, for ccp_alpha = auto: choose α by held-out error, and prune every tree."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial

from daskforest.cluster.pool import Pool
from daskforest.growth.settings import GrowthSettings
from daskforest.model import pruning
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.tree import PackedTree, Tree
from daskforest.monitor import Monitor
from daskforest.resident.prepared import ForestConfig, Prepared, shared_forest
from daskforest.runs.summary import Pruning
from daskforest.search.variants import Alphas
from daskforest.stages.trials import Voters, too_few_out_of_bag

_Ranges = list[tuple[float, float] | None]


def prune(
    pool: Pool, prepared: Prepared, config: ForestConfig, voters: Voters, monitor: Monitor
) -> tuple[PackedTrees, Pruning]:
    """The pruned trees, and the record of the choice."""
    growth = config.growth
    trees = voters.trees
    held_out = prepared.held_out(config.options)
    with shared_forest(pool, prepared, config, trees) as forest:
        ranges = pool.map_reduce(
            "pruning", forest.trees, partial(_ranges, growth), _joined, _joined
        )
    alphas = Alphas(pruning.alpha_grid(ranges).tolist(), growth.entropy)
    trial = voters.trial(pool, prepared, config, held_out)
    path = trial.estimate_errors(alphas, len(trees), monitor.reporter("Pruning"))
    if not path:
        raise too_few_out_of_bag("ccp_alpha = auto")
    # A tie takes the larger α.
    alpha = min(reversed(path), key=lambda estimate: estimate.error).setting
    # The forests of a backtest are smaller than the model.
    leaf_factor = sum(trees.leaves) / sum(trial.forests[-1].leaves)
    pruned = PackedTrees()
    waiting = iter(trees)
    while some := list(itertools.islice(waiting, 4 * len(pool.threads))):
        pruned.extend(pool.map("pruning", partial(_pruned, growth, alpha), some))
    return pruned, {
        "alpha": alpha,
        "chosen_on": held_out.kind,
        "path": {
            "alpha": [estimate.setting for estimate in path],
            "leaves": [round(estimate.leaves * leaf_factor) for estimate in path],
            "average_square_error": [float(estimate.error) for estimate in path],
        },
    }


def _ranges(growth: GrowthSettings, trees: Iterable[Tree]) -> _Ranges:
    return [pruning.gain_range(tree, growth.scale, growth.entropy) for tree in trees]


def _joined(parts: Sequence[_Ranges]) -> _Ranges:
    return [found for part in parts for found in part]


def _pruned(growth: GrowthSettings, alpha: float, packed: PackedTree) -> PackedTree:
    tree = pruning.prune(Tree.decode(packed.data), growth.scale, growth.entropy, alpha)
    return PackedTree.from_tree(tree, growth.scale)
