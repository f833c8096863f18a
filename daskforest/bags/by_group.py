"""Bags of whole groups, so that a row that is out of bag has no neighbours in the bag."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.bags.by_row import ByRow
from daskforest.kernels.binning import hash_texts
from daskforest.sources.values import encode_labels


@dataclass(frozen=True)
class ByGroup(ByRow):
    def keys(self, table: pa.Table, first_row: int) -> Array:
        (name,) = self.columns
        hashes, missing = group_hashes(table[name])
        return np.where(missing, np.arange(first_row, first_row + len(table)), hashes)


def group_hashes(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """Each row's hash, which does not depend on its value's type, and whether it is missing."""
    labels, indices = encode_labels(column)
    # Libraries turn dates into timestamps unasked.
    texts = pc.replace_substring(labels, " 00:00:00", "")
    _, offsets, data = texts.buffers()
    hashes = np.empty(len(texts), np.int64)
    starts = np.frombuffer(offsets, np.int64)[texts.offset :]
    hash_texts(starts, np.frombuffer(data or b"", np.uint8), hashes)
    return hashes[indices], labels.is_null().to_numpy(zero_copy_only=False)[indices]
