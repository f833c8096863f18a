"""The second pass: a sample of the whole table, chosen by row number, from which bins are fixed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.binning.cuts import (
    MOST_HALVINGS,
    choose_levels,
    cut_calendar,
    cut_numbers,
    halvings,
)
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import row_weights
from daskforest.binning.sample_streams import SampleStream
from daskforest.binning.schema import MAX_LEVELS, CategoricalInput, Input, NumericInput
from daskforest.binning.zones import find_zone
from daskforest.exact import exact_sum
from daskforest.kernels.hashing import DRAWS
from daskforest.sources.columns import INSTANTS, Kind
from daskforest.sources.values import as_numbers, encode_labels

# In integer sums a row weighs at least one unit, which is up to this share of the table's weight.
_LEAST_FRACTION = 2.0**-57
_MOST_ROWS = 1 << 17
_FEWEST_ROWS = 1 << 10
_MOST_VALUES = 1 << 22
# Most continuous columns show in this many rows that they have too many values to list.
_GLANCE = 1024
# Free text would make the sample as large as the table.
_LABEL_BYTES = 32 << 20
_SHORT_LABEL = 64
# A draw reaches the first of these with a chance of a half, the next with a quarter, and so on.
_HALVES = np.append(DRAWS - (DRAWS >> np.arange(1, MOST_HALVINGS + 1)), DRAWS)


@dataclass
class ColumnSample:
    """The sampled values of one input."""

    drawn: list[pa.Array]
    # Every value in the table, sampled or not; None if there are more than MAX_LEVELS.
    distinct: pa.Array | None


@dataclass
class Sample:
    """The sampled values of each input."""

    columns: list[ColumnSample]
    deviation: Fraction = Fraction(0)  # Σ weight × |target − mean|, for a numeric target


@dataclass(frozen=True)
class Rate:
    """How densely a table is sampled."""

    fraction: float  # of the rows
    longest: int  # bytes of a label, beyond which it is sampled less often

    @classmethod
    def for_table(cls, rows: int, roles: Roles) -> "Rate":
        size = min(max(_MOST_VALUES // len(roles.inputs), _FEWEST_ROWS), _MOST_ROWS, rows)
        labels = size * max(sum(roles.categorical), 1)
        return cls(size / rows, max(_LABEL_BYTES // labels, _SHORT_LABEL))


def take_sample(
    streams: Sequence[Iterable[pa.Table]],
    roles: Roles,
    first_row: int,
    rate: Rate,
    mean: float | None,
    total_weight: float,
) -> Sample:
    """Sample a partition. Each stream has all of its used rows, and some of the inputs."""
    columns = {
        column.name: (
            category,
            ColumnSample([], pa.array([], pa.large_string() if category else pa.float64())),
        )
        for column, category in zip(roles.inputs, roles.categorical, strict=True)
    }
    sample = Sample([seen for _, seen in columns.values()])
    any_labels = any(roles.categorical)
    for stream in streams:
        row = first_row
        for table in stream:
            chosen = np.flatnonzero(SampleStream.BINS.takes(row, len(table), rate.fraction))
            labelled_rows = len(table) if any_labels else 0
            halving_draws = SampleStream.LONG_LABELS.draws(row, labelled_rows, _HALVES)
            row += len(table)
            for name in columns.keys() & table.column_names:
                category, seen = columns[name]
                if category:
                    _add_labels(seen, table[name], chosen, halving_draws, rate.longest)
                else:
                    _add_numbers(seen, table[name], chosen)
            if mean is not None and stream is streams[0]:
                deviations = np.abs(as_numbers(table[roles.target.name]) - mean)
                weights = np.maximum(row_weights(table, roles), _LEAST_FRACTION * total_weight)
                sample.deviation += exact_sum(deviations * weights)
    return merge_samples([sample])


def _add_numbers(seen: ColumnSample, column: pa.ChunkedArray, chosen: Array) -> None:
    if seen.distinct is None:
        seen.drawn.append(pa.array(as_numbers(column.take(chosen)) + 0.0))
        return
    numbers = as_numbers(column)
    seen.drawn.append(pa.array(numbers[chosen] + 0.0))
    for part in (numbers[:_GLANCE], numbers[_GLANCE:]):
        if seen.distinct is not None and len(part):
            values = np.unique(part) + 0.0
            values = values[~np.isnan(values)]
            _add_distinct(seen, pa.array(values) if len(values) <= MAX_LEVELS else None)


def _add_labels(
    seen: ColumnSample, column: pa.ChunkedArray, chosen: Array, halving_draws: Array, longest: int
) -> None:
    labels, indices = encode_labels(column)
    kept = chosen[halving_draws[chosen] >= halvings(labels, longest)[indices[chosen]]]
    seen.drawn.append(labels.take(indices[kept]))
    _add_distinct(seen, labels.take(np.flatnonzero(np.bincount(indices))).drop_null())


def _add_distinct(seen: ColumnSample, values: pa.Array | None) -> None:
    if seen.distinct is not None and values is not None:
        values = pc.unique(pa.concat_arrays([seen.distinct, values]))
    keep = seen.distinct is not None and values is not None and len(values) <= MAX_LEVELS
    seen.distinct = values if keep else None


def merge_samples(samples: Sequence[Sample]) -> Sample:
    """The sample of all the parts' rows."""
    columns = []
    for parts in zip(*(sample.columns for sample in samples), strict=True):
        arrays = [array for part in parts for array in part.drawn]
        merged = ColumnSample([pa.concat_arrays(arrays)] if arrays else [], parts[0].distinct)
        for part in parts[1:]:
            _add_distinct(merged, part.distinct)
        columns.append(merged)
    return Sample(columns, sum((sample.deviation for sample in samples), Fraction(0)))


def fix_inputs(
    sample: Sample, roles: Roles, rate: Rate, max_bins: int, classes: bool, calendar: bool = False
) -> tuple[tuple[Input, ...], dict[str, Array]]:
    """The inputs, and by name of each numeric one a value of the data for each bin."""
    inputs: list[Input] = []
    typical = {}
    for column, category, seen in zip(roles.inputs, roles.categorical, sample.columns, strict=True):
        values = pa.concat_arrays(seen.drawn)
        spelt = column.cell_format
        if category:
            levels = choose_levels(values, seen.distinct, rate.longest)
            missing = spelt.missing if spelt and spelt.missing else None
            inputs.append(CategoricalInput(column.name, levels, seen.distinct is None, missing))
        else:
            distinct = None if seen.distinct is None else seen.distinct.to_numpy()
            edges, typical[column.name] = cut_numbers(
                values.to_numpy(), distinct, max_bins, classes
            )
            codes = spelt.codes if spelt and column.kind == Kind.NUMBER else ()
            parts = None
            if calendar and column.kind in INSTANTS:
                zone = find_zone(getattr(column.type, "tz", None))
                seconds = values.to_numpy() if distinct is None else distinct
                parts = cut_calendar(seconds, zone, max_bins)
            inputs.append(NumericInput(column.name, column.kind, edges, codes, parts))
    return tuple(inputs), typical
