"""The counts of new rows by which drift is told: in a dozen groups of bins, and by level.

Up to ten groups hold consecutive bins, with about as many training rows each. Levels without a
bin of their own, unseen or pooled, are the next group, and missing values are the last. A category
of more than ten levels is also counted by level.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.schema import CategoricalInput
from daskforest.evaluation.drift.dates import DateRange, date_range
from daskforest.evaluation.fit.mean_prediction import PredictionSums
from daskforest.kernels.binning import count_bins
from daskforest.kernels.layout import BINS, MISSING
from daskforest.model.record import Model

VALUE_GROUPS = 10
GROUPS = VALUE_GROUPS + 2
# The last two of any row of counts by group.
OTHER_GROUP = -2
MISSING_GROUP = -1
_INPUTS_AT_ONCE = 128  # so that their counts by bin stay in cache


@dataclass(frozen=True)
class GroupCounts:
    """The counts of some rows. They add up exactly in any order."""

    by_group: Array = field(default_factory=lambda: np.zeros((1, GROUPS), np.int64))
    by_level: Array = field(default_factory=lambda: np.zeros((1, BINS), np.int64))
    predictions: PredictionSums = field(default_factory=PredictionSums)
    outside: Counter[int] = field(default_factory=Counter)  # by input, dates beyond their range

    def __add__(self, other: "GroupCounts") -> "GroupCounts":
        return GroupCounts(
            self.by_group + other.by_group,
            self.by_level + other.by_level,
            self.predictions + other.predictions,
            self.outside + other.outside,
        )


@dataclass(frozen=True)
class BinGroups:
    """How the rows that a model predicts are counted."""

    of_bin: Array  # uint8[inputs, BINS]: each bin's group
    by_level: Array  # bool[inputs]: those that have a row in GroupCounts.by_level
    dates: dict[int, DateRange]  # by input

    @classmethod
    def from_model(cls, model: Model) -> "BinGroups | None":
        """None for a model without training counts."""
        if model.training_counts is None:
            return None
        by_bin = model.training_counts.by_bin()
        inputs = model.schema.inputs
        pooled = np.zeros(by_bin.shape, bool)
        dates = {}
        for place, column in enumerate(inputs):
            if isinstance(column, CategoricalInput) and column.pooled:
                pooled[place, len(column.unordered.levels)] = True
            if ordinary := date_range(column, model.remembered.time):
                dates[place] = ordinary
        of_bin = np.full(by_bin.shape, GROUPS + MISSING_GROUP, np.uint8)
        for some in _stretches(len(inputs)):
            of_bin[some, :MISSING] = _even_groups((by_bin[some] * ~pooled[some])[:, :MISSING])
        of_bin[pooled] = GROUPS + OTHER_GROUP
        many = np.count_nonzero(by_bin[:, :MISSING], axis=1) > VALUE_GROUPS
        return cls(of_bin, model.schema.categorical[: len(inputs)] & many, dates)

    def count(self, bins: Array, predictions: Iterable[Array]) -> GroupCounts:
        """The counts of a block. Its unseen levels have the bin of missing values."""
        by_group = np.empty((len(self.of_bin), GROUPS), np.int64)
        by_level = []
        for some in _stretches(len(by_group)):
            by_bin = np.zeros(self.of_bin[some].shape, np.int64)
            whole = len(by_bin) == len(by_group)  # Cutting off the padding would take a copy.
            count_bins(np.ascontiguousarray(bins if whole else bins[:, some]), by_bin)
            by_group[some] = _summed(by_bin, self.of_bin[some])
            by_level.append(by_bin[self.by_level[some]])
        return GroupCounts(by_group, np.vstack(by_level), PredictionSums.from_columns(predictions))

    def count_dates(self, table: pa.Table, alias: Callable[[str], str] = str) -> GroupCounts:
        """The dates beyond their range, among the inputs that the table has under their `alias`."""
        outside = {
            place: ordinary.rows_outside(table[alias(ordinary.column.name)])
            for place, ordinary in self.dates.items()
            if alias(ordinary.column.name) in table.schema.names
        }
        return GroupCounts(outside=Counter(outside))

    def summed(self, by_bin: Array) -> Array:
        """[inputs, GROUPS] from [inputs, BINS]."""
        return np.vstack([_summed(by_bin[s], self.of_bin[s]) for s in _stretches(len(by_bin))])


def _stretches(inputs: int) -> Iterator[slice]:
    return (slice(first, first + _INPUTS_AT_ONCE) for first in range(0, inputs, _INPUTS_AT_ONCE))


def _summed(by_bin: Array, of_bin: Array) -> Array:
    cells = of_bin + GROUPS * np.arange(len(of_bin))[:, None]
    sums = np.bincount(cells.ravel(), by_bin.ravel(), GROUPS * len(of_bin))
    return sums.reshape(-1, GROUPS).astype(np.int64)


def _even_groups(counts: Array) -> Array:
    """As binning.cuts.even_cuts, for many inputs at once: no bin counts for more than one group.

    Plain deciles would make one group of a flag that is seldom set, and miss any change in it.
    """
    heaviest = np.sort(counts)[:, : -VALUE_GROUPS - 1 : -1]
    lighter = counts.sum(axis=1, keepdims=True) - heaviest.cumsum(axis=1) + heaviest
    shares = lighter / np.arange(VALUE_GROUPS, 0, -1)
    first = np.argmax(heaviest <= shares, axis=1, keepdims=True)
    share = np.maximum(np.take_along_axis(shares, first, axis=1), 1)
    capped = np.minimum(counts, share)
    middles = capped.cumsum(axis=1) - capped / 2
    groups: Array = np.minimum(middles / share, VALUE_GROUPS - 1).astype(np.uint8)
    return groups
