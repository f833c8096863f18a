"""The mean prediction, from sums that do not depend on how the rows are partitioned."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import zip_longest

import numpy as np

from daskforest.arrays import Array
from daskforest.exact import exact_sum

# Probabilities are summed in fixed point, which is quicker. A block has under 2²³ rows.
_UNIT = 1 << 40


@dataclass(frozen=True)
class PredictionSums:
    rows: int = 0
    sums: tuple[Fraction, ...] = ()  # for each class, or of the number

    @classmethod
    def from_columns(cls, columns: Iterable[Array]) -> "PredictionSums":
        """From a block's probabilities of each class, or its one column of numbers."""
        first, *others = columns
        if not others:
            return cls(len(first), (exact_sum(first),))
        units = (np.rint(column * _UNIT).astype(np.int64).sum() for column in (first, *others))
        return cls(len(first), tuple(Fraction(int(total), _UNIT) for total in units))

    def __add__(self, other: "PredictionSums") -> "PredictionSums":
        pairs = zip_longest(self.sums, other.sums, fillvalue=Fraction(0))
        return PredictionSums(self.rows + other.rows, tuple(a + b for a, b in pairs))

    @property
    def means(self) -> tuple[float, ...]:
        return tuple(float(total / self.rows) for total in self.sums)
