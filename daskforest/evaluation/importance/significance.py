"""The sampling error of Unbiased, from each row's part in it, summed in buckets of rows or groups.

The buckets add up to the column and are close to independent, so their squares give its variance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.evaluation.importance.unbiased import child_tallies
from daskforest.evaluation.statistic import RoutedTree
from daskforest.kernels.statistics.contrasts import BUCKET_BITS, add_scores, fill_factors

BUCKETS = 1 << BUCKET_BITS
INPUT_BYTES = 8 * BUCKETS


@dataclass(frozen=True, eq=False)
class BucketScores:
    """A statistic of the trees whose tallies it has. Its result is [bucket, input]."""

    trees: dict[int, Array]  # as in UnbiasedSums
    inputs: range

    def nbytes(self, leaves: Sequence[int]) -> int:
        return INPUT_BYTES * len(self.inputs)

    def chunk(self, block: Block) -> "_Buckets":
        # The last column takes the inputs that are left for other passes.
        return _Buckets(self, np.zeros((BUCKETS, len(self.inputs) + 1)))

    def merge(self, parts: Sequence[Array]) -> Array:
        return sum(parts[1:], parts[0])

    def finish(self, total: Array) -> Array:
        return total[:, :-1]


@dataclass(frozen=True)
class _Buckets:
    statistic: BucketScores
    buckets: Array

    def add(self, routed: RoutedTree) -> None:
        tree, values, settings = routed.tree, routed.means, routed.settings
        leaf_sums, inputs = self.statistic.trees[routed.number], self.statistic.inputs
        tallies, _, size = child_tallies(tree, values, leaf_sums, settings.grouping)
        if not size or not len(tallies):
            return
        columns = np.full(settings.inputs, len(inputs), np.uint32)
        columns[inputs.start : inputs.stop] = np.arange(len(inputs))
        factors = np.zeros((len(tree.feature), leaf_sums.shape[1]))
        above = np.zeros((len(factors), 2), np.uint32)
        fill_factors(routed.inputs, values, tallies, columns, above, factors)
        rows = routed.rows, *routed.held_out, settings.class_weights, settings.mean
        add_scores(above, factors, *rows, self.buckets)

    def result(self) -> Array:
        return self.buckets


def with_significance(
    importance: pd.DataFrame, names: Sequence[str], buckets: Array
) -> pd.DataFrame:
    """The table with UnbiasedZ, PValue and QValue, from buckets[bucket, input]."""
    # A row counts twice: out of bag, and through the bags of other trees.
    errors = np.sqrt(2 * np.einsum("bi,bi->i", buckets, buckets))
    z = buckets.sum(axis=0) / np.where(errors > 0, errors, np.inf)
    p = np.array([math.erfc(value / math.sqrt(2)) / 2 for value in z])
    columns = pd.DataFrame({"UnbiasedZ": z, "PValue": p, "QValue": _q_values(p)}, names)
    columns = columns.loc[importance["Variable"]].set_axis(importance.index)
    columns[importance["Unbiased"].isna()] = np.nan
    place = importance.columns.get_loc("UnbiasedSE") + 1
    return pd.concat([importance.iloc[:, :place], columns, importance.iloc[:, place:]], axis=1)


def _q_values(p: Array) -> Array:
    """After Benjamini and Hochberg."""
    order, q = np.argsort(-p), np.empty(len(p))
    q[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return q
