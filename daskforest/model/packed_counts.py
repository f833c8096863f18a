"""A table of counts in a model's header: base64 of a zstd frame of little-endian int64."""

import base64

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array

_CODEC = pa.Codec("zstd", 1)


def packed_counts(counts: Array) -> str:
    frame = _CODEC.compress(counts.astype("<i8", copy=False).tobytes(), asbytes=True)
    return base64.b64encode(frame).decode()


def unpacked_counts(packed: str, rows: int, columns: int, name: str) -> Array:
    """Raises ValueError, which calls them by `name`."""
    frame = base64.b64decode(packed, validate=True)
    try:
        counts = _CODEC.decompress(frame, 8 * rows * columns)
    except OSError as error:
        raise ValueError(f"its {name} cannot be unpacked") from error
    return np.frombuffer(counts, "<i8").reshape(rows, columns)
