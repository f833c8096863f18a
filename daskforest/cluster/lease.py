"""A run's store on a Dask worker, which lasts as long as the driver holds a lease on it.

The lease is an ordinary future. The scheduler releases it when the driver disconnects, so even a
killed driver leaves a borrowed cluster clean.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import WorkerPlugin, get_worker

from daskforest.cluster.exchange import answer_requests, stop_answering
from daskforest.cluster.pool import T, call
from daskforest.cluster.scratch import Scratch
from daskforest.cluster.store import Store, WorkLostError

LEASE_PREFIX = "daskforest-lease-"


@dataclass(frozen=True)
class Lease:
    key: str
    scratch: str | None


class StoreOwner(WorkerPlugin):
    """Registered on the scheduler, it would also reach workers that lack daskforest."""

    def __init__(self, lease: Lease, worker: Any) -> None:
        self._key, self._worker = lease.key, worker
        self._scratch = Scratch(lease.scratch or worker.local_directory)
        self.store = Store(self._scratch.path)

    def setup(self, worker: Any) -> None:
        answer_requests(worker)

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if key == self._key and finish == "forgotten":
            self._worker.loop.add_callback(end_leases, [key], self._worker)

    async def teardown(self, worker: Any) -> None:
        if not any(isinstance(plugin, StoreOwner) for plugin in worker.plugins.values()):
            stop_answering(worker)
        await asyncio.to_thread(self._scratch.close)


def run_task(_future: int, lease: Lease, function: Callable[..., T], *arguments: Any) -> T:
    """Depending on the lease's future makes sure that it has reached the worker."""
    worker: Any = get_worker()
    if (owner := worker.plugins.get(lease.key)) is None:
        adding = _add_owner(lease, worker)
        owner = asyncio.run_coroutine_threadsafe(adding, worker.loop.asyncio_loop).result()
    return call(owner.store, function, arguments)


async def _add_owner(lease: Lease, worker: Any) -> Any:
    if lease.key not in worker.state.tasks:
        raise WorkLostError("the run has ended")
    if lease.key not in worker.plugins:
        await worker.plugin_add(StoreOwner(lease, worker), lease.key, catch_errors=False)
    return worker.plugins[lease.key]


async def end_leases(keys: list[str], dask_worker: Any) -> None:
    for key in keys:
        if key in dask_worker.plugins:
            await dask_worker.plugin_remove(key)
