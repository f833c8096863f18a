"""A monitor that keeps what a job says, and can interrupt it."""

from daskforest.monitor import Monitor


class Interrupted(Exception):
    pass


class Listener(Monitor):
    def __init__(self, stop_at=None):
        self.said, self._stop_at = "", stop_at

    def note(self, message):
        self.said += f"{message}\n"

    warn = note

    def progress(self, progress):
        if self._stop_at and progress.detail.startswith(f"{self._stop_at} of"):
            raise Interrupted
