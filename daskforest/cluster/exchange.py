"""Pieces of tasks' results, which Dask workers take straight from each other.

In a wave every thread needs a piece of every other's rows. A task for each piece would cost the
scheduler time with the square of the threads, so the pieces go by a request of our own.
"""

import asyncio
import concurrent.futures
from dataclasses import dataclass
from typing import Any

from distributed import get_worker
from distributed.protocol.serialize import to_serialize

from daskforest.cluster.store import WorkLostError

_REQUESTS_AT_ONCE = 4
_POLL_SECONDS = 0.25


def answer_requests(worker: Any) -> None:
    async def daskforest_pieces(keys: list[str], start: int, stop: int) -> dict[str, Any]:
        # Workers in one process unwrap the value only if it is in a dict.
        return {"pieces": to_serialize(await _own_pieces(worker, keys, start, stop))}

    worker.handlers["daskforest_pieces"] = daskforest_pieces


def stop_answering(worker: Any) -> None:
    worker.handlers.pop("daskforest_pieces", None)


@dataclass(frozen=True)
class _Pieces:
    """Keeps Dask from serialising a list item by item."""

    items: list[Any]


async def _own_pieces(worker: Any, keys: list[str], start: int, stop: int) -> _Pieces | None:
    if not all(key in worker.data for key in keys):
        return None
    results = [worker.data[key] for key in keys]
    # A part may be read from disk, and the worker must go on answering meanwhile.
    return _Pieces(await asyncio.to_thread(lambda: [each.part(start, stop) for each in results]))


@dataclass(frozen=True)
class HeldResults:
    keys: dict[str, list[str]]  # by worker

    def parts(self, start: int, stop: int) -> list[Any]:
        worker: Any = get_worker()
        task = worker.state.tasks[worker.get_current_task()]
        request = self._ask_all(worker, start, stop)
        pending = asyncio.run_coroutine_threadsafe(request, worker.loop.asyncio_loop)
        try:
            # A frozen worker never answers. The driver notices, and then gives this task up.
            while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
                if task.state == "cancelled":
                    raise WorkLostError("the step was abandoned")
            return pending.result()
        finally:
            pending.cancel()

    async def _ask_all(self, worker: Any, start: int, stop: int) -> list[Any]:
        turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

        async def ask(holder: str) -> list[Any]:
            async with turns:
                pieces = await _pieces_of(holder, worker, self.keys[holder], start, stop)
            if pieces is None:
                raise WorkLostError(f"worker {holder} no longer holds its rows")
            return pieces.items

        # Each worker begins with the one after it, so that they do not all ask the same one.
        holders = sorted(self.keys, key=lambda holder: (holder < worker.address, holder))
        requests = [asyncio.ensure_future(ask(holder)) for holder in holders]
        try:
            return [item for items in await asyncio.gather(*requests) for item in items]
        finally:
            for request in requests:
                request.cancel()


async def _pieces_of(
    holder: str, worker: Any, keys: list[str], start: int, stop: int
) -> _Pieces | None:
    if holder == worker.address:
        return await _own_pieces(worker, keys, start, stop)
    try:
        answer = await worker.rpc(holder).daskforest_pieces(keys=keys, start=start, stop=stop)
    except OSError as error:
        raise WorkLostError(
            f"worker {worker.address} could not reach worker {holder} ({error})"
        ) from error
    # A worker that has restarted under its address does not know the request.
    return answer["pieces"] if answer else None
