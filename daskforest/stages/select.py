"""The select stage: forests on fewer and fewer inputs, each without the last one's weakest."""

from functools import partial
from typing import Any

from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.errors import counted
from daskforest.evaluation import elimination, search
from daskforest.evaluation.forest_error import Estimate
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.report.summary import Findings, SelectionStep
from daskforest.runs.journal import Journal
from daskforest.stages.grow import fitted_to_cluster
from daskforest.stages.shared.narrowing import narrowed
from daskforest.stages.shared.prepared import Prepared, Setup
from daskforest.stages.trials import Trial, judged_on, setup_for


def select(
    pool: Pool, prepared: Prepared, setup: Setup, journal: Journal, monitor: Monitor
) -> tuple[Prepared, Findings]:
    """Returns the rows as they now lie, still with all inputs."""
    options, names = setup.options, prepared.schema.names
    first = search.first_trees(prepared.training.counted.counts.rows_used, options.n_estimators)
    count = search.trees_for(elimination.ROUNDS * first, options, out_of_bag=True)
    sizes = elimination.sizes(len(names), options)

    def measure(step: int, inputs: list[int]) -> list[Any]:
        nonlocal prepared
        prepared = fitted_to_cluster(pool, prepared, setup, monitor)
        stretch = step / len(sizes), (step + 1) / len(sizes)
        with narrowed(pool, prepared, inputs) as some:
            trial = Trial(pool, some, setup_for(options, some, setup), PackedTrees())
            trial.grow(
                count, monitor.reporter("Selecting", counted(len(inputs), "input"), *stretch)
            )
            estimates, unbiased = trial.estimates_and_unbiased(_depths(trial.setup))
        best = min(estimates, key=lambda estimate: estimate.error)
        return [best.as_json(), elimination.strongest(inputs, unbiased, sizes[step + 1 :])]

    sets, estimates = [list(range(len(names)))], []
    for step, size in enumerate(sizes):
        estimate, kept = journal.recall(f"{size} inputs", partial(measure, step, sets[-1]))
        estimates.append(Estimate.from_json(estimate))
        sets.append(kept)
    chosen = elimination.smallest_good(estimates)
    monitor.progress(Progress("Selecting", 1))
    monitor.note(f"Keeping {sizes[chosen]:,} of {counted(len(names), 'input')}.")
    steps = [
        SelectionStep(
            inputs=sizes[step],
            trees=count,
            average_square_error=float(estimate.error),
            standard_error=estimate.standard_error,
            chosen=step == chosen,
            dropped=[names[i] for i in sorted({*sets[max(step - 1, 0)]} - {*sets[step]})],
        )
        for step, estimate in enumerate(estimates)
    ]
    selected = [names[place] for place in sets[chosen]]
    return prepared, Findings(
        selected=selected, selection={"chosen_on": judged_on(prepared), "steps": steps}
    )


def _depths(setup: Setup) -> list[int]:
    """Few inputs make deep trees overfit, which is no fault of theirs if tuning is to follow."""
    deepest, options = setup.growth.kernel.max_depth, setup.options
    tuned = options.tune and "max_depth" in search.unset(options) and not setup.growth.alpha
    return [deepest, *(depth for depth in search.DEPTHS if tuned and depth < deepest)]


def with_selected(options: TrainOptions, selected: list[str], monitor: Monitor) -> TrainOptions:
    if "significance" in (asked := options.extra_importance):
        monitor.warn(
            "There are no p-values, since they are not valid after select: these rows chose the "
            "inputs for looking important. For p-values, train without select, or on other rows "
            "with the selected inputs as features."
        )
    others = [name for name in asked if name != "significance"]
    return options.model_copy(update={"features": selected, "extra_importance": others})
