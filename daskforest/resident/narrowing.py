"""Some columns of a binned table, copied from its blocks without reading the source again."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.schema import NumericInput, Schema, padded_width
from daskforest.cluster.placement import keep_all
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store, StoreLimit
from daskforest.kernels.layout import MISSING
from daskforest.resident.blocks import BinnedTable, BlockReader, TableView
from daskforest.resident.prepared import Prepared


@dataclass(frozen=True)
class Narrowing:
    """How the bins of one schema become those of a narrower one."""

    columns: Array  # of the wider table, for each of the narrower
    without_raw: list[int]  # the narrower table's inputs that keep only whether a value is there

    @classmethod
    def between(cls, whole: Schema, narrow: Schema) -> "Narrowing":
        """`narrow` comes from `whole` by Schema.with_only and Schema.without_raw."""
        positions = {name: position for position, name in enumerate(whole.names)}
        without_raw = [
            position
            for position, column in enumerate(narrow.inputs)
            if isinstance(column, NumericInput) and not column.raw
        ]
        return cls(whole.columns_of(positions[name] for name in narrow.names), without_raw)

    def apply(self, block: Block) -> Block:
        bins = np.zeros((len(block), padded_width(len(self.columns))), np.uint8)
        bins[:, : len(self.columns)] = block.bins.take(self.columns, axis=1)
        for position in self.without_raw:
            bins[:, position] = np.where(bins[:, position] == MISSING, MISSING, 0)
        return Block(block.first, bins, block.target, block.weight, block.keys, marks=block.marks)


class _NarrowTable(BinnedTable):
    """For growing and judging trees. Its counts and profile remain those of the whole table."""

    def __init__(self, whole: BinnedTable, narrowing: Narrowing, limit: StoreLimit) -> None:
        super().__init__(whole.counted, (part for _, part in whole.keys), whole.block_rows)
        self.profile = whole.profile
        self._whole = whole
        self._narrowing = narrowing
        self._limit = limit

    def fill(self, pool: Pool, wanted: dict[str, list[Key]], from_holders: bool) -> None:
        sources = dict(zip(self.keys, self._whole.keys, strict=True))
        missing = {w: [k for k in keys if k not in pool.held[w]] for w, keys in wanted.items()}
        needed = {worker: [sources[key] for key in keys] for worker, keys in missing.items()}
        self._whole.fill(pool, needed, from_holders=True)
        how = self._narrowing, self._limit
        tasks = [
            (worker, key, pool.submit(worker, _narrow, Local.STORE, sources[key], key, *how))
            for worker, keys in missing.items()
            for key in keys
        ]
        keep_all(pool, tasks)


def _narrow(store: Store, source: Key, key: Key, narrowing: Narrowing, limit: StoreLimit) -> None:
    store.put(key, map(narrowing.apply, store.get([source])), limit)


@contextmanager
def narrowed(pool: Pool, prepared: Prepared, schema: Schema) -> Iterator[Prepared]:
    """The rows as a narrower schema bins them. After a failure they go with the pool."""
    if schema.inputs == prepared.schema.inputs:
        yield prepared
        return
    limit = prepared.budget.block_limit
    narrowing = Narrowing.between(prepared.schema, schema)
    training = _NarrowTable(prepared.training, narrowing, limit(False))
    validation = prepared.validation and _NarrowTable(prepared.validation, narrowing, limit(True))
    yield replace(prepared, schema=schema, training=training, validation=validation)
    pool.drop("dropping inputs", training.keys + (validation.keys if validation else []))


def blank_raw(tables: Prepared, name: str) -> None:
    """Hide an input's own value in a trial's training and validation rows, as they are read."""
    schema = tables.schema.without_raw(name)
    narrowing = Narrowing.between(tables.schema, schema)

    def view(table: BinnedTable) -> BinnedTable:
        read = partial(_read_narrowed, table.read, narrowing)
        return TableView(table, table.counted, table.keys, read)

    tables.schema = schema
    tables.training = view(tables.training)
    tables.validation = view(tables.judged)


def _read_narrowed(
    read: BlockReader, narrowing: Narrowing, store: Store, keys: list[Key]
) -> Iterator[Block]:
    return map(narrowing.apply, read(store, keys))
