"""Balanced bags: every class expects as many rows in a bag as the rarest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.bags.by_row import ByRow
from daskforest.errors import counted, one_line
from daskforest.kernels.hashing import bag_thresholds

_FEW_ROWS = 10


@dataclass(frozen=True)
class ByClass(ByRow):
    def thinning(self, class_rows: Sequence[int]) -> list[Fraction]:
        rarest = min(class_rows)
        return [Fraction(rarest, rows) for rows in class_rows]

    def thresholds(self, class_rows: Sequence[int]) -> Array:
        means = [self.fraction * factor for factor in self.thinning(class_rows)]
        return np.array([bag_thresholds(mean, self.bootstrap) for mean in means])


def tiny_bag_warnings(class_rows: Mapping[str, int]) -> Iterator[str]:
    rows, label = min((rows, label) for label, rows in class_rows.items())
    if rows < _FEW_ROWS and 2 * rows < max(class_rows.values()):
        yield (
            f'The class "{one_line(label)}" has only {counted(rows, "row")}, and with '
            "balanced_bags no class expects more in a bag, so each tree learns little. Merge or "
            "drop the rarest classes, or set class_weight = balanced in place of balanced_bags."
        )
