"""The tune stage: trials of the model options that are unset, in the order of evaluation/search."""

from typing import Any

from daskforest.cluster.pool import Pool
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor, Progress
from daskforest.report.choices import config_lines
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.runs.summary import PartialSummary
from daskforest.search import grid
from daskforest.search.journal import Journal
from daskforest.search.trial_error import Estimate
from daskforest.stages.trials import Trial, setup_for

_KEPT_BYTES = 128 << 20  # of the trees that wait on the driver for a later round

_ROWS_A_LEVEL = 50


def open_options(prepared: Prepared, setup: ForestConfig) -> dict[str, grid.OptionGrid]:
    rows, schema = prepared.training.counted.counts.rows_used, prepared.schema
    kernel, classes = setup.growth.kernel, bool(schema.target.labels)
    # In a small table, even a few levels are rare.
    most_levels = kernel.bins[kernel.categorical].max(initial=0)
    many_levels = kernel.level_weight.any() or rows < _ROWS_A_LEVEL * most_levels
    return grid.ladders(setup.options, rows, len(schema.inputs), classes, bool(many_levels))


def tune(
    pool: Pool, prepared: Prepared, setup: ForestConfig, journal: Journal, monitor: Monitor
) -> tuple[ForestConfig, PartialSummary]:
    options, ladders = setup.options, open_options(prepared, setup)
    # Pruning follows growth, so a pruned tree cannot be cut to a lesser depth.
    cuts_depth = "max_depth" in ladders and not setup.growth.alpha
    deepest = {"max_depth": ladders["max_depth"].values[0]} if cuts_depth else {}
    trees = grid.trees_by_round(prepared.training.counted.counts.rows_used, options.n_estimators)
    ranked = trees[0] >= grid.TREES_TO_RANK
    trials = _Trials(pool, prepared, setup, journal, monitor, deepest, ranked)
    candidates = grid.Search(ladders, trials.judge, trees, cuts_depth).run()
    monitor.progress(Progress("Tuning", 1, f"{len(candidates)} candidates"))
    tuned = {name: value for name, value in candidates[0].options.items() if value is not None}
    monitor.note(f"The best of {len(candidates)} candidates has {', '.join(config_lines(tuned))}.")
    records = [
        candidate.options
        | {
            "round": candidate.round,
            "trees": candidate.trees,
            "leaves_per_tree": round(candidate.estimate.leaves / candidate.trees, 1),
            **_errors(candidate.estimate),
            "default": candidate.default,
            "chosen": candidate is candidates[0],
        }
        for candidate in candidates
    ]
    chosen = setup_for(options.model_copy(update=tuned), trials.prepared, setup)
    found = PartialSummary(
        tuned=tuned, tuning={"chosen_on": prepared.held_out(options).kind, "candidates": records}
    )
    return chosen, found


def _errors(estimate: Estimate) -> dict[str, float]:
    errors = {"average_square_error": estimate.error, "ranking_error": estimate.ranking_error}
    return {name: float(error) for name, error in errors.items() if error is not None}


class _Trials:
    def __init__(
        self,
        pool: Pool,
        prepared: Prepared,
        setup: ForestConfig,
        journal: Journal,
        monitor: Monitor,
        deepest: dict[str, Any],
        ranked: bool,
    ) -> None:
        """`deepest` sets the depth of forests that are also judged at all lesser ones."""
        self.prepared, self._pool, self._setup = prepared, pool, setup
        self._journal, self._monitor, self._deepest = journal, monitor, deepest
        self._ranked = ranked
        self._grown: dict[str, tuple[float, PackedTrees]] = {}  # with their loss

    def judge(
        self, changes: dict[str, Any], count: int, stretch: tuple[float, float]
    ) -> tuple[int, list[Estimate]]:
        name = ", ".join(config_lines({k: v for k, v in changes.items() if v is not None}))
        options = self._setup.options.model_copy(update=changes | self._deepest)
        count = grid.trees_for(count, options, out_of_bag=self.prepared.validation is None)

        def measure() -> list[Any]:
            pool, monitor = self._pool, self._monitor
            self.prepared.fit_to_cluster(pool, options, monitor)
            setup = setup_for(options, self.prepared, self._setup)
            _, trees = self._grown.pop(name, (0, PackedTrees()))
            trial = Trial(pool, self.prepared, setup, trees)
            trial.grow(count, monitor.reporter("Tuning", f"{count} trees; {name}", *stretch))
            estimates = trial.estimates(lesser_depths=bool(self._deepest), ranked=self._ranked)
            self._keep(name, float(min(estimate.loss for estimate in estimates)), trees)
            return [estimate.as_json() for estimate in estimates]

        found = self._journal.recall(f"{count} trees; {name}", measure)
        return count, list(map(Estimate.from_json, found))

    def _keep(self, name: str, loss: float, trees: PackedTrees) -> None:
        """The best that fit. The others would only be grown again."""
        self._grown[name], room = (loss, trees), _KEPT_BYTES
        for other, (_, own) in sorted(self._grown.items(), key=lambda item: item[1][0]):
            if (room := room - sum(own.sizes)) < 0:
                del self._grown[other]
