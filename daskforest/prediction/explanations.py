"""The columns that explain scored rows: every input's effect, and the largest as reasons."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning.blocks import Block
from daskforest.model.effects import Explainer
from daskforest.model.tree import TreeStream
from daskforest.prediction.outputs import Predictions

_ROUNDING = 1e-12  # Below this share of a row's largest effect, one is what a sum of 0 has left.
_TRANSPOSED_ROWS = 256  # at once, in cache


@dataclass(frozen=True)
class Explanations:
    """After any predictions, which then come from the same pass over the trees."""

    predictions: Predictions | None
    explainer: Explainer
    inputs: list[str]
    every_effect: bool
    reasons: int

    @property
    def fields(self) -> list[pa.Field]:
        fields = self.predictions.fields if self.predictions else []
        if self.every_effect:
            fields += [pa.field(f"S_{name}", pa.float64()) for name in [*self.inputs, "base"]]
        for rank, value in enumerate(self.quoting, 1):
            fields += [pa.field(f"Reason{rank}", pa.string()), pa.field(value, pa.large_string())]
            fields.append(pa.field(f"ReasonEffect{rank}", pa.float64()))
        return fields

    @property
    def quoting(self) -> list[str]:
        """In these `columns` has an input's position, for whoever has the rows to put its cell."""
        return [f"ReasonValue{rank}" for rank in range(1, self.reasons + 1)]

    @property
    def row_bytes(self) -> int:
        # The effects as they are summed, by row, by column, and as Parquet encodes them.
        own = 8 * (4 * len(self.inputs) + 20 * self.reasons + 8)
        return own + (self.predictions.row_bytes if self.predictions else 0)

    def columns(self, block: Block, trees: TreeStream) -> list[pa.Array]:
        votes, effects, base = self.explainer.explain(trees, block.bins)
        columns = []
        if self.predictions:
            columns = self.predictions.of_predicted(self.predictions.decision.probabilities(votes))
        if self.every_effect:
            columns += map(pa.array, [*_by_input(effects), base])
        if self.reasons:
            columns += self._reasons(effects)
        return columns

    def _reasons(self, effects: Array) -> list[pa.Array]:
        """Of equal effects, the earlier input's comes first."""
        rows, names, pushes = np.arange(len(effects)), pa.array(self.inputs), np.abs(effects)
        least = _ROUNDING * pushes.max(axis=1)
        if self.explainer.ensemble.scale.classes:
            np.copyto(pushes, effects)
        columns = []
        for _ in range(self.reasons):
            best = pushes.argmax(axis=1)
            none = pushes[rows, best] <= least
            pushes[rows, best] = 0
            chosen = pa.array(best, mask=none)
            columns += [names.take(chosen), chosen, pa.array(effects[rows, best], mask=none)]
        return columns


def _by_input(effects: Array) -> Array:
    columns = np.empty(effects.shape[::-1])
    for start in range(0, len(effects), _TRANSPOSED_ROWS):
        some = slice(start, start + _TRANSPOSED_ROWS)
        columns[:, some] = effects[some].T
    return columns
