"""Making sure that workers hold the blocks that a step needs. What a worker lacks is rebuilt."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from daskforest.binning.blocks import bin_streams, make_blocks
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import used_rows
from daskforest.binning.schema import Schema
from daskforest.cluster.pool import Handle, Local, Pool, Worker
from daskforest.cluster.store import Key, Store, StoreLimit, fetch
from daskforest.sources.partitions import Partition, coalesced
from daskforest.stages.shared.tables import PartitionedTable, Reader


@dataclass(frozen=True)
class Binning:
    """How a worker turns any partition into blocks."""

    reader: Reader
    roles: Roles
    schema: Schema
    block_rows: int
    limit: StoreLimit


def used_streams(reader: Reader, roles: Roles, partition: Partition, frame: Any) -> list[Any]:
    streams = zip(reader.streams(partition, frame), reader.selections, strict=True)
    return [
        coalesced(used_rows(stream, roles), selection.batch_rows) for stream, selection in streams
    ]


def _load(
    partition: Partition, frame: Any, store: Store, key: Key, binning: Binning, first_row: int
) -> None:
    streams = used_streams(binning.reader, binning.roles, partition, frame)
    binned = bin_streams(streams, binning.schema, partition.rows, Counter())
    blocks = make_blocks(
        binned, binning.roles, binning.schema.target, first_row, binning.block_rows
    )
    store.put(key, blocks, binning.limit)
    pa.default_memory_pool().release_unused()  # Growth cannot reuse what Arrow keeps for later.


def keep_all(
    pool: Pool, tasks: Sequence[tuple[str, Key, Handle]], progress: Callable[[float], None] | None
) -> None:
    """Wait for tasks that each put a key on a worker, and remember those that did."""
    try:
        if tasks:
            pool.gather([handle for _, _, handle in tasks], progress)
    finally:
        for worker, key, handle in tasks:
            if pool.succeeded(handle):
                pool.held[worker].add(key)


@dataclass
class BinnedTable:
    """A table's used rows as blocks on the workers."""

    kind: str
    table: PartitionedTable
    binning: Binning
    first_rows: dict[int, int]  # by partition; only those with used rows
    _copied: bool = field(default=False, init=False)

    def key(self, partition: int) -> Key:
        return self.kind, partition

    @property
    def keys(self) -> list[Key]:
        return [self.key(index) for index in self.first_rows]

    def shares(
        self, pool: Pool, progress: Callable[[float], None] | None = None
    ) -> list[tuple[str, list[Key]]]:
        """For each thread that gets any, its worker and its partitions, all loaded."""
        owned = self._assign(pool)
        if not self._copied:
            self._drop_others(pool, owned)
        missing = [(w, key) for w, keys in owned.items() for key in keys if key not in pool.held[w]]
        binning = pool.broadcast(self.binning) if missing else None
        tasks = []
        for worker, key in missing:
            partition, first_row = self.table.partitions[key[1]], self.first_rows[key[1]]
            arguments = (Local.STORE, key, binning, first_row)
            tasks.append(
                (worker, key, self.table.submit(pool, worker, _load, partition, *arguments))
            )
        keep_all(pool, tasks, progress)
        shares = [
            (worker.name, owned[worker.name][thread :: worker.threads])
            for worker in pool.workers
            for thread in range(worker.threads)
        ]
        return [(worker, keys) for worker, keys in shares if keys]

    def _assign(self, pool: Pool) -> dict[str, list[Key]]:
        """Partitions stay where they are, as far as that leaves the work even."""
        owned: dict[str, list[Key]] = {worker.name: [] for worker in pool.workers}
        each = len(self.first_rows) / len(pool.threads)

        def load(worker: Worker) -> float:
            return (len(owned[worker.name]) + 0.5) / worker.threads

        homeless: list[Key] = []
        for key in self.keys:
            holders = [
                w
                for w in pool.workers
                if key in pool.held[w.name] and len(owned[w.name]) < math.ceil(each * w.threads)
            ]
            (owned[min(holders, key=load).name] if holders else homeless).append(key)
        for key in homeless:
            owned[min(pool.workers, key=load).name].append(key)
        return owned

    def _drop_others(self, pool: Pool, owned: dict[str, list[Key]]) -> None:
        for worker, keys in owned.items():
            if moved := pool.held[worker].intersection(self.keys).difference(keys):
                pool.held[worker] -= moved
                pool.gather([pool.submit(worker, Store.drop, Local.STORE, sorted(moved))])

    def copy_everywhere(self, pool: Pool) -> None:
        self._copied = True
        tasks = []
        for owner, keys in self.shares(pool):
            for key in keys:
                lacking = [w.name for w in pool.workers if key not in pool.held[w.name]]
                blocks = pool.submit(owner, fetch, Local.STORE, key) if lacking else None
                arguments = (Store.put, Local.STORE, key, blocks, self.binning.limit)
                tasks += [(worker, key, pool.submit(worker, *arguments)) for worker in lacking]
        keep_all(pool, tasks, None)
