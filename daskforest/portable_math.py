"""Sums, logarithms and a linear solver that give the same bits on every processor.

They use only what IEEE 754 rounds in one way: no BLAS, and no function of the C library.
"""

import numpy as np

from daskforest.arrays import Array


def ordered_sum(values: Array) -> Array:
    """Over the first axis, strictly in order."""
    total: Array = values.cumsum(axis=0)[-1] if len(values) else np.zeros(values.shape[1:])
    return total


def solved(matrix: Array, vector: Array) -> Array:
    """By Gauss-Jordan elimination. The matrix is positive definite, and so needs no pivoting."""
    table = np.column_stack([matrix, vector])
    for place in range(len(table)):
        row = table[place] / table[place, place]
        table -= table[:, place, None] * row
        table[place] = row
    return table[:, -1]


def logistic(x: Array) -> Array:
    chances: Array = 1 / (1 + exp(-x))
    return chances


def exp(x: Array) -> Array:
    """To about 13 digits: a series for a small part of x, which is then squared back."""
    part, power = np.clip(x, -200, 200) / 1024, np.ones_like(x)
    for order in range(10, 0, -1):
        power = 1 + power * part / order
    for _ in range(10):
        power = power * power
    return power


def log(x: Array) -> Array:
    """To about 15 decimals: the series of artanh, for the mantissa."""
    mantissa, exponent = np.frexp(x)
    ratio, series = (mantissa - 1) / (mantissa + 1), np.zeros_like(x)
    for odd in range(33, 0, -2):
        series = 1 / odd + series * ratio * ratio
    logarithm: Array = 2 * ratio * series + exponent * 0.6931471805599453
    return logarithm
