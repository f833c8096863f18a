"""The score stage, and out-of-bag predictions: both write a Parquet part for each partition."""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskforest.arrays import Array
from daskforest.binning.blocks import bin_streams
from daskforest.binning.roles import Roles
from daskforest.binning.schema import Schema
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import CHUNK_BYTES, Key, Store
from daskforest.errors import InputError, RunError
from daskforest.kernels.hashing import BAG, drawn
from daskforest.kernels.layout import KernelSettings
from daskforest.model.tree import SumScale
from daskforest.model.voting import mean_votes, output_columns, output_names
from daskforest.place import StoragePath
from daskforest.sources.columns import Column
from daskforest.sources.partitions import Partition, coalesced
from daskforest.stages.shared.blocks import used_streams
from daskforest.stages.shared.tables import PartitionedTable, Reader
from daskforest.stages.shared.trees import HeldTrees, SharedTrees

_PARTITIONS_A_THREAD = 4
_COPIED_BYTES = 32 << 20  # of ids that wait for one block's predictions
_OPEN = "open"


@dataclass(frozen=True)
class OutOfBag:
    roles: Roles
    rules: KernelSettings
    first_rows: dict[int, int]


@dataclass(frozen=True)
class Scoring:
    reader: Reader
    schema: Schema
    scale: SumScale
    copied: tuple[Column, ...]
    block_rows: int
    out_of_bag: OutOfBag | None = None

    def __post_init__(self) -> None:
        check_output_names([column.name for column in self.copied], self.schema)


def check_output_names(copied: Iterable[str], schema: Schema) -> None:
    for name in set(copied).intersection(output_names(schema.target)):
        raise InputError(
            f'Column "{name}" would be copied beside a prediction of that name. Rename it.'
        )


@dataclass(frozen=True)
class Scored:
    rows: int
    unseen: Counter[str]
    waiting: str | None  # the part's file on a worker that cannot see the folder


def part_name(index: int) -> str:
    return f"part-{index:08d}.parquet"


def score_table(
    pool: Pool,
    table: PartitionedTable,
    trees: SharedTrees,
    scoring: Scoring,
    folder: StoragePath,
    progress: Callable[[float], None],
) -> Iterator[tuple[StoragePath, Scored]]:
    """Score each partition into a part in `folder`, and yield the parts in order."""
    (folder / _OPEN).write(b"")

    def step(done: int) -> list[tuple[StoragePath, Scored]]:
        keys, sent = trees.share(pool), pool.broadcast(scoring)
        turn = list(zip(pool.threads * _PARTITIONS_A_THREAD, table.partitions[done:], strict=False))
        tasks = [table.submit(pool, w, _score, p, Local.STORE, keys, sent, folder) for w, p in turn]
        scored = pool.gather(
            tasks, lambda x: progress((done + x * len(turn)) / len(table.partitions))
        )
        places = [folder / part_name(partition.index) for _, partition in turn]
        for (worker, _), place, part in zip(turn, places, scored, strict=True):
            if part.waiting is not None:
                _fetch(pool, worker, part.waiting, place)
        return list(zip(places, scored, strict=True))

    done = 0
    while done < len(table.partitions):
        parts = pool.attempt("scoring", partial(step, done))
        yield from parts
        done += len(parts)
    (folder / _OPEN).remove()


def _fetch(pool: Pool, worker: str, name: str, place: StoragePath) -> None:
    """Copy a worker's file a chunk at a time, so that no memory has to hold it."""
    with place.writing() as file:
        for index in itertools.count():
            task = pool.submit(worker, Store.take_chunk, Local.STORE, name, index)
            (chunk,) = pool.gather([task])
            file.write(chunk)
            if len(chunk) < CHUNK_BYTES:
                break


def _is_open(folder: StoragePath) -> bool:
    """Whether this worker can see the driver's folder, and the driver still wants parts there."""
    try:
        return (folder / _OPEN).exists()
    except (OSError, InputError):
        return False


def _score(
    partition: Partition,
    frame: Any,
    store: Store,
    keys: list[Key],
    scoring: Scoring,
    folder: StoragePath,
) -> Scored:
    unseen: Counter[str] = Counter()
    tables = _scored_tables(partition, frame, HeldTrees(store, keys), scoring, unseen)
    if not _is_open(folder):
        with store.new_file("Predictions wait there for the driver.") as file:
            return Scored(_write(tables, file), unseen, file.name)
    # An abandoned attempt may still be writing, so each has a name of its own until it is whole.
    unfinished = folder / f".{uuid.uuid4().hex}"
    try:
        with unfinished.writing() as file:
            rows = _write(tables, file)
        if not (folder / _OPEN).exists():
            raise RunError(f"{folder} was removed during the run.")
        unfinished.replace(folder / part_name(partition.index))
    except BaseException:
        with suppress(OSError):
            unfinished.remove()
        raise
    return Scored(rows, unseen, None)


def _write(tables: Iterator[pa.Table], file: IO[bytes]) -> int:
    first = next(tables)
    plain = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    rows = 0
    with pq.ParquetWriter(file, first.schema, use_dictionary=plain) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows


def _scored_tables(
    partition: Partition, frame: Any, trees: HeldTrees, scoring: Scoring, unseen: Counter[str]
) -> Iterator[pa.Table]:
    """At least one table, which may be empty."""
    reader, oob, first_row = scoring.reader, scoring.out_of_bag, 0
    if oob is None:
        rows = reader.selections[0].batch_rows
        streams = [coalesced((b.table for b in s), rows) for s in reader.streams(partition, frame)]
    else:
        streams = used_streams(reader, oob.roles, partition, frame)
        first_row = oob.first_rows.get(partition.index, 0)
    copied = pa.schema([(column.name, column.type) for column in scoring.copied])
    # Every block decodes every tree, so blocks are made as large as memory allows.
    tables, bins = [copied.empty_table()], [scoring.schema.empty_bins(0)]
    size = copied_bytes = 0
    for table, binned in bin_streams(streams, scoring.schema, partition.rows, unseen):
        if size and (size + len(binned) > scoring.block_rows or copied_bytes > _COPIED_BYTES):
            yield _score_block(tables, np.concatenate(bins), first_row, trees, scoring)
            tables, bins, first_row = [], [], first_row + size
            size = copied_bytes = 0
        tables.append(_in_one_type(table.select(copied.names), copied))
        bins.append(binned)
        size, copied_bytes = size + len(binned), copied_bytes + tables[-1].nbytes
    yield _score_block(tables, np.concatenate(bins), first_row, trees, scoring)


def _in_one_type(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return table.cast(schema)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"The columns to copy ({', '.join(schema.names)}) have different types in different "
            f"files, and no one type holds them exactly: {error}. Rewrite the files with one type."
        ) from None


def _score_block(
    copied: Sequence[pa.Table], bins: Array, first_row: int, trees: HeldTrees, scoring: Scoring
) -> pa.Table:
    oob = scoring.out_of_bag

    def held_out(tree: int) -> Array:
        assert oob is not None
        return np.flatnonzero(
            drawn(oob.rules.seed, BAG, tree, first_row, len(bins), oob.rules.bag) == 0
        )

    votes = mean_votes(trees(), scoring.scale, bins, held_out if oob else None)
    unscored = np.isnan(votes[:, 0])
    target = scoring.schema.target
    text = pa.string() if target.classes is not None and target.classes.dtype == object else None
    columns = dict(zip(copied[0].column_names, pa.concat_tables(copied).columns, strict=True))
    for name, values in output_columns(target, votes).items():
        columns[name] = pa.array(values, text if values.dtype == object else None, mask=unscored)
    return pa.table(columns)
