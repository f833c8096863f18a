"""How a row is added to a cell. Rounds and subtrees share this, so they reach the same sums."""

from typing import Any

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import FixedPoint
from daskforest.kernels.numba.intrinsics import add_pair
from daskforest.kernels.numba.jit import i64, inline, u64


@inline
def row_terms(fixed: FixedPoint, target: float, weight: float) -> tuple[Any, Any, Any]:
    """What one row adds to a cell: its lane, its weight for lane 0 and its amount for the lane."""
    if len(fixed.class_weights):
        label = i64(target)
        units = max(1, i64(weight * fixed.class_weights[u64(label)] * fixed.weight_scale + 0.5))
        return label, units, units * i64(label > 0)
    units = max(1, i64(weight * fixed.weight_scale + 0.5))
    return 1, units, i64(np.rint((target - fixed.centre) * fixed.target_scale * units))


@inline
def weight_of(weights: Array, row: int) -> Any:
    return weights[u64(row)] if len(weights) else 1.0


@inline
def add_to_cell(
    cells: Array, at: int, lanes: int, counted: bool, lane: int, weight: int, amount: int
) -> None:
    """Add a row to the cell that starts at `at`."""
    if lanes == 2:
        add_pair(cells, at, weight, amount)
    else:
        cells[u64(at)] += weight
        cells[u64(at + lane)] += amount
    if counted:
        cells[u64(at + lanes)] += 1
