"""A pool of threads in this process, for data that is already in its memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psutil

from daskforest.cluster.pool import Handle, Pool, RemoteResults, Worker, call
from daskforest.cluster.scratch import Scratch
from daskforest.cluster.store import Store


class ThreadPool(Pool):
    def __init__(self, executor: ThreadPoolExecutor, store: Store, threads: int) -> None:
        super().__init__()
        self._executor, self._store = executor, store
        self.workers = [Worker("this process", threads, psutil.virtual_memory().available)]
        self.description = "threads of this process"

    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Handle:
        # Tasks start in order and only wait for earlier ones, so this cannot deadlock.
        return self._executor.submit(lambda: call(self._store, function, _values(list(arguments))))

    def send(self, worker: str, value: Any) -> Handle:
        return value

    def offer(self, handles: Sequence[tuple[str, Handle]]) -> RemoteResults:
        return _Results(self.gather([handle for _, handle in handles]))

    def gather(
        self, handles: Sequence[Handle], progress: Callable[[float], None] | None = None
    ) -> list[Any]:
        results = []
        for handle in handles:
            results.append(handle.result())
            if progress:
                progress(len(results) / len(handles))
        return results

    def wait_for_one(self, handles: Sequence[Handle]) -> None:
        wait(handles, return_when=FIRST_COMPLETED)

    def succeeded(self, handle: Handle) -> bool:
        return bool(handle.done() and not handle.exception())

    def adopt(self, frame: Any) -> list[Handle]:
        return [
            self._executor.submit(part.compute, scheduler="sync") for part in frame.to_delayed()
        ]


@dataclass(frozen=True)
class _Results:
    values: list[Any]

    def parts(self, start: int, stop: int) -> list[Any]:
        return [value.part(start, stop) for value in self.values]


def _values(argument: Any) -> Any:
    if isinstance(argument, list):
        return [_values(item) for item in argument]
    return argument.result() if isinstance(argument, Future) else argument


@contextmanager
def thread_pool(threads: int, scratch: str | None) -> Iterator[Pool]:
    with closing(Scratch(scratch)) as folder:
        executor = ThreadPoolExecutor(threads, "daskforest")
        try:
            yield ThreadPool(executor, Store(folder.path), threads)
        finally:
            executor.shutdown(cancel_futures=True)
