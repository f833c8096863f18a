"""The pool of a Dask cluster.

Tasks are pinned to workers, since that is where their rows are. Dask would let a pinned task wait
for a dead worker for ever, so every wait here also watches the cluster's membership.
"""

import asyncio
import concurrent.futures
import threading
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

from distributed import Client, Future, KilledWorker

from daskforest.cluster import demand
from daskforest.cluster.arrivals import MOST_PATIENCE, show_waiting, wait_for_workers
from daskforest.cluster.exchange import HeldResults
from daskforest.cluster.lease import LEASE_PREFIX, Lease, end_leases, run_task
from daskforest.cluster.members import Members, start
from daskforest.cluster.pool import Divisible, Handle, Pool, RemoteResults, Reporter, T, Worker
from daskforest.cluster.store import NotHeldError, WorkLostError
from daskforest.cluster.versions import probe, python_fault, version_fault, workers_versions
from daskforest.config import ClusterOptions
from daskforest.errors import InputError, RunError
from daskforest.monitor import Monitor, log

_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 5
_UNHEARD = (RunError, OSError, concurrent.futures.CancelledError)


class DaskPool(Pool):
    def __init__(self, client: Client, options: ClusterOptions, monitor: Monitor) -> None:
        super().__init__()
        self._client = cast(Any, client)
        self._options, self._monitor = options, monitor
        self._members = Members(client, options.cluster_timeout)
        self._leases: dict[str, tuple[Lease, Future[int]]] = {}
        self._machine_memory: dict[str, int] = {}  # by worker
        self._unanswered = ""
        self._unfit: set[str] = set()
        self._begun = False
        self._asker: tuple[str, str] | None = None  # client and run, on a cluster that may adapt
        self._first_wait = 0.0  # seconds
        # An error's traceback keeps handles alive, so those of abandoned work are released by hand.
        self._handles: weakref.WeakValueDictionary[int, Future[Any]]
        self._handles = weakref.WeakValueDictionary()
        self._order = self._before_step = 0
        self.description = f"the Dask cluster at {self._client.scheduler.address}"

    def check_scheduler(self) -> None:
        """The scheduler unpickles every task, so it needs daskforest too."""
        if not (fault := python_fault(self._wait(lambda: self._client.scheduler.versions()))):
            fault = version_fault(self._wait(lambda: self._client.run_on_scheduler(probe()))[0])
        if fault:
            raise InputError(f"The scheduler {fault}")

    def ask_for_first_worker(self) -> None:
        self._asker = asker = self._client.id, uuid.uuid4().hex
        self._wait(lambda: self._client.run_on_scheduler(demand.ask, *asker, 1))

    def ask_for(self, threads: int) -> None:
        if (asker := self._asker) is None:
            return

        def ask() -> Any:
            return self._wait(lambda: self._client.run_on_scheduler(demand.ask, *asker, threads))

        wanted = self.attempt("asking for workers", ask)
        if self._first_wait and wanted > len(self.workers):
            # The plan suits those that are there. They should take about as long as the first,
            # and the cluster does not say how many it may have.
            patience = min(1.5 * self._first_wait + 1, MOST_PATIENCE)
            wait_for_workers(self._members, wanted, self._monitor, lambda _: patience)
            self.refresh()
            self._monitor.note(
                f"The adaptive cluster was asked for {wanted} workers, and has {len(self.workers)}."
            )

    def roll_call(self) -> tuple[Worker, ...]:
        self._members.current(fresh=True)
        self.refresh()
        return super().roll_call()

    def refresh(self) -> None:
        self._before_step = self._order
        since = time.monotonic()
        while not self._update_workers():
            if time.monotonic() > since + self._options.cluster_timeout:
                state = "has no worker left" if self._begun else "has no worker"
                raise RunError(
                    f"{self.description[0].upper()}{self.description[1:]} {state}, and none "
                    f"joined in {self._options.cluster_timeout:g} s (option cluster_timeout)."
                    + self._unanswered
                )
            show_waiting(self._monitor, 0, 1, since)
            time.sleep(_POLL_SECONDS)
            if not self._begun:
                self._first_wait = time.monotonic() - since
        self._begun = True

    def _update_workers(self) -> bool:
        members = self._members.current()
        self._unfit &= members.keys()
        for name, (_, handle) in list(self._leases.items()):
            if name not in members or handle.cancelled():
                self._leases.pop(name)[1].release()
                self.held.pop(name, None)
        self._list_workers(members, set(self._leases))
        if joined := sorted(members.keys() - self._leases.keys() - self._unfit):
            for name in self._fit_for_work(joined):
                lease = Lease(f"{LEASE_PREFIX}{uuid.uuid4().hex}", self._options.scratch)
                self._leases[name] = lease, self._client.submit(int, key=lease.key, workers=[name])
            self._list_workers(members, set(self._leases))
        return bool(self.workers)

    def _list_workers(self, members: dict[str, Any], names: set[str]) -> None:
        # Workers without a limit divide their machine between them.
        neighbours = Counter(member["host"] for member in members.values())
        self.workers = []
        for name in sorted(names):
            member = members[name]
            unlimited = self._machine_memory[name] // neighbours[member["host"]]
            memory = member["memory_limit"] or unlimited
            self.workers.append(Worker(name, member["nthreads"], memory))

    def _fit_for_work(self, names: list[str]) -> list[str]:
        versions = self._wait(lambda: self._client.run_on_scheduler(workers_versions))
        asked = [n for n in names if n in versions and self._passes(n, python_fault(versions[n]))]
        answers = self._wait(
            lambda: self._client.run(probe(), workers=asked, on_error="return"), watched=asked
        )
        fit = []
        for name, answer in answers.items():
            if isinstance(answer, BaseException):
                self._unanswered = f" Worker {name} could not be asked its version: {answer!r}."
                log.warning(self._unanswered.strip(), exc_info=answer)
                if not isinstance(answer, OSError):  # A worker that is out of reach may return.
                    self._leave_out(name, f"it could not be asked its version ({answer!r}).")
            elif self._passes(name, version_fault(answer[0])):
                self._machine_memory[name] = answer[1]
                fit.append(name)
        return fit

    def _passes(self, name: str, fault: str | None) -> bool:
        if fault and not self._begun:
            raise InputError(f"Worker {name} {fault}")
        if fault:
            self._leave_out(name, f"it {fault}")
        return not fault

    def _leave_out(self, name: str, why: str) -> None:
        self._unfit.add(name)
        self._monitor.warn(f"Worker {name} is left out: {why}")

    def recover(self, message: str) -> None:
        self._release(self._before_step)
        self._members.current(fresh=True)
        self._monitor.note(message)

    def _track(self, handle: Future[T]) -> Handle[T]:
        self._order += 1
        self._handles[self._order] = handle
        return handle

    def _release(self, after: int) -> None:
        for order, handle in list(self._handles.items()):
            if order > after:
                handle.release()

    def submit(
        self, worker: str, function: Callable[..., T], *arguments: Any, name: str = ""
    ) -> Handle[T]:
        self._members.check_connection()
        lease, lease_handle = self._leases[worker]
        try:
            handle = self._client.submit(
                run_task,
                lease_handle,
                lease,
                function,
                *arguments,
                key=f"{name.replace(' ', '_') or function.__name__.strip('_')}-{uuid.uuid4().hex}",
                workers=[worker],
                priority=-self._order,
            )
        except concurrent.futures.CancelledError as error:
            raise WorkLostError("a worker died") from error
        return self._track(handle)

    def send(self, worker: str, value: T) -> Handle[T]:
        # Scattered data dies with its worker, but then so does the step that sent it.
        timeout, since = self._options.cluster_timeout, time.monotonic()
        while True:
            try:
                sent = self._wait(lambda: self._client.scatter([value], [worker], hash=False))
            except TimeoutError as error:
                # Dask sends nothing to a paused worker. `current` ends a pause that is too long.
                while self._members.current().get(worker, {}).get("status") == "paused":
                    time.sleep(_POLL_SECONDS)
                    since = time.monotonic()
                if time.monotonic() > since + timeout:
                    raise RunError(
                        f"Worker {worker} took no data for {timeout:g} s (option cluster_timeout)."
                    ) from error
            except OSError as error:
                raise WorkLostError(f"worker {worker} could not be reached ({error})") from error
            else:
                return self._track(sent[0])

    def offer(self, tasks: Sequence[tuple[str, Handle[Divisible[T]]]]) -> RemoteResults[T]:
        self.wait(tasks)
        keys: dict[str, list[str]] = {}
        for worker, handle in tasks:
            keys.setdefault(worker, []).append(str(cast(Future[object], handle).key))
        return HeldResults(keys)

    def gather(self, handles: Sequence[Handle[T]], progress: Reporter = None) -> list[T]:
        def tick() -> None:
            if progress:
                progress(sum(handle.done() for handle in handles) / len(handles))

        def request() -> Awaitable[Any]:
            # A gather that is cancelled logs tracebacks. This one ends when its handles do.
            gathering = asyncio.ensure_future(self._client.gather(list(handles)))
            gathering.add_done_callback(lambda done: done.cancelled() or done.exception())
            return asyncio.shield(gathering)

        try:
            results: list[T] = self._wait(request, tick)
        except (KilledWorker, concurrent.futures.CancelledError) as error:
            raise WorkLostError("a worker died") from error
        except NotHeldError:
            self.held.clear()  # A worker has come back, empty, under its old address.
            raise
        return results

    def wait_for_one(self, handles: Sequence[Handle[object]]) -> None:
        ended = threading.Event()
        for handle in cast(list[Future[object]], handles):
            handle.add_done_callback(lambda _: ended.set())
        while not ended.wait(_POLL_SECONDS):
            self._check_workers()

    def succeeded(self, handle: Handle[object]) -> bool:
        return cast(Future[object], handle).status == "finished"

    def compute(self, delayed: Sequence[Any]) -> list[Handle[object]]:
        return [self._track(handle) for handle in self._client.compute(list(delayed))]

    def close(self) -> None:
        self._release(0)
        self._end_leases()
        if asker := self._asker:
            try:
                self._tell(lambda: self._client.run_on_scheduler(demand.withdraw, *asker))
            except _UNHEARD:
                log.warning("The scheduler did not hear that the run has ended.", exc_info=True)

    def _end_leases(self) -> None:
        leases, self._leases = self._leases, {}
        if not (keys := [lease.key for lease, _ in leases.values()]):
            return
        # Workers that do not hear this notice that their leases have ended.
        try:
            answers = self._tell(lambda: self._client.run(end_leases, keys, on_error="return"))
            for name, answer in answers.items():
                if isinstance(answer, BaseException):
                    log.warning("Worker %s did not end its lease.", name, exc_info=answer)
        except _UNHEARD:
            log.warning("The workers could not be told that the run has ended.", exc_info=True)
        for _, handle in leases.values():
            handle.release()

    def _tell(self, request: Callable[[], Awaitable[Any]]) -> Any:
        """A last request, which a cluster that is gone must not hold up."""
        self._members.check_connection()
        pending = start(self._client, request)
        try:
            return pending.result(_CLOSE_SECONDS)
        finally:
            pending.cancel()

    def _wait(
        self,
        request: Callable[[], Awaitable[Any]],
        tick: Callable[[], None] = lambda: None,
        watched: Sequence[str] = (),
    ) -> Any:
        pending = start(self._client, request)
        try:
            while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
                tick()
                self._check_workers(watched)
            if pending.cancelled() or pending.exception():
                # A loss shows as any kind of error in the request that it hits.
                self._check_workers(watched, fresh=True)
            return pending.result()
        finally:
            pending.cancel()

    def _check_workers(self, watched: Sequence[str] = (), fresh: bool = False) -> None:
        members = self._members.current(fresh)
        for name in (*watched, *(worker.name for worker in self.workers)):
            if name not in members:
                raise WorkLostError(f"worker {name} was lost")
