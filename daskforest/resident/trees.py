"""A forest's trees on every worker."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from daskforest.cluster.placement import keep_all
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store, StoreLimit
from daskforest.model.record import Model
from daskforest.model.tree import PackedTree, Tree
from daskforest.resident.budget import Budget

_GROUP_BYTES = 16 << 20


@dataclass(frozen=True)
class TreeGroup:
    """Trees that are sent together."""

    trees: list[PackedTree]

    def keep(self, store: Store, key: Key, limit: StoreLimit) -> None:
        store.put(key, self.trees, limit)


@dataclass(frozen=True)
class HeldTrees:
    """A worker's view of shared trees. Each call decodes them anew, one at a time."""

    store: Store
    keys: list[Key]

    def __call__(self, numbers: range | None = None) -> Iterator[Tree]:
        for number, packed in enumerate(self.store.get(self.keys)):
            if numbers is None or number in numbers:
                yield Tree.decode(packed.data)


class SharedTrees:
    """Resident, with a task for each thread, which takes some of the trees."""

    def __init__(self, model: Model, budget: Budget) -> None:
        self.trees, self._limit = model.trees, budget.tree_limit(sum(model.trees.sizes))
        self.groups: dict[Key, range] = {}
        # Two models may share a fingerprint and still store their sums in other units.
        kind = f"trees {uuid.uuid4().hex}"
        start = size = 0
        for stop, tree_bytes in enumerate(self.trees.sizes, 1):
            size += tree_bytes
            if size >= _GROUP_BYTES or stop == len(self.trees):
                self.groups[kind, start] = range(start, stop)
                start, size = stop, 0

    def broadcast(self, pool: Pool) -> list[Key]:
        """In a step: make sure that every worker holds the trees."""
        for key, numbers in self.groups.items():
            if lacking := [w.name for w in pool.workers if key not in pool.held[w.name]]:
                group = pool.send(lacking[0], TreeGroup([self.trees[n] for n in numbers]))
                arguments = (group, Local.STORE, key, self._limit)
                keep_all(
                    pool, [(w, key, pool.submit(w, TreeGroup.keep, *arguments)) for w in lacking]
                )
        return list(self.groups)

    def place(self, pool: Pool) -> list[tuple[str, tuple[list[Key], range]]]:
        keys, threads = self.broadcast(pool), pool.threads
        numbers = range(len(self.trees))
        return [(w, (keys, numbers[i :: len(threads)])) for i, w in enumerate(threads)]

    @staticmethod
    def read(store: Store, address: tuple[list[Key], range]) -> Iterable[Tree]:
        return HeldTrees(store, address[0])(address[1])


@contextmanager
def shared_trees(
    pool: Pool, model: Model, budget: Budget, growing: bool = True
) -> Iterator[SharedTrees]:
    """After a failure they go with the pool."""
    budget.require_tree(max(model.trees.leaves), model.scale.lanes, growing)
    shared = SharedTrees(model, budget)
    yield shared
    pool.drop("dropping trees", list(shared.groups))
