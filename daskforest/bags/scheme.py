"""How bags are drawn. Growth, evaluation and out-of-bag predictions share the kernels' draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.kernels.hashing import BAG, count_draws, count_or_pass_over
from daskforest.kernels.layout import Rows


class BagScheme(Protocol):
    @property
    def columns(self) -> Sequence[str]:
        """Those that are read beside the target."""

    @property
    def fraction(self) -> float:
        """The expected number of times that a row is in a bag, before any thinning."""

    def thinning(self, class_rows: Sequence[int]) -> list[Fraction]:
        """By class, the factor that lowers `fraction`."""

    def keys(self, table: pa.Table, first_row: int) -> Array:
        """int64[rows]: rows with one key are drawn together. Empty means the row's number."""

    def thresholds(self, class_rows: Sequence[int]) -> Array:
        """int64[1 or classes, 16]: see kernels.hashing.bag_thresholds."""


@dataclass(frozen=True, eq=False)
class Bags:
    """The bags of a forest."""

    seed: int
    thresholds: Array

    def counts(self, tree: int, rows: Rows) -> Array:
        """How often each row is in the tree's bag."""
        counts = np.empty(len(rows.bins), np.uint8)
        count_draws(self.seed, BAG, tree, self.thresholds, rows, counts)
        return counts

    def standing(self, tree: int, rows: Rows) -> Array:
        """Each row's bag count, 0 if it is one of the tree's out-of-bag rows, or else PASSED_OVER.

        Out-of-bag rows are those that the bag would lack whatever their class. All that it lacks
        would be no fair sample, and the number of trees that vote on a row would tell its class.
        """
        if len(self.thresholds) == 1:
            return self.counts(tree, rows)
        counts, lowest = np.empty(len(rows.bins), np.uint8), int(self.thresholds[:, 0].min())
        count_or_pass_over(self.seed, tree, self.thresholds, lowest, rows, counts)
        return counts
