"""Forests that are grown only to be judged, on rows that are binned already."""

from collections import Counter
from dataclasses import replace

import numpy as np

from daskforest.arrays import Array
from daskforest.bags import bag_scheme
from daskforest.cluster.pool import Pool, Reporter
from daskforest.config import TrainOptions
from daskforest.errors import InputError
from daskforest.evaluation.held_out import HeldOutRows
from daskforest.evaluation.importance.unbiased import Unbiased, add_trees
from daskforest.evaluation.statistic import turns
from daskforest.growth.settings import growth_settings
from daskforest.model.packed_trees import PackedTrees
from daskforest.resident.prepared import ForestConfig, Prepared, SharedForest
from daskforest.search.trial_error import Estimate, TrialError
from daskforest.search.variants import Variants
from daskforest.stages.grow import Grower

# Rows × trees that are spent on the report's figures alone, if the model does not rest on them.
_STAND_IN_WORK = 5_000_000


def config_for(options: TrainOptions, prepared: Prepared, config: ForestConfig) -> ForestConfig:
    """How a forest with other model options grows on these rows."""
    roles = replace(prepared.training.counted.roles, bags=bag_scheme(options))
    growth = growth_settings(options, prepared.schema, roles, prepared.counts, prepared.deviation)
    return replace(config, options=options, schema=prepared.schema, growth=growth)


def with_planned_layout(config: ForestConfig) -> ForestConfig:
    """The same forest, in the batches and small nodes that the budget chooses.

    The user's batch_trees and local_rows are meant for the model. Trees that nobody asked for
    would take many times its tasks under them.
    """
    layout = {"batch_trees": None, "local_rows": None}
    return replace(config, options=config.options.model_copy(update=layout))


def grow_trial(
    pool: Pool,
    prepared: Prepared,
    config: ForestConfig,
    trees: PackedTrees,
    count: int,
    progress: Reporter = None,
) -> PackedTrees:
    """Extend `trees` to the first `count` of the forest that `config` describes."""
    options = config.options.model_copy(update={"n_estimators": count})
    grower = Grower(pool, prepared, replace(config, options=options), Counter())
    while len(trees) < count:
        batch = range(len(trees), min(count, len(trees) + grower.plan.batch_trees))

        def report(done: float, _: str, batch: range = batch) -> None:
            if progress is not None:
                progress((batch.start + done * len(batch)) / count)

        trees.extend(grower.grow(batch, report))
    return trees


def with_stand_ins(
    pool: Pool, prepared: Prepared, config: ForestConfig, trees: PackedTrees, progress: Reporter
) -> PackedTrees:
    """The trees that judge a forest out of bag: its own, and more like them if those are few.

    The vote of a few trees scatters, which spoils rankings, cutoffs and calibrations. No formula
    takes that off, but further trees give each row as many voters as a new row will have.
    """
    options = config.options
    count = prepared.held_out(options).trees_for_voters(len(trees))
    work = (count - len(trees)) * prepared.counts.rows_used
    decides = options.calibrates or options.threshold is not None
    if not work or (work > _STAND_IN_WORK and not decides):
        return trees
    config = with_planned_layout(config)
    return grow_trial(pool, prepared, config, PackedTrees(trees), count, progress)


def estimate_errors(
    forest: SharedForest,
    rows: HeldOutRows,
    variants: Variants,
    trees: int,
    progress: Reporter = None,
    with_standard_error: bool = False,
    ranked: bool = False,
) -> list[Estimate]:
    """The error of each variant with `trees` trees; none if no row has two voters."""
    passes = forest.passes(rows)
    error = TrialError(
        passes.settings,
        variants,
        trees,
        forest.class_sizes(rows),
        with_standard_error,
        ranked_weight=float(rows.counts.weight) if ranked else 0,
    )
    every_tree = range(len(forest.trees.trees))
    return passes.measure({error: every_tree}, progress, error.row_bytes)[error]


def too_few_out_of_bag(option: str) -> InputError:
    return InputError(
        f"Option {option} needs rows that the trees do not see, and too few were out of bag. "
        "Pass --validation, raise n_estimators, or lower max_samples."
    )


def measure_unbiased(forest: SharedForest) -> Array:
    """Each input's Unbiased, with the same bits whatever the partitions."""
    passes = forest.passes(forest.prepared.out_of_bag_rows(forest.config.options))
    trees = forest.trees.trees
    tree_bytes = sum(trees.sizes) / sum(trees.leaves)
    unbiased = Unbiased(passes.settings, keep_tallies=False, weighted=True, tree_bytes=tree_bytes)
    total = np.zeros(passes.settings.inputs)
    for turn in turns([unbiased], trees.leaves, passes.room):
        add_trees(total, passes.measure({unbiased: turn}, None)[unbiased].sums)
    return total / len(trees)
