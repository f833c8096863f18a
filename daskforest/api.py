"""Training from Python."""

import os
import sys
import threading
import warnings
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from traceback import walk_stack
from typing import Any

from daskforest.config import TrainOptions, with_absolute_paths
from daskforest.monitor import Monitor, Progress, run_stages
from daskforest.report.notebook import NotebookMonitor, in_notebook
from daskforest.runs.run import Run
from daskforest.stages.training import Training


def train(data: Any, target: str | None = None, **options: Any) -> Run:
    """Train a forest on a path, a URL, a pandas or Dask frame, or an Arrow table.

    `options` are those of docs/options.md. `validation` may be anything that `data` may be.
    Progress shows in a notebook and on a terminal, and warnings are Python warnings.
    """
    return run_training(data, {"target": target, **options}, show_progress=True)


def run_training(data: Any, options: dict[str, Any], show_progress: bool) -> Run:
    tables = {"data": data, "validation": options.get("validation")}
    frames = {name: t for name, t in tables.items() if not isinstance(t, str | os.PathLike)}
    values = {name: value for name, value in (options | tables).items() if name not in frames}
    parsed = TrainOptions.parse(with_absolute_paths(values, Path.cwd()))
    with (
        _display() if show_progress else nullcontext(Monitor()) as display,
        Training(parsed, _PythonWarnings(display), **frames) as training,
    ):
        run_stages(training.stages)
    return training.run


def _display() -> AbstractContextManager[Monitor]:
    # Runs in several threads would fight over one screen.
    if threading.current_thread() is threading.main_thread():
        if in_notebook():
            return NotebookMonitor()
        if sys.stderr is not None and sys.stderr.isatty():
            from daskforest.report.console import ConsoleMonitor

            return ConsoleMonitor()
    return nullcontext(Monitor())


class _PythonWarnings(Monitor):
    def __init__(self, display: Monitor) -> None:
        self._display = display

    def note(self, message: str) -> None:
        self._display.note(message)

    def progress(self, progress: Progress) -> None:
        self._display.progress(progress)

    def warn(self, message: str) -> None:
        # The line to blame is the one that called the outermost of our functions.
        modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe())]
        ours = [level for level, name in enumerate(modules, 1) if name.startswith("daskforest.")]
        warnings.warn(message, stacklevel=ours[-1] + 1)
