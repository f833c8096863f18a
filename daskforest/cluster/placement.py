"""Which worker holds which items."""

import math
from collections.abc import Sequence

from daskforest.cluster.pool import Handle, Local, Pool, Reporter, Worker
from daskforest.cluster.store import Key, Store


def assign(pool: Pool, keys: Sequence[Key]) -> dict[str, list[Key]]:
    """Each worker's items. They stay where they are, as far as that leaves the work even."""
    owned: dict[str, list[Key]] = {worker.name: [] for worker in pool.workers}
    each = len(keys) / len(pool.threads)

    def load(worker: Worker) -> float:
        return (len(owned[worker.name]) + 0.5) / worker.threads

    homeless: list[Key] = []
    for key in keys:
        holders = [
            w
            for w in pool.workers
            if key in pool.held[w.name] and len(owned[w.name]) < math.ceil(each * w.threads)
        ]
        (owned[min(holders, key=load).name] if holders else homeless).append(key)
    for key in homeless:
        owned[min(pool.workers, key=load).name].append(key)
    return owned


def by_thread(pool: Pool, owned: dict[str, list[Key]]) -> list[tuple[str, list[Key]]]:
    """For each thread that gets any items, its worker and its assignment."""
    return [
        (worker.name, keys)
        for worker in pool.workers
        for thread in range(worker.threads)
        if (keys := owned[worker.name][thread :: worker.threads])
    ]


def drop_moved(pool: Pool, keys: Sequence[Key], owned: dict[str, list[Key]]) -> None:
    for worker, own in owned.items():
        if moved := pool.held[worker].intersection(keys).difference(own):
            pool.held[worker] -= moved
            pool.gather([pool.submit(worker, Store.drop, Local.STORE, sorted(moved))])


def keep_all(
    pool: Pool, tasks: Sequence[tuple[str, Key, Handle[None]]], progress: Reporter = None
) -> None:
    """Wait for tasks that each put a key on a worker, and remember those that did."""
    try:
        if tasks:
            pool.gather([handle for _, _, handle in tasks], progress)
    finally:
        for worker, key, handle in tasks:
            if pool.succeeded(handle):
                pool.held[worker].add(key)
