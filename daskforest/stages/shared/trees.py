"""Making sure that every worker holds a forest's trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store, StoreLimit
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.tree import Tree
from daskforest.stages.shared.blocks import keep_all

_PARCEL_BYTES = 16 << 20


class SharedTrees:
    """A forest's trees, sent to each worker once, in parcels that any worker can hold."""

    def __init__(self, kind: str, trees: PackedTrees, limit: StoreLimit) -> None:
        self._trees, self._keeping, self.leaves = trees, limit, trees.leaves
        self._parcels: dict[Key, range] = {}
        start = size = 0
        for index, tree_bytes in enumerate(trees.sizes, 1):
            size += tree_bytes
            if size >= _PARCEL_BYTES or index == len(trees):
                self._parcels[kind, start] = range(start, index)
                start, size = index, 0

    def share(self, pool: Pool) -> list[Key]:
        for key, indices in self._parcels.items():
            if lacking := [w.name for w in pool.workers if key not in pool.held[w.name]]:
                parcel = pool.send(lacking[0], TreeGroup([self._trees[index] for index in indices]))
                arguments = (_keep_parcel, Local.STORE, key, parcel, self._keeping)
                keep_all(pool, [(w, key, pool.submit(w, *arguments)) for w in lacking], None)
        return list(self._parcels)

    def drop(self, pool: Pool) -> None:
        pool.drop(list(self._parcels))


@dataclass(frozen=True)
class TreeGroup:
    trees: list[Any]


def _keep_parcel(store: Store, key: Key, parcel: TreeGroup, limit: StoreLimit) -> None:
    store.put(key, parcel.trees, limit)


@dataclass(frozen=True)
class HeldTrees:
    """A worker's view of shared trees. Each call decodes them anew, one at a time."""

    store: Store
    keys: list[Key]

    def __call__(self, first: int = 0, step: int = 1) -> Iterator[Tree]:
        for index, packed in enumerate(self.store.get(self.keys)):
            if index % step == first:
                yield Tree.decode(packed.data)
