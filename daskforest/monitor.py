"""What a run tells whoever is watching. Terminals and Prefect subclass the silent base."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum

# For whoever debugs a run. What a user must hear goes to the monitor.
log = logging.getLogger("daskforest")
log.addHandler(logging.NullHandler())

# A run is a list of these: a name, and the function that does the work.
Stage = tuple[str, Callable[[], None]]


def run_stages(stages: Iterable[Stage]) -> None:
    for _, stage in stages:
        stage()


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float
    detail: str = ""


class Harm(IntEnum):
    """Warnings about the figures, gravest first: those that nothing else in a report shows."""

    LEAKED_TARGET = 0
    NO_LATER_ROWS = 1
    SEEN_VALIDATION = 2
    COPIED_ROWS = 3
    FEW_GROUPS = 4
    WORSE_VALIDATION = 5
    NO_SKILL = 6
    OTHER = 7


class Monitor:
    def note(self, message: str) -> None:
        """A fact about the run, such as its plan."""

    def warn(self, message: str) -> None:
        """Something that may make the result other than the user expects."""

    def warn_all(self, messages: Iterable[str], harm: Harm = Harm.OTHER) -> None:
        for message in messages:
            self.warn(message)

    def progress(self, progress: Progress) -> None:
        """How far the current stage has come. Called often, so it must return at once."""

    def reporter(
        self, stage: str, detail: str = "", start: float = 0, stop: float = 1
    ) -> Callable[[float], None]:
        """A function that takes the progress of one stretch of a stage."""
        return lambda done: self.progress(Progress(stage, start + (stop - start) * done, detail))
