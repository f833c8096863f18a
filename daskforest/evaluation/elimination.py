"""How many inputs each step of a selection has, and which step is kept."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.config import ModelOptions
from daskforest.evaluation.forest_error import Estimate

ROUNDS = 4  # A step has this many times the trees of a search's first round.
_ONE_BY_ONE = 10
_HALVED = 128


def sizes(inputs: int, options: ModelOptions) -> list[int]:
    """Falling, to the fewest that `max_features` allows."""
    tried = options.max_features
    fewest, found = 1 if isinstance(tried, str) else max(1, int(tried)), [inputs]
    while inputs > fewest:
        fewer = inputs // 2 if inputs > _HALVED else 3 * inputs // 4
        found.append(inputs := max(fewest, fewer, min(inputs - 1, _ONE_BY_ONE)))
    return found


def strongest(inputs: Sequence[int], unbiased: Array, later_sizes: Sequence[int]) -> list[int]:
    """Those of the next step, if there is one, in their own order. A tie keeps the earlier."""
    ranked = np.argsort(-unbiased, kind="stable")[: max(later_sizes, default=0)]
    return [inputs[place] for place in np.sort(ranked)]


def smallest_good(steps: Sequence[Estimate]) -> int:
    """The last step whose error is within one standard error of the best's."""
    best = min(reversed(steps), key=lambda step: step.error)
    limit = best.error + Fraction(best.standard_error)
    return max(number for number, step in enumerate(steps) if step.error <= limit)
