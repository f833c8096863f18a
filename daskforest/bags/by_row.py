"""The usual bags: each row is drawn by itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.kernels.hashing import bag_thresholds


@dataclass(frozen=True)
class ByRow:
    max_samples: float | None = None
    bootstrap: bool = False
    columns: Sequence[str] = ()

    @property
    def fraction(self) -> float:
        return self.max_samples or (1.0 if self.bootstrap else 0.6)

    @property
    def leaves_rows_out(self) -> bool:
        return self.bootstrap or self.fraction < 1

    def thinning(self, class_rows: Sequence[int]) -> list[Fraction]:
        return [Fraction(1)] * len(class_rows)

    def keys(self, table: pa.Table, first_row: int) -> Array:
        return np.empty(0, np.int64)

    def thresholds(self, class_rows: Sequence[int]) -> Array:
        return bag_thresholds(self.fraction, self.bootstrap)[None]
