"""The job of a scheduled run: a training run in a new folder, and then the gate."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from daskforest.cluster.pool import Pool
from daskforest.config import PromotionOptions, TrainOptions, required
from daskforest.errors import InputError
from daskforest.evaluation.fit.comparison import ALL_ROWS
from daskforest.evaluation.seen_rows import SeenRows, are_unchanged
from daskforest.jobs.checks import check_options
from daskforest.jobs.train import TrainJob
from daskforest.model.known_rows import KnownRows
from daskforest.model.record import Model
from daskforest.monitor import Monitor, Stage, log
from daskforest.report.choices import search_cost
from daskforest.resident.blocks import BinnedTable
from daskforest.resident.comparison import Compared
from daskforest.runs import gate, identity
from daskforest.runs.changes import (
    Rescored,
    changed_classes,
    changed_options,
    changes_since,
    is_far_below_recorded,
    predict_the_same,
)
from daskforest.runs.files import IMPORTANCE
from daskforest.runs.gate import Decision, Verdict
from daskforest.runs.history import RunHistory
from daskforest.runs.reading import load_with_roles, read_file, read_summary
from daskforest.runs.summary import Changes, Summary
from daskforest.sources.files import check_apart
from daskforest.sources.tables.pinning import pinned
from daskforest.stages.compare import compare_on_a_runs_rows
from daskforest.tracking.stage import STAGE, log_schedule
from daskforest.urls import redacted

_FORCE = "To put it in service all the same, run again with promote = force."


def check_retraining(options: TrainOptions, promotion: PromotionOptions) -> RunHistory:
    """Refuse the faults that show before there is any data. Returns the schedule's folder."""
    required(options.data, "data")
    if options.warm_start:
        raise InputError("Option warm_start cannot be scheduled: each run has a new folder.")
    check_options(options, options.validation)
    gate.check_gate(promotion, options)
    out = required(options.out, "out")
    for data in filter(None, [options.data, options.validation]):
        check_apart(data, out)
    history = RunHistory(out)
    history.check()
    return history


class FlowRunLink(NamedTuple):
    """The Prefect run that does the job."""

    id: str
    stop_if_cancelled: Callable[[], None]


