"""The monitor that a run puts in front of its caller's."""

from bisect import bisect_right
from collections.abc import Iterable

from daskforest.monitor import Harm, Monitor, Progress
from daskforest.urls import redacted


class Recording(Monitor):
    """Passes everything on without credentials, and ranks the warnings for the report."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self.warnings: list[str] = []
        self._harms: list[Harm] = []

    def note(self, message: str) -> None:
        self._monitor.note(redacted(message))

    def warn(self, message: str) -> None:
        self.warn_all([message])

    def warn_all(self, messages: Iterable[str], harm: Harm = Harm.OTHER) -> None:
        for message in map(redacted, messages):
            if message not in self.warnings:
                place = bisect_right(self._harms, harm)
                self._harms.insert(place, harm)
                self.warnings.insert(place, message)
                self._monitor.warn(message)

    def progress(self, progress: Progress) -> None:
        self._monitor.progress(progress)
