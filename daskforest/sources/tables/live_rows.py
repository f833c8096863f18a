"""Which rows of a Parquet file are not deleted. Partitions count and number only those."""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.errors import InputError
from daskforest.sources.tables.deletes import Deletes
from daskforest.sources.tables.snapshot import DataFile


@dataclass(frozen=True)
class LiveRows:
    groups: tuple[int, ...]  # how many each row group has
    masks: dict[int, bytes]  # by row group with deletions, a bit for each stored row, compressed

    @classmethod
    def from_deleted(cls, deleted: Array, stored: Sequence[int]) -> "LiveRows":
        """From a bit for each row of the file, and the sizes of its row groups."""
        groups, masks = [], {}
        for group, (start, stop) in enumerate(pairwise([0, *accumulate(stored)])):
            live = _bits(deleted, start, stop) == 0
            groups.append(int(np.count_nonzero(live)))
            if groups[-1] < len(live):
                masks[group] = zlib.compress(np.packbits(live, bitorder="little").tobytes(), 1)
        return cls(tuple(groups), masks)

    def within(self, start: int, stop: int) -> "LiveRows":
        edges = [0, *accumulate(self.groups)]
        own = {
            g: mask for g, mask in self.masks.items() if edges[g] < stop and start < edges[g + 1]
        }
        return replace(self, masks=own)

    def among(self, group: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Takes a row group's batches from its start."""
        if group not in self.masks:
            yield from batches
            return
        mask, at = pa.py_buffer(zlib.decompress(self.masks[group])), 0
        for batch in batches:
            yield batch.filter(pa.Array.from_buffers(pa.bool_(), len(batch), [None, mask], 0, at))
            at += len(batch)


def _bits(packed: Array, start: int, stop: int) -> Array:
    bits = np.unpackbits(packed[start // 8 : -(-stop // 8)], bitorder="little")
    return bits[start % 8 :][: stop - start]


def live_rows(
    files: Sequence[DataFile], groups: Mapping[str, Sequence[int]]
) -> dict[str, LiveRows]:
    """By path, for those with deletions. `groups` has the sizes of their row groups."""
    # One delete file may be about many data files, and is read once for all.
    concerned: dict[Deletes, set[str]] = {}
    for file in files:
        for deletes in file.deletes:
            concerned.setdefault(deletes, set()).add(file.path)
    last = {path: deletes for deletes, paths in concerned.items() for path in paths}
    sizes = {path: sum(groups[path]) for path in last}
    deleted: dict[str, Array] = {}
    found = {}
    for deletes, paths in concerned.items():
        try:
            for path, rows in deletes.positions(paths):
                if not 0 <= rows.min() <= rows.max() < sizes[path]:
                    raise ValueError(f"it names a row that {path} does not have")
                if path not in deleted:
                    deleted[path] = np.zeros(-(-sizes[path] // 8), np.uint8)
                np.bitwise_or.at(deleted[path], rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        except InputError:
            raise
        except (OSError, ValueError, KeyError, pa.ArrowException) as error:
            raise InputError(
                f"The deleted rows of {min(paths)} cannot be read from {deletes.name}: "
                f"{str(error).rstrip('.')}. Repair the table, or read another version."
            ) from error
        for path in paths & deleted.keys():
            if last[path] == deletes:
                found[path] = LiveRows.from_deleted(deleted.pop(path), groups[path])
    return found
