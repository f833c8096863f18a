"""The monitor that a run puts in front of its caller's."""

from daskforest.monitor import Monitor, Progress
from daskforest.urls import redacted


class Recording(Monitor):
    """Passes everything on without credentials, and keeps the warnings for the report."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self.warnings: list[str] = []

    def note(self, message: str) -> None:
        self._monitor.note(redacted(message))

    def warn(self, message: str) -> None:
        message = redacted(message)
        if message not in self.warnings:
            self.warnings.append(message)
            self._monitor.warn(message)

    def progress(self, progress: Progress) -> None:
        self._monitor.progress(progress)