class RetrainJob(TrainJob):
    """Trains unless an earlier run has the same data and options, and puts the run to the gate."""

    message: str  # of the verdict, after the stage "promote"
    _name: str
    _decision: Decision

    def __init__(
        self,
        options: TrainOptions,
        promotion: PromotionOptions,
        monitor: Monitor,
        dashboard: bool = False,
        deployed: TrainOptions | None = None,
        pool: Pool | None = None,
        flow_run: FlowRunLink | None = None,
    ) -> None:
        """`deployed` are the options of the deployment that the run belongs to."""
        self.history = check_retraining(options, promotion)
        super().__init__(options, monitor, dashboard=dashboard, pool=pool)
        self._scheduled = options  # Their `out` is the schedule's folder, and not this run's.
        self._promotion = promotion
        self._deployed = deployed
        self._flow_run = flow_run
        self._run_folder = ExitStack()
        # Since the current model, or the newest run if there is none.
        self.changes: Changes | None = None
        self.changed_options: dict[str, tuple[Any, Any]] = {}
        self.reused = False  # An earlier run has the same data and options.

    @property
    def folder(self) -> str:
        """This run's folder, or that of the earlier run that it would only have repeated."""
        return self.history.location(self._name)

    @property
    def verdict(self) -> Verdict:
        return self._decision.verdict

    def _open(self, stack: ExitStack) -> None:
        history = self.history
        options = self._scheduled
        stack.enter_context(history.claimed())
        stack.push(self._after_failure)
        self._data = pinned(options.data, options.data_version)
        self._validation = pinned(options.validation)
        self._sources = identity.sources(options, self._data, self._validation)
        self._table_state = identity.table_state(options, self._data, self._sources)
        self._current = history.latest
        self._name = history.next_name()
        if unfinished := history.unfinished():
            # Its checkpoint knows what it was grown from, and says why if it is of no use.
            history.adopt(unfinished, self._name)
            self._monitor.note(f"Adopting the unfinished run {unfinished}.")
        self._options = options.model_copy(update={"out": self.folder, "overwrite": True})
        super()._open(stack.enter_context(self._run_folder))

    def _stages(self) -> Iterator[Stage]:
        if same := self._run_of_the_same_table():
            yield "compare", partial(self._reuse, *same)
        for name, work in super()._stages():
            if self.reused or name == STAGE:  # Logging comes last, and waits for the gate.
                break
            yield name, work
            if name == "prepare":
                yield "compare", self._compare
        yield "promote", self._promote
        if self._options.mlflow is not None:
            yield STAGE, partial(self._log_schedule, self._name)

    def _log_schedule(self, name: str | None) -> None:
        options = self._scheduled
        usual = self._deployed or options
        # A custom run in another folder has a `latest` of its own, which is not the deployment's.
        trial = options.out != usual.out and options.mlflow_model == usual.mlflow_model
        log_schedule(options, self.history, name, self._monitor, with_alias=not trial)

    def _after_failure(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Log the current model, since bad data is a likely reason for `latest` to move back."""
        if isinstance(error, Exception) and self._options.mlflow_model is not None:
            self._log_schedule(None)

    @property
    def _kept_event(self) -> str | None:
        """Which class is the rarer may change overnight, and the scores' meaning must not."""
        current = self._summary(self._current) if self._current else None
        return current["event"] if current and current["target"] == self._options.target else None

    def _summary(self, name: str) -> Summary:
        return read_summary(self.history.location(name))

    @property
    def _candidates(self) -> list[str]:
        """The newest run is not the current one if it was rejected, or killed before the gate."""
        return list(filter(None, dict.fromkeys([self._current, self.history.newest_finished()])))

    def _run_of_the_same_table(self) -> tuple[str, Changes | None] | None:
        """A run that this would repeat, and its changes, if that shows without reading rows."""
        for name in self._candidates if self._table_state else ():
            if self.history.table_state(name) != self._table_state:
                continue
            if self._current in (None, name):
                return name, None
            # The gate can judge it again by its own figures, while the current model is the same.
            changes = self._summary(name).get("changes")
            if changes and changes["previous"] == self._current:
                return name, changes
        return None

    def _compare(self) -> None:
        validation = self._prepared.validation
        if self._options.holdout is not None and validation is not None:
            self._sources["held_out"] = f"{validation.profile.checksum:x}"
        why = []
        for name in self._candidates:
            summary = self._summary(name)
            if reasons := identity.reasons_to_train(summary, self.origin, self._sources):
                why.append(f"Since {name}, {'; '.join(reasons)}.")
                continue
            changes = None
            if self._current is not None and self._current != name:
                importance = read_file(self.history.location(name), IMPORTANCE)
                changes = self._changes_since(self._current, summary, importance)
            self._reuse(name, changes)
            return
        reason = why[0] if why else "This is the first run."
        self._monitor.note(f"{reason} Training into {self.folder}")

    def _reuse(self, name: str, changes: Changes | None) -> None:
        self._close_work()
        self.history.remove(self._name)
        self._name = name
        self.reused = True
        self._monitor.note(f"Data and options are those of {name}: training is skipped.")
        self._decide(self._summary(name), changes)

    def _evaluate(self) -> None:
        """The report is written next, so the gate decides now, while the workers are there."""
        self._findings["sources"] = self._sources
        super()._evaluate()
        summary = self.run.summary
        if cost := search_cost(summary):
            self._monitor.note(cost)
        if previous := self._current or self.history.newest_finished():
            self._monitor.warn_all(changed_classes(self._summary(previous), summary))
            summary["changes"] = self._changes_since(previous, summary, self.run.importance)
        self._decide(summary, summary.get("changes"))
        if self.verdict == "Rejected":
            cause = self._decision.cause
            rejected = f"When it was trained, the quality gate rejected this run: {cause}."
            summary["warnings"] = [rejected, *summary["warnings"]]

    def _changes_since(self, name: str, new: Summary, importance: pd.DataFrame) -> Changes:
        location = self.history.location(name)
        old = read_summary(location)
        rescored = Rescored(unfit="the earlier model has another target or task")
        if predict_the_same(old, new):
            try:
                rescored = self._rescore(load_with_roles(location), old, new)
            except InputError as error:
                log.warning("The earlier model cannot score this run's rows.", exc_info=True)
                cause = redacted(str(error))
                rescored = Rescored(unfit=f"the earlier model cannot score this run's ({cause})")
        return changes_since(name, old, read_file(location, IMPORTANCE), new, importance, rescored)

    def _rescore(self, model: Model, old: Summary, new: Summary) -> Rescored:
        """The earlier model on this run's validation rows, or else on its training rows."""
        prepared = self._prepared
        labels = tuple(dict.fromkeys([*(new["classes"] or ()), *(old["classes"] or ())]))
        target = replace(prepared.schema.target, labels=labels or None)
        event = labels.index(str(new["event"])) if len(labels) == 2 else 1

        def compare_on(table: BinnedTable) -> Compared:
            return compare_on_a_runs_rows(
                self._pool, table.counted, prepared.budget, model, target, event
            )

        compared = compare_on(prepared.validation or prepared.training)
        sums = compared.segments[ALL_ROWS]
        figures = {key: float(values[0]) for key, values in sums.figures(len(labels)).items()}
        known = model.known_rows or KnownRows()
        rows = SeenRows(known, sums.flags[0])
        unfit = None
        if prepared.validation is None:
            unfit = "this run has no validation rows"
        elif rows.trained_share:
            unfit = "the earlier model has trained on this run's validation rows"
        elif not (rows.are_new or are_unchanged(known, compare_on(prepared.training).found_again)):
            unfit = "this run's validation rows are not known to be new to the earlier model"
        elif not rows.are_later and is_far_below_recorded(figures, old):
            unfit = "the earlier model fits this run's validation rows too well not to know them"
        return Rescored(unfit, figures, len(labels), compared.skill)

    def _decide(self, summary: Summary, changes: Changes | None) -> None:
        self.changes = changes
        if changes is not None:
            self.changed_options = changed_options(self._summary(changes["previous"]), summary)
        if self._name == self._current:
            self._decision = Decision("Unchanged")
            return
        current = self._summary(self._current) if self._current else None
        custom = gate.custom_options(self._scheduled, self._deployed)
        self._decision = gate.decide(self._promotion, summary, current, changes, custom)

    def _close_work(self) -> None:
        self._cluster.close()
        self._run_folder.close()

    def _promote(self) -> None:
        self._close_work()
        history = self.history
        if self._table_state is not None:
            history.record_table_state(self._name, self._table_state)
        if self.verdict == "Completed" and self._flow_run is not None:
            self._flow_run.stop_if_cancelled()
        if self.verdict != "Unchanged":
            history.record(self._name, self.verdict)
        if self.verdict == "Completed":
            history.promote(self._name, self._flow_run.id if self._flow_run else None)
        self.message = self._outcome()
        tell = self._monitor.warn if self.verdict == "Rejected" else self._monitor.note
        tell(self.message)
        count = self._promotion.keep_runs
        if count and (removed := history.keep(count)):
            self._monitor.note(f"Removed {', '.join(removed)} (keep_runs = {count}).")

    def _outcome(self) -> str:
        name = self._name
        current = self._current
        cause = self._decision.cause
        stays = f"The current model stays {current}." if current else "There is no model yet."
        if self.verdict == "Unchanged":
            return f"Data and options are unchanged. {stays}"
        if self.verdict == "Rejected":
            return f"{name} is rejected: {cause}. {stays} {_FORCE}"
        if self.verdict == "Unpromoted":
            way_out = "" if self._promotion.promote == "never" else f" {_FORCE}"
            return f"{name} is not promoted: {cause}. {stays}{way_out}"
        promoted = f"The current model is now {name}."
        if current is None or self.changes is None:
            return promoted
        measure = self._promotion.gate_measure
        rows = self.changes["fit_rows"]
        if pair := self.changes["fit"].get(measure):
            figures = f"Its {measure} is {pair[1]:.6g}, against {pair[0]:.6g} for {current}."
            return f"{promoted} {figures} {rows}"
        if self._promotion.max_error_increase is not None and self._promotion.promote != "force":
            self._monitor.warn(f"max_error_increase does not apply. {rows}")
        return promoted
