"""A scheduled run as a sequence of stages: a training run in a new folder, and then the gate."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, Literal, Self

from daskforest.config import PromotionOptions, TrainOptions, required
from daskforest.errors import InputError
from daskforest.monitor import Monitor, Stage
from daskforest.report.summary import Summary
from daskforest.runs import comparing
from daskforest.runs.files import IMPORTANCE
from daskforest.runs.history import RunHistory
from daskforest.runs.reading import read_file, read_summary
from daskforest.sources.files import check_apart
from daskforest.stages.training import Training

Verdict = Literal["Completed", "Unchanged", "Rejected"]


def check_retraining(options: TrainOptions, promotion: PromotionOptions) -> RunHistory:
    """The faults that show before there is any data."""
    required(options.data, "data")
    required(options.target, "target")
    if options.warm_start:
        raise InputError("Option warm_start cannot be scheduled: each run has a new folder.")
    comparing.check_gate(promotion, options)
    out = required(options.out, "out")
    for data in filter(None, [options.data, options.validation]):
        check_apart(data, out)
    history = RunHistory(out)
    history.check()
    return history


class Retraining:
    """Use it as a context, and call `stages` in order. They depend on what earlier ones find."""

    verdict: Verdict
    message: str
    _name: str
    _training: Training

    def __init__(
        self,
        options: TrainOptions,
        promotion: PromotionOptions,
        monitor: Monitor,
        dashboard: bool = False,
    ) -> None:
        self._options, self._promotion, self._monitor = options, promotion, monitor
        self._dashboard = dashboard
        self._history = check_retraining(options, promotion)
        self._stack, self._work = ExitStack(), ExitStack()
        self._reused = False

    def __enter__(self) -> Self:
        history = self._history
        with ExitStack() as stack:
            stack.enter_context(history.claimed())
            self._sources = comparing.sources(self._options)
            self._current, self._name = history.latest, history.next_name()
            if unfinished := history.newest(finished=False):
                # Its checkpoint knows what it was grown from, and says why if it is of no use.
                history.adopt(unfinished, self._name)
                self._monitor.note(f"Adopting the unfinished run {unfinished}.")
            options = self._options.model_copy(update={"out": self.folder, "overwrite": True})
            training = Training(options, self._monitor, dashboard=self._dashboard)
            self._training = stack.enter_context(self._work).enter_context(training)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def folder(self) -> str:
        """This run's folder, or that of the earlier run that it would only have repeated."""
        return self._history.location(self._name)

    @property
    def stages(self) -> Iterator[Stage]:
        for name, stage in self._training.stages:
            if name == "grow":
                yield "compare", self._compare
                if self._reused:
                    break
            if name == "publish":
                self._add_findings()
            yield name, stage
        yield "promote", self._promote

    def _summary(self, name: str | None) -> Summary | None:
        return None if name is None else read_summary(self._history.location(name))

    def _compare(self) -> None:
        # The newest run is not the current one if it was rejected, or killed before the gate.
        said = None
        for name in filter(None, dict.fromkeys([self._current, self._history.newest(True)])):
            old = read_summary(self._history.location(name))
            reasons = comparing.reasons_to_train(old, self._training.origin, self._sources)
            if not reasons:
                self._work.close()
                self._history.remove(self._name)
                self._name, self._reused = name, True
                self._monitor.note(f"Data and options are those of {name}: training is skipped.")
                return
            said = said or f"Since {name}, {'; '.join(reasons)}."
        self._monitor.note(f"{said or 'This is the first run.'} Training into {self.folder}")

    def _add_findings(self) -> None:
        run, previous = self._training.run, self._current or self._history.newest(finished=True)
        run.summary["sources"] = self._sources
        if previous is not None:
            old = self._history.location(previous)
            before = read_summary(old)
            if warning := comparing.changed_classes(before, run.summary):
                self._monitor.warn(warning)
                run.summary["warnings"].append(warning)
            run.summary["changes"] = comparing.changes(
                previous,
                before,
                read_file(old, IMPORTANCE),
                run.summary,
                run.importance,
            )
        if cause := self._rejection(run.summary, Monitor()):
            run.summary["warnings"].append(
                f"When it was trained, the quality gate rejected this run: {cause}."
            )

    def _rejection(self, summary: Summary, monitor: Monitor) -> str | None:
        return comparing.rejection(self._promotion, summary, self._summary(self._current), monitor)

    def _promote(self) -> None:
        self._work.close()
        name, current = self._name, self._current
        if name == current:
            self.verdict = "Unchanged"
            self.message = f"Data and options are unchanged. The current model stays {name}."
        elif cause := self._rejection(read_summary(self.folder), self._monitor):
            stays = f"The current model stays {current}." if current else "There is no model yet."
            self.verdict, self.message = "Rejected", f"{name} is rejected: {cause}. {stays}"
        else:
            self._history.promote(name)
            self.verdict, self.message = "Completed", f"The current model is now {name}."
        (self._monitor.warn if self.verdict == "Rejected" else self._monitor.note)(self.message)
        if (count := self._promotion.keep_runs) and (removed := self._history.keep(count)):
            self._monitor.note(f"Removed {', '.join(removed)} (keep_runs = {count}).")
