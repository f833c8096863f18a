"""How badly a forest's votes order the classes, whether the votes are timid or bold.

The square error rewards bold votes, which more inputs a node give even where they rank worse.
Only correctly rounded operations are used, so that every processor gives the same bits.
"""

from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.exact import whole_scale

CELLS = 4096


def weights_by_vote(votes: Array, labels: Array, weights: Array, total: float) -> Array:
    """[class, cell] for two classes, in whole units, which add up exactly within the `total`."""
    units = np.rint(weights * whole_scale(total))
    # The cells narrow towards 0 and 1, where the votes for a rare class crowd.
    cells = ((np.sqrt(votes) - np.sqrt(1 - votes) + 1) * ((CELLS - 1) / 2)).astype(np.int64)
    sums = np.bincount(labels * CELLS + cells, units, 2 * CELLS)
    return sums.astype(np.int64).reshape(2, CELLS)


def misordered_share(weights: Array) -> Fraction | None:
    """1 - AUC, from `weights_by_vote`; None if a class has no weight."""
    others, events = weights[:, weights.any(axis=0)].astype(object)
    pairs = others.sum() * events.sum()
    return Fraction(others @ (2 * events.cumsum() - events), 2 * pairs) if pairs else None


def sharpened_errors(votes: Array, labels: Array) -> Array:
    """Each row's mean square error, with the classes' votes raised to the fourth power.

    That is close to misclassification, with less of its noise.
    """
    total, squares = np.zeros(len(votes)), np.zeros(len(votes))
    for column in votes.T:
        sharpened = np.square(np.square(column))
        total += sharpened
        squares += np.square(sharpened)
    own = np.square(np.square(votes[np.arange(len(votes)), labels]))
    total[total == 0] = 1  # a row on which no tree voted
    errors: Array = ((squares / total - 2 * own) / total + 1) / votes.shape[1]
    return errors
