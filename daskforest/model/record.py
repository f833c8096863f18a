"""The record of a trained model: all that scoring needs."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel, ConfigDict

from daskforest.binning.schema import NumericInput, Schema
from daskforest.config import ReadOptions
from daskforest.model.packed_trees import PackedTrees
from daskforest.model.tree import SumScale


class Remembered(BaseModel):
    """The options that scoring and evaluation take over from training."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    id: list[str] = []
    missing_values: list[str] | None = None
    # Since format 2.
    group: str | None = None
    time: str | None = None
    weight: str | None = None

    def reading(self, options: ReadOptions) -> ReadOptions:
        """How other files are read for the model, unless the options say otherwise."""
        own = options.missing_values
        update = {"missing_values": self.missing_values if own is None else own}
        return options.only(ReadOptions).model_copy(update=update)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    schema: Schema
    scale: SumScale
    trees: PackedTrees
    remembered: Remembered

    @cached_property
    def fingerprint(self) -> str:
        """A SHA-256 of the bins, the classes and the trees."""
        inputs = [
            [column.name, column.edges.tobytes().hex()]
            if isinstance(column, NumericInput)
            else [column.name, column.levels, column.pooled]
            for column in self.schema.inputs
        ]
        schema = json.dumps([inputs, self.schema.target.labels]).encode()
        return hashlib.sha256(schema + b"".join(self.trees.digests)).hexdigest()
