"""Gauss-Legendre rules on [0, 1], with the same bits on every machine."""

import math
from decimal import Context, Decimal, localcontext
from functools import cache

import numpy as np

from daskforest.kernels.statistics.shap import LANES, Quadrature


def points_for(distinct_inputs: int) -> int:
    """For the SHAP integral of a path with so many inputs, whose degree is one less.

    Half as many points are exact. Each factor is between 0 and 1, so n points err by at most about
    exp(−4n² / inputs), and beyond 36 inputs fewer are exact but for rounding.
    """
    return min(math.ceil(distinct_inputs / 2), math.ceil(3 * math.sqrt(distinct_inputs)))


@cache
def gauss_legendre(count: int) -> Quadrature:
    """NumPy's roots depend on the processor in their last bits, so they are only a start."""
    points, weights = np.full(-(-count // LANES) * LANES, 0.5), np.empty(count)
    with localcontext(Context(prec=50)):
        for index, start in enumerate(np.polynomial.legendre.leggauss(count)[0]):
            root = Decimal(start)
            for _ in range(3):
                value, slope = _legendre(count, root)
                root -= value / slope
            points[index], weights[index] = (root + 1) / 2, 1 / ((1 - root * root) * slope**2)
    return Quadrature(points, weights)


def _legendre(degree: int, x: Decimal) -> tuple[Decimal, Decimal]:
    """The polynomial's value and slope."""
    before, value = Decimal(1), x
    for n in range(2, degree + 1):
        before, value = value, ((2 * n - 1) * x * value - (n - 1) * before) / n
    return value, degree * (x * value - before) / (x * x - 1)
