"""Predictions from bins, and the columns that they are written as."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.binning.schema import Target
from daskforest.kernels.trees import add_votes
from daskforest.model.tree import SumScale, Tree


def mean_votes(
    trees: Iterable[Tree],
    scale: SumScale,
    bins: Array,
    rows_of: Callable[[int], Array] | None = None,
) -> Array:
    """float64[rows, outputs]: the mean over trees, summed in forest order.

    With `rows_of`, a tree votes only on the rows listed for its number, and NaN means no vote.
    """
    votes, voters = np.zeros((len(bins), scale.classes or 1)), np.zeros((len(bins), 1))
    for index, tree in enumerate(trees):
        values = tree.values(scale)
        if rows_of is None:
            add_votes(values, tree.route(bins), votes)
            voters += 1
        else:
            rows = rows_of(index)
            votes[rows] += values[tree.route(bins.take(rows, axis=0))]
            voters[rows] += 1
        del tree, values  # A worker may have room for only one tree.
    votes /= np.where(voters > 0, voters, np.nan)
    return votes


def output_names(target: Target) -> list[str]:
    if target.labels is None:
        return [f"P_{target.name}"]
    return [*(f"P_{target.name}{label}" for label in target.labels), f"I_{target.name}"]


def output_columns(target: Target, votes: Array) -> dict[str, Any]:
    columns = list(votes.T)
    if target.classes is not None:
        columns.append(target.classes[votes.argmax(axis=1)])
    return dict(zip(output_names(target), columns, strict=True))
