"""The sums behind the fit statistics, as each tree joins the forest's votes on a block."""

import math

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import Rows
from daskforest.kernels.numba.intrinsics import flattened, prefetch_far, scalar, stack_array
from daskforest.kernels.numba.jit import i64, kernel, routine, u64

WEIGHT, SQUARES, MISTAKES, LOG_LOSS = range(4)
PROBABILITY_FLOOR = 1e-10
_TILE = 256
# The product of this many floored probabilities is still a normal number.
_FACTORS = 30
_STRIPE = _FACTORS * _TILE


@routine
def _score_rows(
    votes: Array, trees: Array, count: int, block: Rows, start: int, sums: Array
) -> None:
    """Add a stripe's errors of votes[output, row] / trees[row], or / `count` if that is above 0.

    Every place in a tile has sums of its own, which lets the loops use vector instructions.
    """
    weight, divisor = stack_array(_TILE, np.float64), stack_array(_TILE, np.float64)
    best, correct = stack_array(_TILE, np.float64), stack_array(_TILE, np.float64)
    chance, product = stack_array(_TILE, np.float64), stack_array(_TILE, np.float64)
    weights, squares = stack_array(_TILE, np.float64), stack_array(_TILE, np.float64)
    mistakes = stack_array(_TILE, np.float64)
    for i in range(_TILE):
        weights[i] = squares[i] = mistakes[i] = 0.0
        product[i] = 1.0
    for first in range(start, min(start + _STRIPE, len(block.target)), _TILE):
        target, seen = block.target[first : first + _TILE], trees[first : first + _TILE]
        size = len(target)
        if len(votes) == 2 and not len(block.weight):  # The same sums as below, in one loop.
            others, events = votes[0][first:], votes[1][first:]
            for i in range(size):
                voters, event = float(count) if count else seen[i], target[i]
                low, high = others[i] / max(voters, 1.0), events[i] / max(voters, 1.0)
                counted = min(voters, 1.0)
                weights[i] += counted
                squares[i] += counted * (low - (1.0 - event)) ** 2
                squares[i] += counted * (high - event) ** 2
                mistakes[i] += counted * ((high > low) != (event > 0))
                own = min(high if event > 0 else low, 1.0)
                product[i] *= max(own, PROBABILITY_FLOOR, 1.0 - counted)
            continue
        for i in range(size):
            voters = float(count) if count else seen[i]
            divisor[i], weight[i] = max(voters, 1.0), min(voters, 1.0)
            best[i], correct[i], chance[i] = -1.0, 0.0, 1.0
        for i in range(size if len(block.weight) else 0):
            weight[i] *= block.weight[u64(first + i)]
        for i in range(size):
            weights[i] += weight[i]
        if len(votes) == 1:
            summed = votes[0][first : first + size]
            for i in range(size):
                squares[i] += weight[i] * (summed[i] / divisor[i] - target[i]) ** 2
            continue
        for label in range(len(votes)):
            summed = votes[label][first : first + size]
            for i in range(size):
                share, hit = summed[i] / divisor[i], 1.0 * (target[i] == label)
                squares[i] += weight[i] * (share - hit) ** 2
                correct[i] += (hit - correct[i]) * (share > best[i])
                best[i] = max(best[i], share)
                chance[i] = min(chance[i], share + (1.0 - hit))
        for i in range(size):
            mistakes[i] += weight[i] * (1.0 - correct[i])
        if len(block.weight):
            for i in range(size):
                sums[LOG_LOSS] -= weight[i] * math.log(max(chance[i], PROBABILITY_FLOOR))
            continue
        # One logarithm serves many rows.
        for i in range(size):
            product[i] *= max(chance[i], PROBABILITY_FLOOR, 1.0 - weight[i])
    for i in range(_TILE):
        if product[i] < 1:
            sums[LOG_LOSS] -= math.log(product[i])
        sums[WEIGHT] += weights[i]
        sums[SQUARES] += squares[i]
        sums[MISTAKES] += mistakes[i]


@kernel
def add_tree_to_fit(
    values: Array,
    leaves: Array,
    bags: Array,
    block: Rows,
    count: int,
    votes: Array,
    oob_votes: Array,
    oob_squares: Array,
    oob_trees: Array,
    sums: Array,
) -> None:
    """Add tree number `count` (from 1) to both sets of votes[output, row], and score the forest.

    sums[all or OOB] receives WEIGHT, SQUARES, MISTAKES and LOG_LOSS.
    """
    gathered, flat, outputs = stack_array(_TILE, np.float64), flattened(values), values.shape[1]
    for start in range(0, len(leaves), _STRIPE):
        for first in range(start, min(start + _STRIPE, len(leaves)), _TILE):
            reached, bagged = leaves[first : first + _TILE], bags[first : first + _TILE]
            for column in range(outputs):
                # The next tile's values come from afar, a share of them beside each column.
                for later in range(first + _TILE + column, first + 2 * _TILE, outputs):
                    at = scalar(u64(leaves[u64(min(later, len(leaves) - 1))] * outputs))
                    prefetch_far(flat, at)
                    prefetch_far(flat, at + u64(outputs - 1))
                for i in range(len(reached)):
                    gathered[i] = values[scalar(u64(reached[i])), column]
                every, oob = votes[column][first:], oob_votes[column][first:]
                squares = oob_squares[first:]
                for i in range(len(reached)):
                    every[i] += gathered[i]
                    gathered[i] *= bagged[i] == 0
                    oob[i] += gathered[i]
                for i in range(len(reached)):
                    squares[i] += gathered[i] * gathered[i]
            voters = oob_trees[first:]
            for i in range(len(reached)):
                voters[i] += bagged[i] == 0
        _score_rows(votes, oob_trees, count, block, start, sums[0])
        _score_rows(oob_votes, oob_trees, i64(0), block, start, sums[1])
