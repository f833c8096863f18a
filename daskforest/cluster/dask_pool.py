"""The pool of a Dask cluster.

Tasks are pinned to workers, since that is where their rows are. Dask would let a pinned task wait
for a dead worker for ever, so every wait here also watches the cluster's membership.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
import uuid
import weakref
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import psutil
from distributed import Client, KilledWorker

from daskforest.cluster.exchange import HeldResults
from daskforest.cluster.lease import Lease, end_leases, run_task
from daskforest.cluster.members import Members, start
from daskforest.cluster.pool import Handle, Pool, RemoteResults, Worker
from daskforest.cluster.store import NotHeldError, WorkLostError
from daskforest.config import ClusterOptions
from daskforest.errors import InputError, RunError
from daskforest.monitor import Monitor
from daskforest.version import __version__

_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 5


class DaskPool(Pool):
    def __init__(self, client: Client, options: ClusterOptions, monitor: Monitor) -> None:
        super().__init__()
        self._client = cast(Any, client)
        self._options, self._monitor = options, monitor
        self._members = Members(client, options.cluster_timeout)
        self._leases: dict[str, tuple[Lease, Handle]] = {}
        self._unfit: set[str] = set()
        self._begun = False
        # An error's traceback keeps handles alive, so those of abandoned work are released by hand.
        self._handles: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()
        self._order = self._before_step = 0
        self.description = f"the Dask cluster at {self._client.scheduler.address}"

    def check_scheduler(self) -> None:
        """The scheduler unpickles every task, so it needs daskforest too."""
        found = self._wait(lambda: self._client.run_on_scheduler(_version_probe()))
        if found != __version__:
            raise InputError(_version_fault("The scheduler", found))

    def roll_call(self) -> tuple[Worker, ...]:
        self._members.current(fresh=True)
        self.refresh()
        return super().roll_call()

    def refresh(self) -> None:
        self._before_step = self._order
        deadline = time.monotonic() + self._options.cluster_timeout
        while not self._update_workers():
            if time.monotonic() > deadline:
                state = "has no worker left" if self._begun else "has no worker"
                raise RunError(
                    f"{self.description[0].upper()}{self.description[1:]} {state}, and none "
                    f"joined in {self._options.cluster_timeout:g} s (option cluster_timeout)."
                )
            time.sleep(_POLL_SECONDS)
        self._begun = True

    def _update_workers(self) -> bool:
        members = self._members.current()
        self._unfit &= members.keys()
        for name, (_, handle) in list(self._leases.items()):
            if name not in members or handle.cancelled():
                self._leases.pop(name)[1].release()
                self.held.pop(name, None)
        self._list_workers(members, members.keys() - self._unfit)
        if joined := sorted(members.keys() - self._leases.keys() - self._unfit):
            for name in self._fit_for_work(joined):
                lease = Lease(f"daskforest-lease-{uuid.uuid4().hex}", self._options.scratch)
                self._leases[name] = lease, self._client.submit(int, key=lease.key, workers=[name])
            self._list_workers(members, set(self._leases))
        return bool(self.workers)

    def _list_workers(self, members: dict[str, Any], names: set[str]) -> None:
        unlimited = psutil.virtual_memory().total // max(len(members), 1)
        self.workers = [
            Worker(name, members[name]["nthreads"], members[name]["memory_limit"] or unlimited)
            for name in sorted(names)
        ]

    def _fit_for_work(self, names: list[str]) -> list[str]:
        probe = _version_probe()
        answers = self._wait(lambda: self._client.run(probe, workers=names, on_error="ignore"))
        for name, found in answers.items():
            if found != __version__:
                if not self._begun:
                    raise InputError(_version_fault(f"Worker {name}", found))
                self._unfit.add(name)
                self._monitor.warn(_version_fault(f"Worker {name} is left out: it", found))
        return [name for name in answers if name not in self._unfit]

    def recover(self, message: str) -> None:
        self._release(self._before_step)
        self._members.current(fresh=True)
        self._monitor.note(message)

    def _track(self, handle: Handle) -> Handle:
        self._order += 1
        self._handles[self._order] = handle
        return handle

    def _release(self, after: int) -> None:
        for order, handle in list(self._handles.items()):
            if order > after:
                handle.release()

    def submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Handle:
        self._members.check_connection()
        lease, lease_handle = self._leases[worker]
        try:
            handle = self._client.submit(
                run_task,
                lease_handle,
                lease,
                function,
                *arguments,
                key=f"{function.__name__.strip('_')}-{uuid.uuid4().hex}",
                workers=[worker],
                priority=-self._order,
            )
        except concurrent.futures.CancelledError:
            raise WorkLostError("a worker died") from None
        return self._track(handle)

    def send(self, worker: str, value: Any) -> Handle:
        # Scattered data dies with its worker, but then so does the step that sent it.
        while True:
            try:
                sent = self._wait(lambda: self._client.scatter([value], [worker], hash=False))
            except TimeoutError:
                # Dask sends nothing to a paused worker. `current` ends a pause that is too long.
                while self._members.current().get(worker, {}).get("status") == "paused":
                    time.sleep(_POLL_SECONDS)
            except OSError as error:
                raise WorkLostError(f"worker {worker} could not be reached ({error})") from None
            else:
                return self._track(sent[0])

    def offer(self, handles: Sequence[tuple[str, Handle]]) -> RemoteResults:
        self.wait(handles)
        keys: dict[str, list[str]] = {}
        for worker, handle in handles:
            keys.setdefault(worker, []).append(handle.key)
        return HeldResults(keys)

    def gather(
        self, handles: Sequence[Handle], progress: Callable[[float], None] | None = None
    ) -> list[Any]:
        def tick() -> None:
            if progress:
                progress(sum(handle.done() for handle in handles) / len(handles))

        def request() -> Awaitable[Any]:
            # A gather that is cancelled logs tracebacks. This one ends when its handles do.
            gathering = asyncio.ensure_future(self._client.gather(list(handles)))
            gathering.add_done_callback(lambda done: done.cancelled() or done.exception())
            return asyncio.shield(gathering)

        try:
            results: list[Any] = self._wait(request, tick)
        except (KilledWorker, concurrent.futures.CancelledError):
            raise WorkLostError("a worker died") from None
        except NotHeldError:
            self.held.clear()  # A worker has come back, empty, under its old address.
            raise
        return results

    def wait_for_one(self, handles: Sequence[Handle]) -> None:
        ended = threading.Event()
        for handle in handles:
            handle.add_done_callback(lambda _: ended.set())
        while not ended.wait(_POLL_SECONDS):
            self._check_workers()

    def succeeded(self, handle: Handle) -> bool:
        return bool(handle.status == "finished")

    def adopt(self, frame: Any) -> list[Handle]:
        return list(self._client.compute(frame.to_delayed()))

    def close(self) -> None:
        self._release(0)
        leases, self._leases = self._leases, {}
        keys = [lease.key for lease, _ in leases.values()]
        # Workers that do not hear this notice that their leases have ended.
        with contextlib.suppress(Exception):
            self._members.check_connection()
            ending = start(
                self._client, lambda: self._client.run(end_leases, keys, on_error="ignore")
            )
            concurrent.futures.wait([ending], _CLOSE_SECONDS)
            ending.cancel()
        for _, handle in leases.values():
            handle.release()

    def _wait(
        self, request: Callable[[], Awaitable[Any]], tick: Callable[[], None] = lambda: None
    ) -> Any:
        pending = start(self._client, request)
        try:
            while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
                tick()
                self._check_workers()
            if pending.cancelled() or pending.exception():
                # A loss shows as any kind of error in the request that it hits.
                self._check_workers(fresh=True)
            return pending.result()
        finally:
            pending.cancel()

    def _check_workers(self, fresh: bool = False) -> None:
        members = self._members.current(fresh)
        for worker in self.workers:
            if worker.name not in members:
                raise WorkLostError(f"worker {worker.name} was lost")


def _version_probe() -> Callable[[], str | None]:
    # A nested function travels by value, so it also runs where daskforest is not installed.
    def version() -> str | None:
        try:
            return str(__import__("daskforest.version").version.__version__)
        except ImportError:
            return None

    return version


def _version_fault(who: str, found: str | None) -> str:
    has = f"daskforest {found}" if found else "no daskforest"
    return (
        f"{who} has {has}, and this driver has {__version__}. "
        "Install the same version on the scheduler and on every worker."
    )
