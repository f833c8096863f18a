"""Some inputs of a binned table, copied from its blocks without reading the source again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.binning.schema import Schema, padded_width
from daskforest.cluster.placement import keep_all
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store, StoreLimit
from daskforest.resident.blocks import BinnedTable
from daskforest.resident.prepared import Prepared


class _NarrowTable(BinnedTable):
    """For growing and judging trees. Its counts and profile remain those of the whole table."""

    def __init__(self, whole: BinnedTable, inputs: Array, limit: StoreLimit) -> None:
        super().__init__(whole.counted, (part for _, part in whole.keys), whole.block_rows)
        self.profile = whole.profile
        self._whole = whole
        self._inputs = inputs
        self._limit = limit

    def fill(self, pool: Pool, wanted: dict[str, list[Key]], from_holders: bool) -> None:
        sources = dict(zip(self.keys, self._whole.keys, strict=True))
        missing = {w: [k for k in keys if k not in pool.held[w]] for w, keys in wanted.items()}
        needed = {worker: [sources[key] for key in keys] for worker, keys in missing.items()}
        self._whole.fill(pool, needed, from_holders=True)
        how = self._inputs, self._limit
        tasks = [
            (worker, key, pool.submit(worker, _narrow, Local.STORE, sources[key], key, *how))
            for worker, keys in missing.items()
            for key in keys
        ]
        keep_all(pool, tasks)


def _narrow(store: Store, source: Key, key: Key, inputs: Array, limit: StoreLimit) -> None:
    def narrow(block: Block) -> Block:
        bins = np.zeros((len(block), padded_width(len(inputs))), np.uint8)
        bins[:, : len(inputs)] = block.bins.take(inputs, axis=1)
        return Block(block.first, bins, block.target, block.weight, block.keys)

    store.put(key, map(narrow, store.get([source])), limit)


@contextmanager
def narrowed(pool: Pool, prepared: Prepared, inputs: Sequence[int]) -> Iterator[Prepared]:
    """The rows with only the inputs at these places. After a failure they go with the pool."""
    schema, limit = prepared.schema, prepared.budget.block_limit
    if len(inputs) == len(schema.inputs):
        yield prepared
        return
    schema, places = (
        Schema(tuple(schema.inputs[i] for i in inputs), schema.target),
        np.array(inputs),
    )
    training = _NarrowTable(prepared.training, places, limit(False))
    validation = prepared.validation and _NarrowTable(prepared.validation, places, limit(True))
    some = replace(prepared, schema=schema, training=training, validation=validation)
    yield some
    pool.drop("dropping inputs", training.keys + (validation.keys if validation else []))
