"""The select and tune stages. They grow and judge the trials that search/ asks for."""

import itertools
import json
from dataclasses import replace
from functools import partial
from typing import Any

from daskforest.cluster.pool import Pool, Reporter
from daskforest.config import TrainOptions
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.report.choices import config_lines
from daskforest.resident.narrowing import narrowed
from daskforest.resident.prepared import ForestConfig, Prepared, shared_forest
from daskforest.runs.summary import PartialSummary, Selection, SelectionStep
from daskforest.search import grid
from daskforest.search.defaults import strengths
from daskforest.search.elimination import Step, eliminate, ranking, smallest_good, steps_left
from daskforest.search.journal import Journal
from daskforest.search.trial_error import Estimate
from daskforest.search.variants import Depths, Smoothings, Variants
from daskforest.stages.trials import (
    Trial,
    config_for,
    measure_unbiased,
    too_few_out_of_bag,
)
from daskforest.text import counted

_KEPT_BYTES = 128 << 20  # of the trees that wait on the driver for a later round


def select(
    pool: Pool, prepared: Prepared, config: ForestConfig, journal: Journal, monitor: Monitor
) -> PartialSummary:
    """Grow forests on fewer and fewer inputs, each without the weakest of the one before."""
    options = config.options
    names = prepared.schema.names
    held_out = prepared.held_out(options)
    first_round, *_ = grid.trees_by_round(prepared.counts.rows_used, options.n_estimators)
    count = grid.trees_for(4 * first_round, options, out_of_bag=True)
    # Few inputs make deep trees overfit, which is no fault of theirs if a later stage mends it.
    variants: Variants = _depths(config, lesser=options.tune and _can_cut_depth(config))
    if options.smoothing == "auto":
        variants = Smoothings(strengths(bool(config.schema.target.labels), rough=True))
    done = 0.0

    def measure(inputs: list[int]) -> list[Any]:
        nonlocal done
        prepared.fit_to_cluster(pool, options, monitor)
        start = done
        done += (1 - done) / steps_left(len(inputs))
        progress = monitor.reporter("Selecting", counted(len(inputs), "input"), start, done)
        with narrowed(pool, prepared, prepared.schema.with_only(inputs)) as some:
            trial = Trial.without_trees(pool, some, config_for(options, some, config), held_out)
            trial.grow(count, progress)
            estimates = trial.estimate_errors(
                variants, options.n_estimators, with_standard_error=True
            )
            *_, of_most_rows = trial.parts()
            with shared_forest(pool, *of_most_rows) as forest:
                unbiased = measure_unbiased(forest)
        if not estimates:
            raise too_few_out_of_bag("select")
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
    return PartialSummary(
        selected=[names[place] for place in sorted(chosen.ranked)],
        selection=Selection(chosen_on=held_out.kind, steps=records),
    )


def with_selected(options: TrainOptions, selected: list[str], monitor: Monitor) -> TrainOptions:
    """The options of the forest that follows a selection."""
    if "significance" in options.extra_importance:
        monitor.warn(
            "There are no p-values, since they are not valid after select: these rows chose the "
            "inputs for looking important. For p-values, train without select, or on other rows "
            "with the selected inputs as features."
        )
    others = [name for name in options.extra_importance if name != "significance"]
    return options.model_copy(update={"features": selected, "extra_importance": others})


def open_options(prepared: Prepared, config: ForestConfig) -> dict[str, grid.OptionGrid]:
    """The options that tune may choose on this table, with their values."""
    many_levels = config.growth.kernel.level_weight.any() or prepared.has_rare_levels
    return grid.option_grids(
        config.options,
        prepared.counts.rows_used,
        inputs=len(prepared.schema.columns),
        classes=bool(prepared.schema.target.labels),
        many_levels=bool(many_levels),
        out_of_bag=prepared.held_out(config.options).are_out_of_bag,
    )


