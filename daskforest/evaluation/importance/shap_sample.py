"""SHAP values of a sample of the training rows: their mean size, and their spread for the page."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.schema import Schema
from daskforest.evaluation.importance.dependence import bin_value

_LEAVES_BY_ROWS = 2_000_000_000  # which take a core about a quarter of a minute
_SAMPLE_ROWS = (128, 2048)
_DRAWN_INPUTS = 12
_DRAWN_ROWS = 400


class InputSpread(TypedDict):
    """Sorted by effect, so that one row's values of two inputs cannot be matched."""

    name: str
    effects: list[float]
    values: list[str | float | None]  # None stands for missing


class ShapSpread(TypedDict):
    rows: int
    inputs: list[InputSpread]


def sample_rows(bins: Array, leaves: int) -> Array:
    """As many of these rows as a forest of so many leaves affords, whatever their order."""
    most = min(max(_LEAVES_BY_ROWS // leaves, _SAMPLE_ROWS[0]), _SAMPLE_ROWS[1])
    order = np.argsort(bins.view(f"V{bins.shape[1]}").ravel())
    return bins.take(_evenly(order, most), axis=0)


def _evenly(items: Array, most: int) -> Array:
    count = min(most, len(items))
    return items.take((2 * np.arange(count) + 1) * len(items) // (2 * count))


def mean_sizes(effects: Array) -> Array:
    sizes: Array = np.abs(effects).mean(axis=0)
    return sizes


def describe_spread(
    schema: Schema, typical: Mapping[str, Array], bins: Array, effects: Array
) -> ShapSpread:
    sizes, drawn = mean_sizes(effects), _evenly(np.arange(len(bins)), _DRAWN_ROWS)
    leaders = np.argsort(-sizes, kind="stable")[: min(_DRAWN_INPUTS, np.count_nonzero(sizes))]
    inputs = []
    for feature in leaders:
        column, rows = schema.inputs[feature], drawn[effects[drawn, feature].argsort(kind="stable")]
        rounded = [float(f"{effect:.4g}") for effect in effects[rows, feature]]
        values = [bin_value(column, typical, int(value)) for value in bins[rows, feature]]
        inputs.append(InputSpread(name=column.name, effects=rounded, values=values))
    return ShapSpread(rows=len(bins), inputs=inputs)
