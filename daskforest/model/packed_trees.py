"""A list of packed trees that may be larger than memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from daskforest.errors import in_temporary_folder
from daskforest.model.tree import PackedTree, Tree

_MEMORY_BYTES = 128 << 20
_DECODED_BYTES = 128 << 20


class PackedTrees:
    """Trees in forest order. Beyond a certain size they move to a temporary file."""

    def __init__(self, trees: Iterable[PackedTree] = ()) -> None:
        self.digests: list[bytes] = []
        self.leaves: list[int] = []
        self.sizes: list[int] = []
        self._offsets = [0]
        self._file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._lock = threading.Lock()
        self._decoded: dict[int, Tree] = {}
        weakref.finalize(self, self._file.close)
        self.extend(trees)

    def extend(self, trees: Iterable[PackedTree]) -> None:
        for tree in trees:
            with self._lock, in_temporary_folder():
                self._file.seek(self._offsets[-1])
                self._file.write(tree.data)
                self._file.flush()
            self._offsets.append(self._offsets[-1] + len(tree.data))
            self.digests.append(tree.digest)
            self.leaves.append(tree.leaves)
            self.sizes.append(len(tree.data))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> PackedTree:
        with self._lock:
            self._file.seek(self._offsets[index])
            data = self._file.read(self.sizes[index])
        return PackedTree(data, self.digests[index], self.leaves[index])

    def __iter__(self) -> Iterator[PackedTree]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedTrees, (list(self),)

    def decoded(self) -> Iterator[Tree]:
        """Decoding costs more than predicting a few rows, so the first trees stay decoded."""
        room = _DECODED_BYTES
        for index in range(len(self)):
            tree = self._decoded.get(index) or Tree.decode(self[index].data)
            room -= _walkable_bytes(tree)
            if room >= 0:
                self._decoded[index] = tree
            yield tree


def _walkable_bytes(tree: Tree) -> int:
    """About what a tree takes once prediction has filled in its routes and sums."""
    lanes: int = tree.leaf_sums.shape[1]
    return len(tree.feature) * (32 + 12 * lanes) + 2 * tree.subsets.nbytes + (20 << 10)
