"""A source table, opened with the workers' help and cut into partitions for them."""

import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import pyarrow as pa

from daskforest.cluster.pool import Handle, Pool, T
from daskforest.cluster.store import Store
from daskforest.config import ClusterOptions, ReadOptions
from daskforest.resident.budget import Budget
from daskforest.sources.columns import Column, describe
from daskforest.sources.fragments import Fragment, NameCheck
from daskforest.sources.frames import as_table, inspect_frame, is_dask_frame
from daskforest.sources.partitions import Partition, plan_partitions
from daskforest.sources.projection import Projection
from daskforest.sources.reading import ModelReading
from daskforest.sources.source import Reader, Source, file_fragments, filtered, read_filters
from daskforest.sources.tables.reader import table_fragments
from daskforest.sources.tables.snapshot import Snapshot

Piece: TypeAlias = tuple[Partition, Any]  # with its frame, or None if it is of files
Turn: TypeAlias = list[tuple[str, Partition]]  # some partitions, each after its worker


@dataclass
class _DaskPartition:
    delayed: Any
    computed: Handle[object] | None


def is_partitioned(data: Any) -> bool:
    """A Dask frame, or the partitions that an estimator has made of its arguments."""
    return hasattr(type(data), "to_delayed")


def is_in_memory(data: Any) -> bool:
    return not isinstance(data, str | Snapshot) and not is_partitioned(data)


def open_source(
    pool: Pool,
    data: Any,
    options: ReadOptions,
    name: str,
    used: Callable[[str], bool] = lambda _: True,
    check: NameCheck | None = None,
) -> Source:
    """Look at a location, a snapshot or a frame. A Dask frame computes only `used` columns."""
    filters = read_filters(options)
    if isinstance(data, str):
        fragments = file_fragments(data, filters, options, partial(_inspect, pool), check)
        if isinstance(options, ModelReading):
            fragments = list(map(options.file, fragments))
        source = Source(data, fragments)
    elif isinstance(data, Snapshot):
        fragments = table_fragments(data, filters, partial(_inspect, pool))
        source = Source(data.location, fragments, version=data.version)
    elif is_partitioned(data):
        tested = {found.name for found in filters}
        source = _open_dask_frame(
            pool, data, name, options, lambda c: c in tested or used(c) or used(c.strip())
        )
    else:
        table = as_table(data)
        unused = {c.strip() for c in table.column_names if not (used(c) or used(c.strip()))}
        source = Source(name, [_inspect_frame(table, name, options, unused)], [table])
    return filtered(source, filters)


def _inspect_frame(
    frame: Any, name: str, options: ReadOptions, unused: Container[str] = ()
) -> Fragment:
    fragment = inspect_frame(table := as_table(frame), name)
    return options.frame(fragment, table, unused) if isinstance(options, ModelReading) else fragment


