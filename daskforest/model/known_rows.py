"""What a model keeps so that it can tell, later, whether some rows are new to it."""

import base64
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from daskforest.arrays import Array
from daskforest.binning import repeats
from daskforest.binning.profile import Profile
from daskforest.binning.repeats import Sketch

_SAMPLED = 2048
_SAMPLED_HELD_OUT = 256  # These are only ever sought all together, and not by segment.


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class HashSample(_Record):
    """All of a table's hashes up to a limit, so that no other hash below it is the table's."""

    hashes: str  # base64 of little-endian int64
    up_to: int = Field(ge=-(2**63), lt=2**63)

    @classmethod
    def from_sketch(cls, sketch: Sketch, limit: int, size: int = _SAMPLED) -> Self:
        """The sketch has no hash above `limit`."""
        hashes = sketch.hashes[:size]
        return cls(
            hashes=base64.b64encode(hashes.astype("<i8").tobytes()).decode(),
            up_to=int(hashes[-1]) if len(hashes) == size else limit,
        )

    @field_validator("hashes")
    @classmethod
    def _is_whole(cls, text: str) -> str:
        if len(base64.b64decode(text, validate=True)) % 8:
            raise ValueError("a hash is cut short")
        return text

    def values(self) -> Array:
        return np.frombuffer(base64.b64decode(self.hashes), "<i8")


class KnownRows(_Record):
    """Samples of the training rows. A run of format 2 recorded at most `rows` and `last_time`."""

    rows: HashSample | None = None  # by their inputs and target
    chance_of_collision: float = Field(default=0, ge=0, le=1)  # that a new row equals one of them
    ids: HashSample | None = None  # by their ids and target
    unique_ids: bool = False
    groups: HashSample | None = None
    last_time: float | None = None  # as a number, or in seconds since 1970
    held_out: HashSample | None = None  # of the validation rows, by their inputs and target

    @classmethod
    def from_profiles(
        cls,
        training: Profile,
        validation: Profile | None,
        collision_rate: float,
        grouped: bool,
        last_time: float,
    ) -> Self:
        """`collision_rate` is how many training rows would share a row's inputs by chance."""
        limit = _hash_limit(training)
        ids = training.repeats.ids
        held_out = None
        if validation is not None:
            sketch = validation.repeats.rows
            held_out = HashSample.from_sketch(sketch, _hash_limit(validation), _SAMPLED_HELD_OUT)
        return cls(
            rows=HashSample.from_sketch(training.repeats.rows, limit),
            chance_of_collision=repeats.chance_of_collision(training.repeats.rows, collision_rate),
            ids=HashSample.from_sketch(ids, limit) if len(ids.hashes) else None,
            unique_ids=len(np.unique(repeats.without_target(ids.hashes))) == ids.counts.sum(),
            groups=HashSample.from_sketch(training.groups, 2**63 - 1) if grouped else None,
            last_time=last_time if np.isfinite(last_time) else None,
            held_out=held_out,
        )


def _hash_limit(profile: Profile) -> int:
    return repeats.hash_limit(int(profile.bin_counts[0].sum()))
