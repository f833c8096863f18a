"""The samples that are taken of a table's rows. No seed enters, so every run takes the same."""

from enum import Enum, unique

from daskforest.arrays import Array
from daskforest.kernels.hashing import bag_thresholds, sampled


@unique
class SampleStream(Enum):
    """Each use has a stream of its own, so that no two samples are correlated.

    Stored runs depend on these numbers.
    """

    BINS = 0
    EXAMPLES = 1
    PROBE = 2
    LONG_LABELS = 3
    HOLDOUT = 4
    FOLDS = 5
    TRIALS = 6

    def draws(
        self, first_row: int, rows: int, thresholds: Array, keys: Array | None = None
    ) -> Array:
        """How many thresholds the draw of each row reaches. Rows with one key have one draw."""
        return sampled(self.value, first_row, rows, thresholds, keys)

    def takes(self, first_row: int, rows: int, share: float, keys: Array | None = None) -> Array:
        """Whether each row is in a sample of that share of the table."""
        thresholds = bag_thresholds(min(1, share), bootstrap=False)
        return self.draws(first_row, rows, thresholds, keys) > 0