def tune(
    pool: Pool,
    prepared: Prepared,
    config: ForestConfig,
    chosen: dict[str, Any],
    journal: Journal,
    monitor: Monitor,
) -> PartialSummary:
    """Search the model options that are unset, starting from what their defaults have `chosen`."""
    options = config.options
    grids = open_options(prepared, config)
    grids |= {name: grids[name].from_value(chosen[name]) for name in grids.keys() & chosen}
    cuts_depth = "max_depth" in grids and _can_cut_depth(config)
    deepest = {"max_depth": grids["max_depth"].values[0]} if cuts_depth else {}
    trees = grid.trees_by_round(prepared.counts.rows_used, options.n_estimators)
    ranked = trees[0] >= grid.TREES_TO_RANK
    trials = _Trials(pool, prepared, config, journal, monitor, deepest, ranked)
    candidates = grid.Search(grids, trials.judge, trees, cuts_depth).run()
    monitor.progress(Progress("Tuning", 1, f"{len(candidates)} candidates"))
    best = chosen | candidates[0].options
    tuned = {name: value for name, value in best.items() if value is not None}
    monitor.note(f"The best of {len(candidates)} candidates has {', '.join(config_lines(tuned))}.")
    records = [_record(candidate, candidate is candidates[0]) for candidate in candidates]
    chosen_on = prepared.held_out(options).kind
    return PartialSummary(tuned=tuned, tuning={"chosen_on": chosen_on, "candidates": records})


def _record(candidate: grid.Candidate, chosen: bool) -> dict[str, Any]:
    """A row of tuning.csv."""
    estimate = candidate.estimate
    errors = {"average_square_error": estimate.error, "ranking_error": estimate.ranking_error}
    return candidate.options | {
        "round": candidate.round,
        "trees": candidate.trees,
        "leaves_per_tree": round(estimate.leaves / candidate.trees, 1),
        **{name: float(error) for name, error in errors.items() if error is not None},
        "default": candidate.default,
        "chosen": chosen,
    }


def _can_cut_depth(config: ForestConfig) -> bool:
    """Pruning follows growth, so a pruned tree cannot be cut to a lesser depth."""
    return "max_depth" in grid.unset(config.options) and not config.growth.alpha


def _depths(config: ForestConfig, lesser: bool) -> Depths:
    deepest = config.growth.kernel.max_depth
    return Depths([deepest, *(depth for depth in grid.DEPTHS if lesser and depth < deepest)])


class _Trials:
    """The trials of tune. The best ones keep their trees, to which a later round adds more."""

    def __init__(
        self,
        pool: Pool,
        prepared: Prepared,
        config: ForestConfig,
        journal: Journal,
        monitor: Monitor,
        deepest: dict[str, Any],
        ranked: bool,
    ) -> None:
        """`deepest` sets the depth of forests that are also judged at all lesser ones."""
        self._pool = pool
        self._prepared = prepared
        self._config = config
        self._journal = journal
        self._monitor = monitor
        self._deepest = deepest
        self._ranked = ranked
        self._grown: dict[str, tuple[float, list[PackedTrees]]] = {}  # with their loss

    def judge(
        self, changes: dict[str, Any], count: int, stretch: tuple[float, float]
    ) -> tuple[int, list[Estimate]]:
        options = self._config.options.model_copy(update=changes | self._deepest)
        count = grid.trees_for(count, options, self._prepared.held_out(options).are_out_of_bag)
        key = json.dumps(changes)
        text = ", ".join(config_lines({k: v for k, v in changes.items() if v is not None}))
        progress = self._monitor.reporter("Tuning", f"{count} trees; {text}", *stretch)
        measure = partial(self._measure, key, options, count, progress)
        estimates = self._journal.recall(f"{count} trees of {key}", measure)
        return count, list(map(Estimate.from_json, estimates))

    def _measure(
        self, key: str, options: TrainOptions, count: int, progress: Reporter
    ) -> list[Any]:
        pool = self._pool
        prepared = self._prepared
        prepared.fit_to_cluster(pool, options, self._monitor)
        config = config_for(options, prepared, self._config)
        trial = Trial.without_trees(pool, prepared, config, prepared.held_out(options))
        if key in self._grown:
            _, forests = self._grown.pop(key)
            trial = replace(trial, forests=forests)
        trial.grow(count, progress)
        depths = _depths(config, lesser=bool(self._deepest))
        estimates = trial.estimate_errors(depths, options.n_estimators, ranked=self._ranked)
        if not estimates:
            raise too_few_out_of_bag("tune")
        self._keep(key, float(min(estimate.loss for estimate in estimates)), trial.forests)
        return [estimate.as_json() for estimate in estimates]

    def _keep(self, key: str, loss: float, forests: list[PackedTrees]) -> None:
        """Keep the trees of the best trials, as far as they fit."""
        self._grown[key] = loss, forests
        room = _KEPT_BYTES
        for other, (_, kept) in sorted(self._grown.items(), key=lambda item: item[1][0]):
            room -= sum(sum(trees.sizes) for trees in kept)
            if room < 0:
                del self._grown[other]
