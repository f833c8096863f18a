"""Exact sums against those of fractions."""

from fractions import Fraction

import numpy as np
import pytest

from daskforest.binning.exact import exact_sum


@pytest.mark.parametrize(
    "values",
    [[], [0, 1, -3], [2**51, 2**51 - 1, 1], [2**53, 1, 1, 1], [1e100, 1, -1e100], [0.1, 0.2, 4]],
)
def test_no_sum_is_rounded(values):
    assert exact_sum(np.array(values, float)) == sum(map(Fraction, map(float, values)))
