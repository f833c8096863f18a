"""What all jobs share: a monitor, a pool of workers, an output folder and timed stages."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, Generic, Self, TypeVar

from daskforest.cluster.connection import connect
from daskforest.cluster.pool import Pool
from daskforest.config import ClusterOptions
from daskforest.errors import if_disk_is_full
from daskforest.monitor import Harm, Monitor, Progress, Stage
from daskforest.urls import redacted, redacting

JobOptions = TypeVar("JobOptions", bound=ClusterOptions)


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


class Job(Generic[JobOptions]):
    """The work of one command. Use it as a context, and call its `stages` in order.

    Prefect makes a task of each stage, and the Python API calls them in turn.
    """

    _pool: Pool  # from the stage "connect" on

    def __init__(
        self,
        options: JobOptions,
        monitor: Monitor,
        dashboard: bool = False,
        on_threads: bool = False,
        pool: Pool | None = None,
    ) -> None:
        """A given `pool` stays its owner's to close. Without one, the job connects by its options.

        `on_threads` says that threads of this process will do, if the options name no cluster.
        """
        self._options = options
        self._monitor = Recording(monitor)
        self._dashboard = dashboard
        self._on_threads = on_threads
        self._given_pool = pool
        self._stack = ExitStack()
        self._cluster = ExitStack()  # A job may close it before its last stages.
        self._seconds: dict[str, float] = {}

    @redacting()
    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._open(stack)
            stack.enter_context(self._cluster)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    @property
    def stages(self) -> Iterable[Stage]:
        """The stages, each of which is timed and keeps credentials out of its errors."""
        return ((name, self._guarded(name, work)) for name, work in self._stages())

    def _open(self, stack: ExitStack) -> None:
        """Claim what the job holds until it ends, such as its folder."""
        raise NotImplementedError

    def _stages(self) -> Iterable[Stage]:
        """Each stage's name and work. A generator may choose a stage by what earlier ones found."""
        raise NotImplementedError

    def _guarded(self, name: str, work: Callable[[], None]) -> Callable[[], None]:
        @redacting()
        def stage() -> None:
            start = time.perf_counter()
            with if_disk_is_full():
                work()
            self._seconds[name] = round(time.perf_counter() - start, 3)

        return stage

    def _connect(self) -> None:
        if self._given_pool is None:
            connection = connect(self._options, self._monitor, self._on_threads, self._dashboard)
            self._pool = self._cluster.enter_context(connection)
        else:
            self._pool = self._given_pool
        self._monitor.note(self._pool.summary())
