"""The periods of a backtest, and the marks by which a binned row tells its own."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.row_counts import row_times
from daskforest.binning.schema import FOLDS, CategoricalInput, Schema
from daskforest.sources.columns import Column

TIMELESS = 255  # Such a row may be of any period, so it neither grows nor judges their forests.


@dataclass(frozen=True)
class Periods:
    """The last stretches of a table's time. They count from 1, and 0 is all that came before."""

    time: Column
    cuts: tuple[float, ...]  # A period's rows lie after its cut, and up to the next.
    # By period and name: each category that is ordered by its means, by those of the earlier rows.
    categories: tuple[dict[str, CategoricalInput], ...] = ()

    @property
    def numbers(self) -> range:
        return range(1, len(self.cuts) + 1)

    def of_rows(self, table: pa.Table) -> Array:
        """uint8[rows]: each row's period."""
        times = row_times(table, self.time)
        periods = np.searchsorted(self.cuts, times).astype(np.uint8)
        periods[np.isnan(times)] = TIMELESS
        return periods

    @property
    def _marked(self) -> list[tuple[int, CategoricalInput]]:
        """The period and the category of each column of the marks but the first."""
        return [
            (period, column)
            for period, columns in enumerate(self.categories, 1)
            for column in columns.values()
        ]

    @property
    def row_bytes(self) -> int:
        return 1 + len(self._marked)

    def marks(self, table: pa.Table, folds: Array | None) -> Array:
        """uint8[rows, row_bytes]: each row's period, and then its bins in the `categories`."""
        periods = self.of_rows(table)
        marks = np.empty((len(table), self.row_bytes), np.uint8)
        marks[:, 0] = periods
        for place, (period, column) in enumerate(self._marked, 1):
            assert folds is not None
            # The period's own rows are new to its means, so no fold is left out for them.
            marks[:, place] = column.bins(
                table[column.name], np.where(periods < period, folds, FOLDS)
            )
        return marks

    def schema_for(self, period: int, schema: Schema) -> Schema:
        """The schema of a period's forest, in which no bin depends on a later target."""
        earlier = self.categories[period - 1] if self.categories else {}
        return replace(schema, inputs=tuple(earlier.get(c.name, c) for c in schema.inputs))

    def marked_bins(self, period: int, schema: Schema) -> dict[int, int]:
        """By an input's position, the column of the marks that has its bins for this period."""
        positions = {column.name: position for position, column in schema.ordered.items()}
        return {
            positions[column.name]: place
            for place, (of_period, column) in enumerate(self._marked, 1)
            if of_period == period and column.name in positions
        }
