"""The sums of the target by level and fold, for the commonest levels of a category.

A table may have more levels than memory holds. So one pass estimates each level's rows in a
count-min sketch, and a second keeps the levels of the highest estimates. A level's rank is then the
same in every partition, so a level that is kept in the end was kept throughout, with all its rows.
"""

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
# A level has a bucket for each of these parts of its hash. Other levels seldom share all three.
_HASH_SHIFTS = np.array([0, 21, 42])
_BUCKETS_OF_A_MODEL = 1 << 20
_FEWEST_BUCKETS = 1 << 12
_BUCKETS_A_ROW = 2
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
        # A dictionary may hold one label twice.
        hashes, first, places = np.unique(
            label_hashes(labels.take(used)), return_index=True, return_inverse=True
        )
        return cls(labels.take(used[first]), hashes, present, places[indices])

    def count(self, sketch: Array) -> None:
        """Add each row to the buckets of its level."""
        rows = np.bincount(self.indices)
        for counts, buckets in zip(sketch, _buckets(self.hashes, sketch), strict=True):
            np.add.at(counts, buckets, rows)


def empty_sketches(rows: int, inputs: int) -> Array:
    """int64[inputs, hashes, buckets], for a table of so many rows."""
    buckets = max(_BUCKETS_OF_A_MODEL // inputs, _FEWEST_BUCKETS)
    return np.zeros((inputs, len(_HASH_SHIFTS), min(buckets, _BUCKETS_A_ROW * rows)), np.int64)


def _buckets(hashes: Array, sketch: Array) -> Array:
    """[hashes of the sketch, levels]"""
    buckets: Array = (hashes >> _HASH_SHIFTS[:, None]) % sketch.shape[1]
    return buckets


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

    sketch: Array
    most_levels: int

    def merge(self, first: LevelSums, second: LevelSums) -> LevelSums:
        """The sums of both, for the levels that are kept."""
        hashes, sources, places = np.unique(
            np.concatenate([first.hashes, second.hashes]), return_index=True, return_inverse=True
        )
        labels = pa.concat_arrays([first.labels, second.labels])
        rows = np.take_along_axis(self.sketch, _buckets(hashes, self.sketch), axis=1).min(axis=0)
        ranked = np.argsort(-rows, kind="stable")
        lengths = pc.binary_length(labels).to_numpy()[sources[ranked]]
        # The level that passes the limit of text is kept too, so that it shuts out all after it.
        fits = np.cumsum(lengths) - lengths < _BYTES_A_LEVEL * self.most_levels
        kept = ranked[fits][: self.most_levels]
        new_places = np.full(len(hashes), len(kept))  # One more row takes the other levels.
        new_places[kept] = np.arange(len(kept))
        cells = np.zeros((len(kept) + 1, _LANES), np.int64)
        cells[new_places[places[: len(first.cells)]]] = first.cells
        cells[new_places[places[len(first.cells) :]]] += second.cells
        return LevelSums(labels.take(sources[kept]), hashes[kept], cells[:-1])


def level_limits(sketches: Array) -> list[LevelLimit]:
    """Share out the levels that a model keeps. What one input leaves goes to the others."""
    # Until half of the buckets are filled, there are fewer than two levels for each that is.
    wanted = np.array([2 * np.count_nonzero(sketch[0]) for sketch in sketches])
    wanted[wanted > sketches.shape[2]] = _LEVELS_OF_AN_INPUT
    allowed = np.zeros(len(sketches), np.int64)
    for served, place in enumerate(np.argsort(wanted, kind="stable")):
        share = (_LEVELS_OF_A_MODEL - allowed.sum()) // (len(sketches) - served)
        allowed[place] = max(min(wanted[place], share, _LEVELS_OF_AN_INPUT), _FEWEST_LEVELS)
    return list(map(LevelLimit, sketches, allowed.tolist()))
