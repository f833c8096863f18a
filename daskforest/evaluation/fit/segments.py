"""The segments of an evaluation: the values of a column, or the months of its dates."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from daskforest.errors import InputError
from daskforest.evaluation.fit.comparison import ALL_ROWS
from daskforest.sources.columns import INSTANTS, Column, Kind
from daskforest.sources.values import as_numbers, encode_labels

MOST_SEGMENTS = 1000
_MISSING, _EMPTY = "(missing)", "(empty)"


def segments_of(values: pa.ChunkedArray, column: Column) -> pa.Array:
    """The name of each row's."""
    if column.kind in INSTANTS:
        months = np.floor(as_numbers(values)).astype("M8[s]").astype("M8[M]")
        distinct, places = np.unique(months, return_inverse=True)
        names = [_MISSING if np.isnat(month) else str(month) for month in distinct]
    else:
        labels, indices = encode_labels(values)
        used, places = np.unique(indices, return_inverse=True)
        names = [_MISSING if n is None else n or _EMPTY for n in labels.take(used).to_pylist()]
    check_segments(len(set(names)), column)
    return pa.array(names, pa.large_string()).take(places)


def check_segments(count: int, column: Column) -> None:
    if count > MOST_SEGMENTS:
        raise InputError(
            f'Option by: "{column.name}" has more than {MOST_SEGMENTS:,} values, which is the '
            "limit. Choose a coarser column."
        )


def in_order(names: Collection[str], column: Column | None) -> list[str]:
    """All rows first, and missing values last."""
    named = set(names) - {ALL_ROWS, _MISSING}
    numbers = column is not None and column.kind == Kind.NUMBER
    ordered = sorted(named, key=lambda name: (float(name) if numbers else 0, name))
    return [name for name in (ALL_ROWS, *ordered, _MISSING) if name in names]
