"""Quantiles of a numeric target: what may be asked for, and the columns of `score`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskforest.binning.blocks import Block
from daskforest.binning.schema import Target
from daskforest.errors import InputError
from daskforest.model.ensemble import Ensemble
from daskforest.model.intervals import Intervals
from daskforest.model.record import Model
from daskforest.model.tree import TreeStream
from daskforest.prediction.outputs import CellTexts, prediction_fields

NO_INTERVALS = (
    "has no table of intervals: an earlier daskforest wrote it, or its trees saw every row. Train "
    "it again with max_samples below 1, --holdout or --validation. With --warm-start and the same "
    "rows and options, an earlier run keeps its trees and gains the table."
)


def intervals_of(model: Model) -> Intervals:
    target = model.schema.target
    if target.labels is not None:
        raise InputError(
            f'Quantiles need a numeric target, and this forest predicts classes of "{target.name}".'
            " Its probabilities say how sure it is. If those are amounts, train with --task "
            "regression."
        )
    if model.intervals is None:
        raise InputError(f"The model {NO_INTERVALS}")
    return model.intervals


def checked_levels(quantiles: Any) -> tuple[float, ...]:
    try:
        levels = np.atleast_1d(np.asarray(quantiles, float))
    except (TypeError, ValueError):
        levels = np.empty(0)
    if levels.ndim != 1 or not len(levels) or not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(
            f"Quantiles are numbers from 0 to 1, as [0.05, 0.95], and not {quantiles!r:.80}."
        )
    return tuple(levels.tolist())


def quantile_names(target: Target, levels: Sequence[float]) -> list[str]:
    return [f"Q_{target.name}{np.format_float_positional(abs(q), trim='0')}" for q in levels]


@dataclass(frozen=True)
class Quantiles:
    """The prediction and its quantiles, so that the rows go down the trees once for both."""

    target: Target
    ensemble: Ensemble
    intervals: Intervals
    levels: tuple[float, ...]

    @classmethod
    def from_model(cls, model: Model, levels: Sequence[float]) -> "Quantiles":
        distinct = tuple(dict.fromkeys(levels))
        return cls(model.schema.target, model.ensemble, intervals_of(model), distinct)

    @property
    def fields(self) -> list[pa.Field]:
        names = quantile_names(self.target, self.levels)
        return [*prediction_fields(self.target), *(pa.field(name, pa.float64()) for name in names)]

    @property
    def row_bytes(self) -> int:
        return 8 * (2 * len(self.levels) + 16)

    def columns(self, block: Block, trees: TreeStream, cells: CellTexts | None) -> list[pa.Array]:
        by_tree = self.ensemble.tree_predictions(trees(), block.bins)
        predicted = self.intervals.predict(self.ensemble, by_tree, len(block), self.levels)
        return [pa.array(column) for column in (*predicted.votes.T, *predicted.quantiles.T)]