def _inspect(
    pool: Pool, task: Callable[[list[T]], list[Fragment]], items: list[T]
) -> list[Fragment]:
    size = -(-len(items) // len(pool.threads))
    runs = [items[start : start + size] for start in range(0, len(items), size)]
    return [fragment for run in pool.map("reading footers", task, runs) for fragment in run]


def _open_dask_frame(
    pool: Pool, data: Any, name: str, options: ReadOptions, used: Callable[[str], bool]
) -> Source:
    unused = (
        [column for column in data.columns if not used(str(column))] if is_dask_frame(data) else []
    )
    delayed = (data.drop(columns=unused) if unused else data).to_delayed()
    frames = list(map(_DaskPartition, delayed, pool.compute(delayed)))

    def step() -> list[Fragment]:
        turns = zip(frames, itertools.cycle(pool.threads))
        return pool.gather(
            [
                pool.submit(w, _inspect_frame, frame.computed, f"{name}, partition {i}", options)
                for i, (frame, w) in enumerate(turns)
            ]
        )

    # Options may name the others, and messages suggest them.
    others = tuple(describe(str(column), pa.null()) for column in unused)
    fragments = pool.attempt("computing the frame", step)
    return Source(name, [replace(f, columns=f.columns + others) for f in fragments], frames)


@dataclass(frozen=True)
class PartitionedTable:
    """Resident, with a task for each partition."""

    source: Source
    partitions: list[Partition]
    budget: Budget

    @classmethod
    def from_source(
        cls, source: Source, budget: Budget, options: ClusterOptions, inputs: int
    ) -> "PartitionedTable":
        rows = options.partition_rows or budget.partition_rows(source.rows)
        # Read in several streams, a partition is binned whole, so its size must be bounded.
        bounded = inputs > source.columns_at_once
        if bounded:
            rows = min(rows, budget.partition_rows(source.rows))
        most_cuts = None if bounded or options.partition_rows else budget.threads
        return cls(source, plan_partitions(source.fragments, rows, most_cuts), budget)

    def reader(self, always: Sequence[Column], inputs: Sequence[Column] = ()) -> Reader:
        """Every stream has the `always` columns, and some of the inputs."""
        return self.aliased_reader({c.name: c for c in always}, {c.name: c for c in inputs})

    def aliased_reader(self, always: dict[str, Column], inputs: dict[str, Column]) -> Reader:
        """The same, with the columns under the names that they are to have."""
        # Those that read one stored column stay together, so that it is fetched once.
        places = {name: i for i, name in enumerate(dict.fromkeys(c.name for c in inputs.values()))}
        step = self.source.columns_at_once
        streams = [dict(always) for _ in range(0, max(len(places), 1), step)]
        for alias, column in inputs.items():
            streams[places[column.name] // step][alias] = column
        conditions, rows = self.source.conditions, self.budget.batch_rows
        return Reader(
            tuple(
                Projection(tuple(s.values()), conditions, rows(len(s)), tuple(s)) for s in streams
            )
        )

    def piece(self, pool: Pool, worker: str, partition: Partition) -> Piece:
        """The argument of a task on that worker."""
        frame = None if partition.frame is None else self.source.frames[partition.frame]
        if isinstance(frame, _DaskPartition):
            return partition, frame.computed or pool.compute([frame.delayed])[0]
        if frame is None:
            return partition, None
        (segment,) = partition.segments
        sent = pool.send(worker, frame.slice(segment.start, partition.rows))
        return replace(partition, segments=(replace(segment, start=0, stop=partition.rows),)), sent

    def place(self, pool: Pool) -> list[tuple[str, Piece]]:
        turns = zip(self.partitions, itertools.cycle(pool.threads))
        return [(worker, self.piece(pool, worker, partition)) for partition, worker in turns]

    def in_turns(
        self,
        pool: Pool,
        doing: str,
        work: Callable[[Turn, Callable[[float], None]], list[T]],
        progress: Callable[[float], None],
        partitions_a_thread: int,
    ) -> Iterator[T]:
        """Each partition's result, in order. Only a turn's results ever wait on the workers.

        `work` gets a turn and a reporter of its progress, and is called again if a worker is lost.
        """

        def next_turn(done: int) -> list[T]:
            workers = pool.threads * partitions_a_thread
            turn = list(zip(workers, self.partitions[done:], strict=False))
            return work(turn, lambda x: progress((done + x * len(turn)) / len(self.partitions)))

        done = 0
        while done < len(self.partitions):
            results = pool.attempt(doing, partial(next_turn, done))
            yield from results
            done += len(results)

    @staticmethod
    def read(store: Store, piece: Piece) -> Iterable[Piece]:
        return [piece]

    @property
    def is_dask_frame(self) -> bool:
        return any(isinstance(frame, _DaskPartition) for frame in self.source.frames[:1])

    def release_frames(self) -> None:
        """Free the workers of a Dask frame. A partition that is needed again is computed again."""
        for frame in self.source.frames if self.is_dask_frame else ():
            frame.computed = None
