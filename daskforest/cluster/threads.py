"""A pool of threads in this process, for work that would not repay starting a cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Generic, cast

from daskforest.cluster.memory import available_memory
from daskforest.cluster.pool import (
    Divisible,
    Handle,
    Pool,
    RemoteResults,
    Reporter,
    T,
    Worker,
    call,
)
from daskforest.cluster.scratch import Scratch
from daskforest.cluster.store import Store


class ThreadPool(Pool):
    def __init__(self, executor: ThreadPoolExecutor, store: Store, threads: int) -> None:
        super().__init__()
        self._executor, self._store = executor, store
        self.workers = [Worker("this process", threads, available_memory())]
        self.description = "threads of this process"

    def submit(
        self, worker: str, function: Callable[..., T], *arguments: Any, name: str = ""
    ) -> Handle[T]:
        # Tasks start in order and only wait for earlier ones, so this cannot deadlock.
        return self._executor.submit(lambda: call(self._store, function, _values(arguments)))

    def send(self, worker: str, value: T) -> Handle[T]:
        sent: Future[T] = Future()
        sent.set_result(value)
        return sent

    def offer(self, tasks: Sequence[tuple[str, Handle[Divisible[T]]]]) -> RemoteResults[T]:
        return _Results(self.gather([handle for _, handle in tasks]))

    def gather(self, handles: Sequence[Handle[T]], progress: Reporter = None) -> list[T]:
        results = []
        for handle in handles:
            results.append(handle.result())
            if progress:
                progress(len(results) / len(handles))
        return results

    def wait_for_one(self, handles: Sequence[Handle[object]]) -> None:
        wait(cast(list[Future[object]], handles), return_when=FIRST_COMPLETED)

    def succeeded(self, handle: Handle[object]) -> bool:
        return handle.done() and not cast(Future[object], handle).exception()

    def compute(self, delayed: Sequence[Any]) -> list[Handle[object]]:
        return [self._executor.submit(value.compute, scheduler="sync") for value in delayed]


@dataclass(frozen=True)
class _Results(Generic[T]):
    values: list[Divisible[T]]

    def parts(self, start: int, stop: int) -> list[T]:
        return [value.part(start, stop) for value in self.values]


def _values(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_values, argument))
    return argument.result() if isinstance(argument, Future) else argument


@contextmanager
def thread_pool(threads: int, scratch: str | None) -> Iterator[Pool]:
    with closing(Scratch(scratch)) as folder:
        executor, store = ThreadPoolExecutor(threads, "daskforest"), Store(folder.path)
        try:
            yield ThreadPool(executor, store, threads)
        finally:
            # A thread cannot be stopped, but its task ends when it next needs something held.
            executor.shutdown(wait=False, cancel_futures=True)
            store.clear()
            executor.shutdown()
