"""Exact sums against those of fractions."""

from fractions import Fraction

import numpy as np
import pytest

from daskforest.exact import exact_sum


@pytest.mark.parametrize(
    "values",
    [[], [0, 1, -3], [2**51, 2**51 - 1, 1], [2**53, 1, 1, 1], [1e100, 1, -1e100], [0.1, 0.2, 4]],
)
def test_no_sum_is_rounded(values):
    assert exact_sum(np.array(values, float)) == sum(map(Fraction, map(float, values)))


@pytest.mark.parametrize("powers", [(0, 1), (-30, 30), (-1074, -1000), (-1074, 990)])
@pytest.mark.parametrize("low", [-1, 0.99])
def test_a_long_sum_is_that_of_whole_numbers(powers, low):
    random = np.random.default_rng(0)
    values = np.ldexp(random.uniform(low, 1, 40_000), random.integers(*powers, size=40_000))
    ratios = map(float.as_integer_ratio, values.tolist())
    assert exact_sum(values) * 2**1074 == sum((top << 1074) // bottom for top, bottom in ratios)
