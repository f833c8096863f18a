"""The sums of the target by level and fold, for the commonest levels of a category.

A table may have more levels than memory holds. So one pass counts rows in buckets of the levels'
hashes, and a second keeps the levels whose buckets are fullest. A level's rank is then the same in
every partition, so a level that is kept in the end was kept throughout, and its sums are whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.bags import label_hashes
from daskforest.binning.schema import FOLDS
from daskforest.sources.values import encode_labels

_LEVELS_OF_AN_INPUT = 1 << 17
_LEVELS_OF_A_MODEL = 1 << 18
_FEWEST_LEVELS = 1 << 10  # of an input, however many inputs share the model's
_BYTES_A_LEVEL = 96  # of text, on average
_BUCKETS_OF_A_MODEL = 1 << 21
_FEWEST_BUCKETS = 1 << 13
_BUCKETS_A_ROW = 4
_LANES = 2 * FOLDS + 1


@dataclass(frozen=True)
class RowLevels:
    """The levels of a batch of rows."""

    labels: pa.Array
    hashes: Array  # of the labels
    present: Array  # bool[rows]: whether the row has a level
    indices: Array  # among the labels, for each row that has one

    @classmethod
    def from_column(cls, column: pa.ChunkedArray) -> "RowLevels":
        labels, indices = encode_labels(column)
        present = labels.is_valid().to_numpy(zero_copy_only=False)[indices]
        used, indices = np.unique(indices[present], return_inverse=True)
        labels = labels.take(used)
        return cls(labels, label_hashes(labels), present, indices)

    def count(self, buckets: Array) -> None:
        """Add each row to the bucket of its level."""
        np.add.at(buckets, self.hashes % len(buckets), np.bincount(self.indices))


def bucket_count(rows: int, inputs: int) -> int:
    """How many buckets each of so many inputs has, in a table of so many rows."""
    return min(_BUCKETS_A_ROW * rows, max(_BUCKETS_OF_A_MODEL // inputs, _FEWEST_BUCKETS))


@dataclass(frozen=True)
class LevelSums:
    """Integer sums, which do not depend on the order in which rows are added."""

    labels: pa.Array
    hashes: Array
    # int64[levels, lanes]: the weight in each fold, the weighted target in each fold, and the rows
    cells: Array

    @classmethod
    def empty(cls) -> "LevelSums":
        cells = np.zeros((0, _LANES), np.int64)
        return cls(pa.array([], pa.large_string()), np.empty(0, np.int64), cells)

    @classmethod
    def from_rows(
        cls, levels: RowLevels, folds: Array, weights: Array, targets: Array
    ) -> "LevelSums":
        """`weights` and the weighted `targets` are integers."""
        cells = np.zeros((len(levels.labels), _LANES), np.int64)
        places = levels.indices * _LANES + folds[levels.present]
        np.add.at(cells.ravel(), places, weights[levels.present])
        np.add.at(cells.ravel(), places + FOLDS, targets[levels.present])
        cells[:, -1] = np.bincount(levels.indices)
        return cls(levels.labels, levels.hashes, cells)

    @property
    def weights(self) -> Array:
        return self.cells[:, :FOLDS]

    @property
    def targets(self) -> Array:
        return self.cells[:, FOLDS:-1]

    @property
    def rows(self) -> Array:
        return self.cells[:, -1]

    def commonest_first(self) -> "LevelSums":
        """The same sums by falling rows, with ties in code point order."""
        table = pa.table({"rows": self.rows, "label": self.labels})
        order = pc.sort_indices(table, [("rows", "descending"), ("label", "ascending")]).to_numpy()
        return LevelSums(self.labels.take(order), self.hashes[order], self.cells[order])


@dataclass(frozen=True)
class LevelLimit:
    """Which levels of one input are kept."""

    buckets: Array  # the rows in each
    most_levels: int

    def merge(self, first: LevelSums, second: LevelSums) -> LevelSums:
        """The sums of both, for the levels that are kept."""
        hashes, sources, places = np.unique(
            np.concatenate([first.hashes, second.hashes]), return_index=True, return_inverse=True
        )
        labels = pa.concat_arrays([first.labels, second.labels])
        ranked = np.argsort(-self.buckets[hashes % len(self.buckets)], kind="stable")
        lengths = pc.binary_length(labels).to_numpy()[sources[ranked]]
        # The level that passes the limit of text is kept too, so that it shuts out all after it.
        fits = np.cumsum(lengths) - lengths < _BYTES_A_LEVEL * self.most_levels
        kept = ranked[fits][: self.most_levels]
        new_places = np.full(len(hashes), len(kept))  # One more row takes the other levels.
        new_places[kept] = np.arange(len(kept))
        cells = np.zeros((len(kept) + 1, _LANES), np.int64)
        np.add.at(cells, new_places[places[: len(first.cells)]], first.cells)
        np.add.at(cells, new_places[places[len(first.cells) :]], second.cells)
        return LevelSums(labels.take(sources[kept]), hashes[kept], cells[:-1])


def level_limits(buckets: Sequence[Array]) -> list[LevelLimit]:
    """Share out the levels that a model keeps. What one input leaves goes to the others."""
    # Levels share buckets, so twice the filled buckets are allowed.
    wanted = np.array([2 * np.count_nonzero(counts) for counts in buckets])
    wanted[wanted > len(buckets[0])] = _LEVELS_OF_AN_INPUT
    allowed = np.zeros(len(buckets), np.int64)
    for served, place in enumerate(np.argsort(wanted, kind="stable")):
        share = (_LEVELS_OF_A_MODEL - allowed.sum()) // (len(buckets) - served)
        allowed[place] = max(min(wanted[place], share, _LEVELS_OF_AN_INPUT), _FEWEST_LEVELS)
    return list(map(LevelLimit, buckets, allowed.tolist()))
