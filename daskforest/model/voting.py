"""A forest's vote: the mean of its trees' predictions."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.trees import add_votes
from daskforest.model.tree import SumScale, Tree


def mean_votes(
    trees: Iterable[Tree],
    scale: SumScale,
    bins: Array,
    rows_of: Callable[[int], Array | None] = lambda _: None,
) -> Array:
    """float64[rows, outputs]: the mean over trees, summed in forest order.

    With `rows_of`, a tree votes only on the rows listed for its number, and NaN means no vote.
    """
    votes, voters = np.zeros((len(bins), scale.classes or 1)), np.zeros((len(bins), 1))
    on_all = 0
    for index, tree in enumerate(trees):
        values = tree.leaf_values(scale)
        if (rows := rows_of(index)) is None:
            add_votes(values, tree.route(bins), votes)
            on_all += 1
        else:
            votes[rows] += values[tree.route(bins.take(rows, axis=0))]
            voters[rows] += 1
        del tree, values  # A worker may have room for only one tree.
    voters += on_all
    votes /= np.where(voters > 0, voters, np.nan)
    return votes


def tree_votes(trees: Iterable[Tree], scale: SumScale, bins: Array) -> Iterator[Array]:
    """float64[rows] for each tree: its predictions of a number."""
    for tree in trees:
        votes = tree.leaf_values(scale).take(tree.route(bins))
        del tree  # A worker may have room for only one.
        yield votes
