"""The select stage: forests on fewer and fewer inputs, each without the last one's weakest."""

import itertools
from functools import partial
from typing import Any

from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.errors import counted
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.resident.narrowing import narrowed
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.runs.summary import PartialSummary, Selection, SelectionStep
from daskforest.search import grid
from daskforest.search.elimination import Step, eliminate, ranking, smallest_good, steps_left
from daskforest.search.journal import Journal
from daskforest.search.trial_error import Estimate
from daskforest.stages.trials import Trial, setup_for


def select(
    pool: Pool, prepared: Prepared, setup: ForestConfig, journal: Journal, monitor: Monitor
) -> PartialSummary:
    options, names = setup.options, prepared.schema.names
    first, *_ = grid.trees_by_round(
        prepared.training.counted.counts.rows_used, options.n_estimators
    )
    count, done = grid.trees_for(4 * first, options, out_of_bag=True), 0.0
    # Few inputs make deep trees overfit, which is no fault of theirs if tuning is to follow.
    lesser = options.tune and "max_depth" in grid.unset(options) and not setup.growth.alpha

    def measure(inputs: list[int]) -> list[Any]:
        nonlocal done
        prepared.fit_to_cluster(pool, options, monitor)
        start, done = done, done + (1 - done) / steps_left(len(inputs))
        progress = monitor.reporter("Selecting", counted(len(inputs), "input"), start, done)
        with narrowed(pool, prepared, inputs) as some:
            trial = Trial(pool, some, setup_for(options, some, setup), PackedTrees())
            trial.grow(count, progress)
            estimates, unbiased = trial.estimates_and_unbiased(lesser)
        best = min(estimates, key=lambda estimate: estimate.error)
        return [best.as_json(), *ranking(inputs, unbiased)]

    def judge(inputs: list[int]) -> Step:
        estimate, ranked, clear = journal.recall(f"inputs {inputs}", partial(measure, inputs))
        return Step(Estimate.from_json(estimate), ranked, clear)

    steps = eliminate(len(names), options, judge)
    chosen = smallest_good(steps)
    monitor.progress(Progress("Selecting", 1))
    monitor.note(f"Keeping {len(chosen.ranked):,} of {counted(len(names), 'input')}.")
    records = [
        SelectionStep(
            inputs=len(step.ranked),
            trees=count,
            average_square_error=float(step.estimate.error),
            standard_error=step.estimate.standard_error,
            chosen=step is chosen,
            dropped=[names[place] for place in before.ranked[len(step.ranked) :]],
        )
        for before, step in itertools.pairwise([steps[0], *steps])
    ]
    selection = Selection(chosen_on=prepared.held_out(options).kind, steps=records)
    selected = [names[place] for place in sorted(chosen.ranked)]
    return PartialSummary(selected=selected, selection=selection)


def with_selected(options: TrainOptions, selected: list[str], monitor: Monitor) -> TrainOptions:
    if "significance" in (asked := options.extra_importance):
        monitor.warn(
            "There are no p-values, since they are not valid after select: these rows chose the "
            "inputs for looking important. For p-values, train without select, or on other rows "
            "with the selected inputs as features."
        )
    others = [name for name in asked if name != "significance"]
    return options.model_copy(update={"features": selected, "extra_importance": others})
