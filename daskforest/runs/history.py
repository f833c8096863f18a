"""The folder of a schedule: a run folder for each run, and `latest`, which names one of them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from daskforest.errors import InputError, RunError
from daskforest.evaluation.fit.curves import FitFigures
from daskforest.evaluation.held_out import HeldOut
from daskforest.place import StoragePath, cause
from daskforest.runs.files import LATEST, MODEL, SCHEDULED_RUN
from daskforest.runs.folder import RunFolder, ScheduleFolder
from daskforest.runs.reading import follow_latest, read_summary

_FORMAT = "%Y-%m-%dT%H%M%SZ"
# The gate may judge a finished run again, so its verdict is no part of the summary.
_OUTCOME = "outcome"
# Nor is the last state of a table that had the run's rows, since a commit may leave them alone.
_TABLE_STATE = "table_state"


class PastRun(NamedTuple):
    started: datetime
    outcome: str  # empty if it has not met the gate, or is of version 0.1
    current: bool
    target: str
    task: str
    rows: int
    held_out: HeldOut
    fit: FitFigures


def _started(name: str) -> datetime:
    return datetime.strptime(name, _FORMAT).replace(tzinfo=UTC)


class RunHistory:
    def __init__(self, out: str) -> None:
        self._out = StoragePath(out)

    def location(self, name: str) -> str:
        return (self._out / name).location

    def check(self) -> None:
        ScheduleFolder(self._out.location).check()
        if (self._out / MODEL).exists():
            raise InputError(
                f"{self._out} holds a single run, and a schedule needs a folder for all of its "
                "runs. Move that run away, or choose another folder as out."
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.check()
        with ScheduleFolder(self._out.location).claimed():
            yield

    def names(self) -> list[str]:
        """Every run's, oldest first."""
        return list(filter(SCHEDULED_RUN.fullmatch, self._out.names()))

    def newest(self, finished: bool) -> str | None:
        for name in reversed(self.names()):
            if (self._out / name / MODEL).exists() == finished:
                return name
        return None

    def next_name(self) -> str:
        """The time in UTC. Names keep the runs' order even if the clock is set back."""
        last = map(_started, self.names()[-1:])
        times = [datetime.now(UTC), *(time + timedelta(seconds=1) for time in last)]
        return max(times).strftime(_FORMAT)

    @property
    def latest(self) -> str | None:
        if not (self._out / LATEST).exists():
            return None
        return StoragePath(follow_latest(self.location(LATEST))).name

    def past_runs(self, most: int) -> list[PastRun]:
        """The newest finished ones, oldest first."""
        runs, latest = [], self.latest
        for name in self.names()[-most:]:
            with suppress(InputError):
                summary = read_summary(self.location(name))
                rows: HeldOut = "validation" if summary["validation"] else "oob"
                run = PastRun(
                    started=_started(name),
                    outcome=self.outcome(name),
                    current=name == latest,
                    target=summary["target"],
                    task=summary["task"],
                    rows=summary["rows_used"],
                    held_out=rows,
                    fit=summary[rows] or {},
                )
                runs.append(run)
        return runs

    def outcome(self, name: str) -> str:
        return ((self._out / name / _OUTCOME).read() or b"").decode(errors="replace").strip()

    def record(self, name: str, outcome: str) -> None:
        with self._writing():
            (self._out / name / _OUTCOME).write(f"{outcome}\n".encode())

    def table_state(self, name: str) -> str:
        return ((self._out / name / _TABLE_STATE).read() or b"").decode(errors="replace").strip()

    def record_table_state(self, name: str, state: str) -> None:
        with self._writing():
            (self._out / name / _TABLE_STATE).write(f"{state}\n".encode())

    def promote(self, name: str) -> None:
        with self._writing(), (self._out / LATEST).replacing() as file:
            file.write(f"{name}\n".encode())

    def adopt(self, unfinished: str, name: str) -> None:
        """Hand the checkpoint of an unfinished run to a new one, which takes its place."""
        old, new = (RunFolder(self.location(n), True) for n in (unfinished, name))
        with self._writing():
            if self._out.local:
                (self._out / unfinished).replace(self._out / name)
                return
            new.checkpoint.make_folder()
            for file in old.checkpoint.names():
                (old.checkpoint / file).replace(new.checkpoint / file)
            if old.journal.exists():
                old.journal.replace(new.journal)
        self.remove(unfinished)

    def remove(self, name: str) -> None:
        with self._writing():
            # Without its model, a folder that is half removed cannot pass for a finished run.
            (self._out / name / MODEL).remove()
            (self._out / name).remove()

    def keep(self, count: int) -> list[str]:
        """Remove all but the newest runs and the current model's. Returns the names removed."""
        latest = self.latest
        old = [name for name in self.names()[:-count] if name != latest]
        for name in old:
            self.remove(name)
        return old

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"Cannot write to {self._out}: {cause(error)}.") from error
