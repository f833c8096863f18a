"""Workers as the driver loops see them, whether they are Dask's or threads of this process.

Work is done in *steps*. A step submits tasks to named workers and gathers their results. It changes
nothing on the driver until it has succeeded, so when a worker is lost the step is simply repeated.
"""

import enum
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from daskforest.cluster.store import Key, Store, WorkLostError
from daskforest.errors import RunError

T = TypeVar("T")
# A future result. As an argument of a task, or in a list that is one, it becomes its value.
Handle: TypeAlias = Any

FAN_IN = 4
_ATTEMPTS = 6


class Local(enum.Enum):
    STORE = enum.auto()  # As an argument of a task, it becomes the worker's Store.


def call(store: Store, function: Callable[..., T], arguments: Sequence[Any]) -> T:
    return function(*(store if value is Local.STORE else value for value in arguments))


def done(_result: Any) -> None:
    return None


class RemoteResults(Protocol):
    """Results that stay where they were made. Each has a method `part(start, stop)`."""

    def parts(self, start: int, stop: int) -> list[Any]:
        """In a task on any worker: that part of each result. Raises WorkLostError."""


@dataclass(frozen=True)
class Worker:
    name: str
    threads: int
    memory: int


class Pool(ABC):
    description: str
    dashboard: str | None = None

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.held: defaultdict[str, set[Key]] = defaultdict(set)

    @property
    def threads(self) -> list[str]:
        """A worker's name for each of its threads, with neighbours on different workers."""
        most = max(worker.threads for worker in self.workers)
        return [w.name for thread in range(most) for w in self.workers if thread < w.threads]

    def summary(self) -> str:
        workers, threads = len(self.workers), len(self.threads)
        text = f"Running on {self.description}: {workers} worker{'s' * (workers > 1)}, "
        text += f"{threads} thread{'s' * (threads > 1)}."
        return text + (f" Dashboard: {self.dashboard}" if self.dashboard else "")

    def attempt(self, doing: str, step: Callable[[], T]) -> T:
        # Replacing the workers one by one may cost an attempt for each.
        attempts = max(_ATTEMPTS, len(self.workers) + 2)
        for left in reversed(range(attempts)):
            try:
                self.refresh()
                return step()
            except WorkLostError as lost:
                cause = str(lost)
            self.recover(f"While {doing}, {cause}." + " That step is done again." * bool(left))
        raise RunError(
            f"Workers were lost {attempts} times while {doing}; at last {cause}. A task that "
            "keeps killing its worker is usually short of memory: see the worker's log."
        )

    def reduce(
        self, handles: Sequence[tuple[str, Handle]], merge: Callable[..., Any], *last: Any
    ) -> Any:
        """Merge (worker, handle) pairs in a tree of tasks, and return the result.

        `last` is a function and its further arguments, to take the place of the final merge.
        """
        level = sorted(handles, key=lambda pair: pair[0])
        while len(level) > FAN_IN:
            groups = [level[i : i + FAN_IN] for i in range(0, len(level), FAN_IN)]
            level = [(g[0][0], self.submit(g[0][0], merge, [h for _, h in g])) for g in groups]
        function, *arguments = last or [merge]
        return self.gather([self.submit(level[0][0], function, [h for _, h in level], *arguments)])[
            0
        ]

    def deal(
        self, calls: Sequence[tuple[Any, ...]], progress: Callable[[float], None]
    ) -> list[Any]:
        """Results of (function, *arguments) that any worker can run. A faster one takes more."""
        results: dict[int, Any] = {}
        running: dict[int, tuple[str, Handle]] = {}
        # A second task waits on each thread, so that none idles while the driver answers.
        free, started = self.threads * 2, 0
        while len(results) < len(calls):
            for worker in free[: len(calls) - started]:
                running[started] = worker, self.submit(worker, *calls[started])
                started += 1
            self.wait_for_one([handle for _, handle in running.values()])
            ended = {i: running.pop(i) for i in list(running) if running[i][1].done()}
            results.update(zip(ended, self.gather([h for _, h in ended.values()]), strict=True))
            free = [worker for worker, _ in ended.values()]
            progress(len(results) / len(calls))
        return [results[index] for index in range(len(calls))]

    def drop(self, keys: list[Key]) -> None:
        """A step that frees these items on every worker."""
        for held in self.held.values():
            held.difference_update(keys)
        self.gather([self.submit(w.name, Store.drop, Local.STORE, keys) for w in self.workers])

    def roll_call(self) -> tuple[Worker, ...]:
        """A step that lists the workers, including any that have only just joined."""
        return tuple(self.workers)

    def refresh(self) -> None:  # noqa: B027
        """Bring `workers` up to date, to within a second. They do not change within a step."""

    def recover(self, message: str) -> None:  # noqa: B027
        """Abandon the tasks of a step that has failed."""

    @abstractmethod
    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Handle: ...

    @abstractmethod
    def send(self, worker: str, value: Any) -> Handle:
        """Put a large value on one worker, from which tasks anywhere can take it."""

    def broadcast(self, value: Any) -> Handle:
        """One copy of a value for many tasks. A copy in each would swell the scheduler."""
        return self.send(self.threads[0], value)

    def wait(
        self, handles: Sequence[tuple[str, Handle]], progress: Callable[[float], None] | None = None
    ) -> None:
        """Follow tasks whose results stay on the workers."""
        self.gather([self.submit(worker, done, handle) for worker, handle in handles], progress)

    @abstractmethod
    def offer(self, handles: Sequence[tuple[str, Handle]]) -> RemoteResults:
        """Wait for tasks, and offer their results for as long as the caller keeps the handles."""

    @abstractmethod
    def gather(
        self, handles: Sequence[Handle], progress: Callable[[float], None] | None = None
    ) -> list[Any]:
        """Wait for results. Raises the tasks' errors, and WorkLostError."""

    @abstractmethod
    def wait_for_one(self, handles: Sequence[Handle]) -> None:
        """Until one of them has ended, well or not. Raises WorkLostError."""

    @abstractmethod
    def succeeded(self, handle: Handle) -> bool: ...

    @abstractmethod
    def adopt(self, frame: Any) -> list[Handle]:
        """The partitions of a Dask frame."""
