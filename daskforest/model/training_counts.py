"""What a model keeps of its training rows, so that later rows can be compared with them."""

import base64
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict

from daskforest.arrays import Array
from daskforest.binning.schema import Schema
from daskforest.kernels.layout import BINS

_CODEC = pa.Codec("zstd", 1)
_MOST_ROWS = 2**53


class TrainingCounts(BaseModel):
    """Every row counts once, whatever its weight, since rows that are scored have none."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    packed: str  # base64 of a zstd frame of little-endian int64[inputs, BINS]
    ranking: tuple[int, ...]  # the inputs' positions, most important first
    mean_prediction: tuple[float, ...]  # out of bag; for each class, or of the number

    @classmethod
    def of(
        cls, schema: Schema, by_bin: Array, ranked: Sequence[str], mean_prediction: Sequence[float]
    ) -> Self:
        frame = _CODEC.compress(by_bin.astype("<i8", copy=False).tobytes(), asbytes=True)
        positions = {name: position for position, name in enumerate(schema.names)}
        return cls(
            packed=base64.b64encode(frame).decode(),
            ranking=tuple(positions[name] for name in ranked),
            mean_prediction=tuple(mean_prediction),
        )

    def by_bin(self) -> Array:
        """int64[inputs, BINS]"""
        frame = base64.b64decode(self.packed, validate=True)
        try:
            counts = _CODEC.decompress(frame, 8 * BINS * len(self.ranking))
        except OSError as error:
            raise ValueError("its training counts cannot be unpacked") from error
        return np.frombuffer(counts, "<i8").reshape(-1, BINS)

    def check(self, schema: Schema) -> None:
        """Raises ValueError."""
        ranks_all = sorted(self.ranking) == list(range(len(schema.inputs)))
        if not ranks_all or len(self.mean_prediction) != schema.target.outputs:
            raise ValueError("its training counts do not match its inputs and classes")
        counts = self.by_bin()
        rows = counts.sum(axis=1)
        if counts.min() < 0 or counts.max() > _MOST_ROWS or not 0 < rows.min() == rows.max():
            raise ValueError("its training counts are impossible")
