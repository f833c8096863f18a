"""Which inputs each step of a selection has, and which step is kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from daskforest.arrays import Array
from daskforest.config import ModelOptions
from daskforest.search.trial_error import Estimate

_ONE_BY_ONE = 10
_HALVED = 128


@dataclass(frozen=True)
class Step:
    estimate: Estimate
    ranked: list[int]  # the places of its inputs, by falling Unbiased
    clear: int  # how many of them stand out from noise


def ranking(inputs: Sequence[int], unbiased: Array) -> tuple[list[int], int]:
    """What a Step has from Unbiased. Noise scores as far above zero as it does below."""
    ranked = [inputs[place] for place in np.argsort(-unbiased, kind="stable")]
    return ranked, int((unbiased > max(0, -unbiased.min())).sum())


def eliminate(inputs: int, options: ModelOptions, judge: Callable[[list[int]], Step]) -> list[Step]:
    """From all inputs down to the fewest that `max_features` allows.

    A step drops all that look like noise, unless that costs more than a standard error. Dropped
    little by little, the luckiest noise would stay, and flatter the error of the middle steps.
    """
    fewest = 1 if isinstance(options.max_features, str) else max(1, int(options.max_features))
    steps = [judge(list(range(inputs)))]
    while len(steps[-1].ranked) > fewest:
        last = steps[-1]
        size = len(last.ranked)
        least = max(fewest, min(size - 1, _ONE_BY_ONE))
        usual = max(least, size // 2 if size > _HALVED else 3 * size // 4)
        without_noise = min(usual, max(least, last.clear))
        step = judge(sorted(last.ranked[:without_noise]))
        if without_noise < usual and smallest_good([*steps, step]) is not step:
            step = judge(sorted(last.ranked[:usual]))
        steps.append(step)
    return steps


def smallest_good(steps: Sequence[Step]) -> Step:
    """The last whose error is within one standard error of the best's."""
    best = min((step.estimate for step in reversed(steps)), key=lambda estimate: estimate.error)
    limit = best.error + Fraction(best.standard_error)
    return next(step for step in reversed(steps) if step.estimate.error <= limit)


def steps_left(inputs: int) -> int:
    """A guess, for the progress."""
    return min(inputs, _ONE_BY_ONE) + 2 * (inputs // _ONE_BY_ONE).bit_length()
