"""A scheduled run as a sequence of stages: a training run in a new folder, and then the gate."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, Self

import pandas as pd

from daskforest.cluster.pool import Pool
from daskforest.config import PromotionOptions, TrainOptions, required
from daskforest.errors import InputError
from daskforest.evaluation.fit.curves import FitFigures
from daskforest.jobs.checks import check_options
from daskforest.jobs.train import TrainJob
from daskforest.monitor import Monitor, Stage, log
from daskforest.report.choices import search_cost
from daskforest.runs import changes as comparing
from daskforest.runs import gate, identity
from daskforest.runs.files import IMPORTANCE
from daskforest.runs.history import RunHistory
from daskforest.runs.reading import load_forest, read_file, read_summary
from daskforest.runs.summary import Changes, Summary
from daskforest.sources.files import check_apart
from daskforest.sources.tables.pinning import pinned
from daskforest.stages.rescore import rescore
from daskforest.tracking.stage import STAGE, log_schedule
from daskforest.urls import redacted, redacting

Verdict = Literal["Completed", "Unchanged", "Rejected", "Unpromoted"]


def check_retraining(options: TrainOptions, promotion: PromotionOptions) -> RunHistory:
    """The faults that show before there is any data."""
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


class RetrainJob:
    """Use it as a context, and call `stages` in order. They depend on what earlier ones find."""

    verdict: Verdict
    message: str
    _name: str
    _training: TrainJob

    def __init__(
        self,
        options: TrainOptions,
        promotion: PromotionOptions,
        monitor: Monitor,
        dashboard: bool = False,
        deployed: TrainOptions | None = None,
        pool: Pool | None = None,
    ) -> None:
        """`deployed` are the options of the deployment that the run belongs to."""
        self._options, self._promotion, self._monitor = options, promotion, monitor
        self._dashboard, self._deployed = dashboard, deployed
        self._given_pool = pool
        # Since the current model, or the newest run if there is none.
        self.changes: Changes | None = None
        self.changed_options: dict[str, tuple[Any, Any]] = {}
        self.history = check_retraining(options, promotion)
        self._stack, self._work = ExitStack(), ExitStack()
        self.reused = False  # An earlier run has the same data and options.

    def __enter__(self) -> Self:
        history = self.history
        with ExitStack() as stack:
            stack.enter_context(history.claimed())
            stack.push(self._after_failure)
            data = pinned(self._options.data, self._options.data_version)
            validation = pinned(self._options.validation)
            self._sources = identity.sources(self._options, data, validation)
            self._table_state = identity.table_state(self._options, data, self._sources)
            self._current, self._name = history.latest, history.next_name()
            if unfinished := history.newest(finished=False):
                # Its checkpoint knows what it was grown from, and says why if it is of no use.
                history.adopt(unfinished, self._name)
                self._monitor.note(f"Adopting the unfinished run {unfinished}.")
            options = self._options.model_copy(update={"out": self.folder, "overwrite": True})
            training = TrainJob(
                options, self._monitor, data, validation, self._dashboard, self._given_pool
            )
            self._training = stack.enter_context(self._work).enter_context(training)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def folder(self) -> str:
        """This run's folder, or that of the earlier run that it would only have repeated."""
        return self.history.location(self._name)

    @property
    def stages(self) -> Iterator[Stage]:
        if same := self._run_of_the_same_table():
            yield "compare", partial(self._reuse, same)
        for name, stage in [] if same else self._training.stages:
            if name != STAGE:  # It waits for the gate.
                yield name, partial(self._evaluate, stage) if name == "evaluate" else stage
            if name == "prepare":
                yield "compare", self._compare
                if self.reused:
                    break
        yield "promote", self._promote
        if self._options.mlflow is not None:
            yield STAGE, partial(self._log, self._name)

    def _log(self, name: str | None) -> None:
        options, usual = self._options, self._deployed or self._options
        # A custom run in another folder has a `latest` of its own, which is not the deployment's.
        trial = options.out != usual.out and options.mlflow_model == usual.mlflow_model
        log_schedule(options, self.history, name, self._monitor, with_alias=not trial)

    def _after_failure(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Bad data is a likely reason for `latest` to have been moved back."""
        if isinstance(error, Exception) and self._options.mlflow_model is not None:
            self._log(None)

    def _summary(self, name: str | None) -> Summary | None:
        return None if name is None else read_summary(self.history.location(name))

    @property
    def _candidates(self) -> list[str]:
        """The newest run is not the current one if it was rejected, or killed before the gate."""
        return list(filter(None, dict.fromkeys([self._current, self.history.newest(True)])))

    def _run_of_the_same_table(self) -> str | None:
        """One that this would repeat, if that shows without a cluster and without reading rows."""
        for name in self._candidates if self._table_state else ():
            if self.history.table_state(name) != self._table_state:
                continue
            if self._current in (None, name):
                return name
            # The gate can judge it again by its own figures, while the current model is the same.
            summary = read_summary(self.history.location(name))
            if (changes := summary.get("changes")) and changes["previous"] == self._current:
                current = read_summary(self.history.location(changes["previous"]))
                self.changes = changes
                self.changed_options = comparing.changed_options(current, summary)
                return name
        return None

    def _reuse(self, name: str) -> None:
        self._work.close()
        self.history.remove(self._name)
        self._name, self.reused = name, True
        self._monitor.note(f"Data and options are those of {name}: training is skipped.")

    @redacting()
    def _compare(self) -> None:
        _, prepared = self._training.prepared
        if self._options.holdout is not None and prepared.validation is not None:
            self._sources["held_out"] = f"{prepared.validation.profile.checksum:x}"
        said = None
        for name in self._candidates:
            old = read_summary(self.history.location(name))
            reasons = identity.reasons_to_train(old, self._training.origin, self._sources)
            if not reasons:
                if self._current not in (None, name):
                    importance = read_file(self.history.location(name), IMPORTANCE)
                    self._compare_with(str(self._current), old, importance)
                self._reuse(name)
                return
            said = said or f"Since {name}, {'; '.join(reasons)}."
        self._monitor.note(f"{said or 'This is the first run.'} Training into {self.folder}")

    @redacting()
    def _evaluate(self, stage: Callable[[], None]) -> None:
        """The report is written next, so it gets the gate's figures while the workers are there."""
        stage()
        (_, prepared), run = self._training.prepared, self._training.run
        summary = run.summary
        summary["sources"] = self._sources
        if cost := search_cost(summary):
            self._monitor.note(cost)
        summary["training_sample"] = gate.row_sample(
            prepared.training.profile, prepared.collision_rate
        )
        if previous := self._current or self.history.newest(finished=True):
            old = read_summary(self.history.location(previous))
            if warning := comparing.changed_classes(old, summary):
                self._monitor.warn(warning)
                summary["warnings"].append(warning)
            summary["changes"] = self._compare_with(previous, summary, run.importance)
        verdict, cause = self._decision(summary)
        if verdict == "Rejected":
            rejected = f"When it was trained, the quality gate rejected this run: {cause}."
            summary["warnings"].insert(0, f"{rejected} {self._rows}".strip())

    def _compare_with(self, name: str, new: Summary, importance: pd.DataFrame) -> Changes:
        location = self.history.location(name)
        old, old_importance = read_summary(location), read_file(location, IMPORTANCE)
        rescored = self._rescored(location, old, new)
        self.changes = comparing.changes(name, old, old_importance, new, importance, rescored)
        self.changed_options = comparing.changed_options(old, new)
        return self.changes

    @property
    def _changes(self) -> Changes | None:
        """Those that the gate looks at."""
        return self.changes if self._current else None

    def _rescored(self, location: str, old: Summary, new: Summary) -> FitFigures | str:
        """The old model's fit on this run's validation rows, or why it has none that counts."""
        pool, prepared = self._training.prepared
        if prepared.validation is None:
            return "this run has no validation rows"
        if not comparing.predict_the_same(old, new):
            return "the earlier model has another target or task"
        try:
            rows = prepared.validation.counted
            fit, sketch = rescore(pool, rows, prepared.budget, load_forest(location))
        except InputError as error:
            log.warning("The earlier model cannot score the validation rows.", exc_info=True)
            return f"the earlier model cannot score this run's ({redacted(str(error))})"
        if gate.has_trained_on(old, new, sketch):
            return "the earlier model has trained on this run's validation rows"
        return fit

    def _decision(self, summary: Summary) -> tuple[Verdict, str | None]:
        promote, current = self._promotion.promote, self._summary(self._current)
        if promote == "force":
            return "Completed", None
        if promote == "never":
            return "Unpromoted", "promote = never"
        if cause := gate.foreign_target(summary, self._options, self._deployed, current):
            return "Unpromoted", f"{cause}; set promote = force if that is meant"
        cause = gate.rejection(self._promotion, summary, current, self._changes)
        return "Rejected" if cause else "Completed", cause

    @property
    def _rows(self) -> str:
        """Which rows max_error_increase looks at."""
        if self._changes is None or self._promotion.max_error_increase is None:
            return ""
        return self._changes["fit_rows"]

    def _promote(self) -> None:
        self._work.close()
        if self._table_state is not None:
            self.history.record_table_state(self._name, self._table_state)
        if self._name == self._current:
            self.verdict = "Unchanged"
            self.message = f"Data and options are unchanged. The current model stays {self._name}."
        else:
            self.verdict, cause = self._decision(read_summary(self.folder))
            self.history.record(self._name, self.verdict)
            if self.verdict == "Completed":
                self.history.promote(self._name)
            self.message = self._outcome(cause)
        (self._monitor.warn if self.verdict == "Rejected" else self._monitor.note)(self.message)
        if (count := self._promotion.keep_runs) and (removed := self.history.keep(count)):
            self._monitor.note(f"Removed {', '.join(removed)} (keep_runs = {count}).")

    def _outcome(self, cause: str | None) -> str:
        name, current, measure = self._name, self._current, self._promotion.gate_measure
        stays = f"The current model stays {current}." if current else "There is no model yet."
        if self.verdict == "Unpromoted":
            return f"{name} is not promoted: {cause}. {stays}"
        if self.verdict == "Rejected":
            return " ".join(filter(None, [f"{name} is rejected: {cause}.", self._rows, stays]))
        promoted = f"The current model is now {name}."
        if self._changes and (pair := self._changes["fit"].get(measure)):
            figures = f"Its {measure} is {pair[1]:.6g}, against {pair[0]:.6g} for {current}."
            return f"{promoted} {figures} {self._changes['fit_rows']}"
        if self._rows and self._promotion.promote != "force":
            self._monitor.warn(f"max_error_increase does not apply. {self._rows}")
        return promoted
