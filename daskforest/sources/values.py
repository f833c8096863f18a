"""Values of any Arrow type as numbers or as category labels, in training and in scoring."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
# The end of a fraction of a second, of which group 1 is kept.
SPARE_ZEROS = r"(\.\d*[1-9])0+$|\.0+$"


def _single(column: Any) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def plain_array(column: Any) -> pa.Array:
    array = _single(column)
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def as_numbers(column: Any) -> Array:
    """float64 with NaN for missing. Dates, times and durations are in seconds."""
    array = plain_array(column)
    if pa.types.is_temporal(array.type):
        return _seconds(array)
    if pa.types.is_decimal(array.type):
        # Arrow's direct cast is not correctly rounded, and 0.1 must be the same in every type.
        array = array.cast(pa.string())
    numbers: Array = pc.cast(array, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers


def _seconds(array: pa.Array) -> Array:
    whole = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    ticks = whole.fill_null(0).to_numpy().astype(np.int64)
    if pa.types.is_date32(array.type):
        seconds = ticks * float(_DAY)
    else:
        per_second = _PER_SECOND[getattr(array.type, "unit", "ms")]
        seconds = ticks // per_second + ticks % per_second / per_second
    return np.where(array.is_null().to_numpy(zero_copy_only=False), np.nan, seconds)


def as_labels(column: Any) -> pa.Array:
    """Text with null for missing, such that 3, 3.0 and "3" are one label."""
    array = plain_array(column)
    if pa.types.is_timestamp(array.type) or pa.types.is_time(array.type):
        return _time_labels(array)
    if pa.types.is_duration(array.type):
        array = pa.array(_seconds(array), from_pandas=True)
    if pa.types.is_floating(array.type) or (pa.types.is_decimal(array.type) and array.type.scale):
        numbers = as_numbers(array)
        whole = (np.abs(numbers) < 2.0**63) & (numbers == np.floor(numbers))
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64))
        others = pa.array(numbers, from_pandas=True)
        array = pc.if_else(whole, integers.cast(pa.string()), others.cast(pa.string()))
    return array.cast(pa.large_string())


def _time_labels(array: pa.Array) -> pa.Array:
    """The same in any unit and zone."""
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit))
    return pc.replace_substring_regex(array.cast(pa.large_string()), SPARE_ZEROS, r"\1")


def encode_labels(column: Any) -> tuple[pa.Array, Array]:
    """Labels, not all distinct or used, and each row's index in them. The last label is null."""
    array = _single(column)
    if not pa.types.is_dictionary(array.type):
        if pa.types.is_floating(array.type) or pa.types.is_null(array.type):
            array = array.cast(pa.float64())
        array = array.dictionary_encode()
    labels = pa.concat_arrays([as_labels(array.dictionary), pa.nulls(1, pa.large_string())])
    indices = array.indices.cast(pa.int32())
    if indices.null_count:
        indices = indices.fill_null(len(labels) - 1)
    return labels, indices.to_numpy()


def label_codes(column: Any, known: pa.Array, unknown: int, missing: int) -> Array:
    """Each row's index in `known`."""
    labels, indices = encode_labels(column)
    codes = pc.index_in(labels, value_set=known).fill_null(unknown)
    table: Array = pc.if_else(labels.is_null(), missing, codes).to_numpy()
    return table[indices]


def is_present(column: Any) -> Array:
    missing = plain_array(column).is_null(nan_is_null=True)
    present: Array = ~missing.to_numpy(zero_copy_only=False)
    return present
