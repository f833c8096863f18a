"""The one scan from a histogram to its best cut, for every criterion.

A cut's *score* rises with its gain among the cuts of one node, and means nothing beyond that.
Scores are the same to the last bit when left and right change places, so ties stay ties.
"""

import math
from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import BINS, ENTROPY, GINI, KernelSettings
from daskforest.kernels.numba.intrinsics import choose, scalar, stack_array, tail
from daskforest.kernels.numba.jit import flag, inline, routine, u64

_VECTOR = 4
_NO_SCORE = -1


@inline
def _allowed(settings: KernelSettings, weight: int, rows: int, total: Array) -> bool:
    enough_rows = settings.min_rows == 1 or min(rows, total[-1] - rows) >= settings.min_rows
    return enough_rows & (min(weight, total[0] - weight) >= settings.min_weight)


@inline
def _entropy_term(count: float, weight: float) -> float:
    return count * math.log2(weight / count) if count > 0 else 0.0


@routine
def _side_loss(settings: KernelSettings, left: Array, total: Array, right: bool) -> float:
    """Entropy or SNM of one side of a cut."""
    rest = total[0] - left[0] if right else left[0]
    weight = float(rest)
    summed = largest = second = 0.0
    for lane in range(settings.lanes - 1, -1, -1):
        units = (total[lane] - left[lane] if right else left[lane]) if lane else rest
        rest -= units
        count = float(units)
        summed += _entropy_term(count, weight) if settings.criterion == ENTROPY else count * count
        second = max(second, min(largest, count))
        largest = max(largest, count)
    if settings.criterion == ENTROPY:
        return summed
    return (largest * (second + weight - largest) - summed) / weight


@inline
def _first_best(scores: Array, top: int, best: float) -> tuple[float, int]:
    if top == _NO_SCORE or np.int64(top).view(np.float64) <= best:
        return best, -1
    cut = 0
    while scores[u64(cut)] != top:
        cut += 1
    return np.int64(top).view(np.float64), cut


@inline
def _score_bits(squares: float, weight: int, all_weight: int, allowed: bool, least: int) -> int:
    """Scores are not negative, so their bits sort as they do, and an integer maximum vectorises."""
    score = np.float64(squares / (float(weight) * float(all_weight - weight)))
    allowed &= min(weight, all_weight - weight) >= least
    return choose(allowed, score.view(np.int64), _NO_SCORE)  # type: ignore[arg-type]


@inline
def _gap(amount: int, all_amount: int, weight: int, all_weight: int) -> float:
    return float(amount) * float(all_weight - weight) - float(all_amount - amount) * float(weight)


@inline
def _scan_two_lanes(
    cells: Array,
    base: int,
    width: int,
    order: Array,
    total: Array,
    settings: KernelSettings,
    best: float,
) -> tuple[float, int]:
    """Squared error, and Gini or margin of two classes: all cuts are scored in one vector loop."""
    all_weight, all_amount, cuts = total[0], total[1], len(order) - 1
    weights, amounts = stack_array(BINS, np.int64), stack_array(BINS, np.int64)
    scores = stack_array(BINS, np.int64)
    weight = amount = rows = 0
    for i in range(cuts):
        at = base + order[i] * width
        weight += cells[u64(at)]
        amount += cells[u64(at + 1)]
        weights[i], amounts[i] = weight, amount
        if settings.min_rows > 1:
            rows += cells[u64(at + 2)]
            weights[i] = choose(min(rows, total[2] - rows) >= settings.min_rows, weight, 0)
    top = _NO_SCORE
    for i in range((cuts + _VECTOR - 1) & -_VECTOR):
        gap = _gap(amounts[i], all_amount, weights[i], all_weight)
        scores[i] = _score_bits(gap * gap, weights[i], all_weight, i < cuts, settings.min_weight)
        top = max(top, scores[i])
    return _first_best(scores, top, best)


@routine
def _scan_gini(
    cells: Array,
    base: int,
    width: int,
    order: Array,
    total: Array,
    settings: KernelSettings,
    best: float,
    present: Array,
) -> tuple[float, int]:
    """Gini of any classes, three at a time. `present` lists the lanes of those in the node."""
    all_weight, cuts = total[0], len(order) - 1
    padded = (cuts + _VECTOR - 1) & -_VECTOR
    weights, scores = stack_array(BINS, np.int64), stack_array(BINS, np.int64)
    firsts, seconds = stack_array(BINS, np.int64), stack_array(BINS, np.int64)
    thirds = stack_array(BINS, np.int64)
    gaps, squares = stack_array(BINS, np.float64), stack_array(BINS, np.float64)
    last, top = len(present) - 1, _NO_SCORE
    for k in range(0, len(present), 3):
        # A class that fills up the three counts for nothing.
        a, b, c = present[u64(k)], present[u64(min(k + 1, last))], present[u64(min(k + 2, last))]
        counts_b, counts_c, kept = 1.0 * (k < last), 1.0 * (k + 1 < last), k > 0
        weight = first = second = third = rows = 0
        for i in range(cuts):
            cell = tail(cells, u64(base + order[i] * width))
            weight += cell[0]
            first += cell[a]
            second += cell[b]
            third += cell[c]
            weights[i], firsts[i], seconds[i], thirds[i] = weight, first, second, third
            if settings.min_rows > 1:
                rows += cell[u64(settings.lanes)]
                weights[i] = choose(min(rows, total[-1] - rows) >= settings.min_rows, weight, 0)
        all_a, all_b, all_c = total[a], total[b], total[c]
        for i in range(padded):
            x = _gap(firsts[i], all_a, weights[i], all_weight)
            y = _gap(seconds[i], all_b, weights[i], all_weight) * counts_b
            z = _gap(thirds[i], all_c, weights[i], all_weight) * counts_c
            gaps[i] = (gaps[i] if kept else 0.0) + x + y + z
            squares[i] = (squares[i] if kept else 0.0) + x * x + y * y + z * z
    for i in range(padded):
        # Gaps sum to zero over all classes, which gives that of class 0.
        summed = squares[i] + gaps[i] * gaps[i]
        scores[i] = _score_bits(summed, weights[i], all_weight, i < cuts, settings.min_weight)
        top = max(top, scores[i])
    return _first_best(scores, top, best)


@routine
def _scan_losses(
    cells: Array,
    base: int,
    width: int,
    order: Array,
    total: Array,
    settings: KernelSettings,
    best: float,
    left: Array,
) -> tuple[float, int]:
    """Entropy, and the margin of three or more classes."""
    for lane in range(width):
        left[lane] = 0
    cut = -1
    for i in range(len(order) - 1):
        for lane in range(width):
            left[lane] += scalar(cells[u64(base + order[i] * width + lane)])
        score = -(
            _side_loss(settings, left, total, flag(False))
            + _side_loss(settings, left, total, flag(True))
        )
        if score > best and _allowed(settings, left[0], left[width - 1], total):
            best, cut = score, i
    return best, cut


@inline
def scan(
    cells: Array,
    base: int,
    width: int,
    order: Array,
    total: Array,
    settings: KernelSettings,
    best: float,
    left: Array,
    present: Array,
) -> tuple[Any, Any]:
    """The score and place of the best cut of the bins in `order`, if it beats `best`; else -1.

    Cut i sends order[:i + 1] left. The first of equal cuts wins.
    """
    if settings.lanes == 2 and settings.criterion != ENTROPY:
        return _scan_two_lanes(cells, base, width, order, total, settings, best)
    if settings.criterion == GINI:
        return _scan_gini(cells, base, width, order, total, settings, best, present)
    return _scan_losses(cells, base, width, order, total, settings, best, left)
