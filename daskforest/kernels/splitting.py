"""From a node's histograms to its split. Reduced histograms and local subtrees both come here."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.criteria import scan
from daskforest.kernels.layout import (
    BINS,
    LEAF,
    MISSING,
    MISSING_LEFT,
    NUMERIC_RULES,
    SUBSET_BYTES,
    KernelSettings,
)
from daskforest.kernels.numba.intrinsics import scalar, stack_array
from daskforest.kernels.numba.jit import i64, inline, routine, u64

# Many levels overfit, so only a node's heaviest stand alone. The others move as one group.
NODE_LEVELS = 32
# With more than two classes, levels are ordered by the share of each of this many largest classes.
ORDERINGS = 4
_NO_GROUP = -1


class Workspace(NamedTuple):
    # Row c lists the occupied bins of candidate c from column 1. Column 0 holds MISSING, so that
    # the list can be read with the missing values first as well as last.
    occupied: Array  # uint8[candidates, BINS + 1]
    sizes: Array  # int64[candidates]
    left: Array  # int64[width]: the left child's cell, once a split is found
    subset: Array  # uint8[SUBSET_BYTES]: its subset, if it is categorical
    present: Array  # uint32[lanes]


def workspace(settings: KernelSettings, candidates: int) -> Workspace:
    return Workspace(
        np.full((candidates, BINS + 1), MISSING, np.uint8),
        np.zeros(candidates, np.int64),
        np.zeros(settings.lanes + 1, np.int64),
        np.zeros(SUBSET_BYTES, np.uint8),
        np.zeros(settings.lanes, np.uint32),
    )


@inline
def list_occupied(cells: Array, candidate: int, width: int, work: Workspace) -> None:
    listed, size = work.occupied[candidate], 0
    for value in range(BINS):
        listed[u64(size + 1)] = value
        size += i64(cells[u64((candidate * BINS + value) * width)] != 0)
    work.sizes[candidate] = size


@routine
def _insert(keys: Array, items: Array, size: int, key: Any, item: int) -> None:
    """Insert into a list that is sorted by key, after any equal keys."""
    while size and keys[u64(size - 1)] > key:
        keys[u64(size)], items[u64(size)] = keys[u64(size - 1)], items[u64(size - 1)]
        size -= 1
    keys[u64(size)], items[u64(size)] = key, item


@routine
def _group_levels(
    cells: Array, base: int, width: int, levels: Array, least: int, rows: int, groups: Array
) -> tuple[int, int]:
    """Merge the cells of light levels, or of those with fewer than `rows`, into the first of them.

    Lists the remaining cells in `groups`. Returns their number, and the merged one or _NO_GROUP.
    """
    alone = stack_array(BINS, np.uint8)
    keys = stack_array(BINS, np.int64)
    heavy = i64(0)
    for level in levels:
        weight = cells[base + level * width]
        alone[level] = 0
        if rows:
            alone[level] = cells[base + level * width + width - 1] >= rows
        elif weight >= least and (heavy < NODE_LEVELS or -weight < keys[heavy - 1]):
            _insert(keys, groups, min(heavy, NODE_LEVELS - 1), -weight, level)
            heavy = min(heavy + 1, NODE_LEVELS)
    for i in range(heavy):
        alone[groups[i]] = 1
    size, merged = 0, _NO_GROUP
    for level in levels:
        if alone[level] or merged == _NO_GROUP:
            groups[size] = level
            size += 1
            merged = merged if alone[level] else i64(level)
        else:
            for lane in range(width):
                cells[base + merged * width + lane] += cells[base + level * width + lane]
    return size, merged


@inline
def _class_units(cells: Array, at: int, label: int, lanes: int) -> Any:
    units = cells[at + label]
    if label == 0:
        for lane in range(1, lanes):
            units -= cells[at + lane]
    return units


@routine
def _ordering_lanes(total: Array, lanes: int, chosen: Array) -> int:
    """The classes by whose shares levels are ordered: the largest first."""
    if lanes == 2:
        chosen[0] = 1
        return 1
    keys = stack_array(ORDERINGS, np.int64)
    size = i64(0)
    for label in range(lanes):
        units = _class_units(total, i64(0), label, lanes)
        if units and (size < ORDERINGS or -units < keys[size - 1]):
            _insert(keys, chosen, min(size, ORDERINGS - 1), -units, label)
            size = min(size + 1, ORDERINGS)
    return 1 if size == 2 else size


@routine
def _best_subset(
    cells: Array,
    candidate: int,
    width: int,
    total: Array,
    settings: KernelSettings,
    best: float,
    least: int,
    work: Workspace,
    present: Array,
    left_levels: Array,
) -> tuple[float, int]:
    """Scan a categorical candidate. If it beats `best`, fill `work.subset` and `left_levels`.

    Returns the best score and the number of left cells, which is 0 if there is no improvement.
    """
    groups = stack_array(BINS, np.uint8)
    order = stack_array(BINS, np.uint8)
    means = stack_array(BINS, np.float64)
    labels = stack_array(ORDERINGS, np.int64)
    base = candidate * BINS * width
    levels = work.occupied[candidate][1 : work.sizes[candidate] + 1]
    size, merged = _group_levels(cells, base, width, levels, least, settings.level_rows, groups)
    count = 0
    for k in range(_ordering_lanes(total, settings.lanes, labels)):
        for i in range(size):
            at = base + groups[i] * width
            mean = float(_class_units(cells, at, labels[k], settings.lanes)) / float(cells[at])
            _insert(means, order, i, mean, groups[i])
        best, cut = scan(
            cells, base, width, order[:size], total, settings, best, work.left, present
        )
        if cut >= 0:
            count = cut + 1
            for i in range(count):
                left_levels[i] = order[i]
    if count:
        left_weight = 0
        right = order  # Now by level: whether it goes right.
        for level in levels:
            right[level] = 2
        for i in range(size):
            right[groups[i]] = 1
        for i in range(count):
            right[left_levels[i]] = 0
            left_weight += cells[base + left_levels[i] * width]
        for level in levels:
            if right[level] == 2:
                right[level] = right[merged]
        # Levels that the node has not seen go where missing values go.
        unseen = right[MISSING] if levels[-1] == MISSING else i64(2 * left_weight < total[0])
        for byte in range(SUBSET_BYTES):
            work.subset[byte] = 255 * unseen
        for level in levels:
            work.subset[level >> 3] ^= (right[level] ^ unseen) << (level & 7)
    return best, count


@inline
def _numeric_rule(order: Array, cut: int, missing_seen: bool, left_is_larger: bool) -> Any:
    low, high = i64(order[cut]), i64(order[cut + 1])
    if high == MISSING:
        return MISSING - 1
    threshold = (low + high - 1) // 2  # The middle of any run of empty bins.
    missing_left = order[0] == MISSING if missing_seen else left_is_larger
    return threshold + MISSING_LEFT * i64(missing_left)


@routine
def best_split(
    cells: Array,
    width: int,
    candidates: Array,
    total: Array,
    settings: KernelSettings,
    work: Workspace,
) -> tuple[int, int]:
    """The input and rule of a node's best split, or LEAF. Its left cell is put in `work.left`.

    The first of equal candidates wins. Cells of categorical candidates are changed.
    """
    classes = 0
    for lane in range(1, settings.lanes):
        work.present[classes] = lane
        classes += i64(total[lane] != 0)
    present = work.present[: max(classes, 1)]  # A node of class 0 alone has gaps of 0 in any lane.
    left_levels = stack_array(BINS, np.uint8)
    best, winner, start, count = -np.inf, -1, 0, 0
    for c in range(len(candidates)):
        if work.sizes[c] < 2:
            continue
        if settings.categorical[candidates[c]]:
            best, found = _best_subset(
                cells,
                c,
                width,
                total,
                settings,
                best,
                settings.level_weight[candidates[c]],
                work,
                present,
                left_levels,
            )
            if found:
                winner, count = c, found
            continue
        listed, size = work.occupied[c], work.sizes[c]
        for side in range(2 if listed[size] == MISSING else 1):
            order = listed[1 - side : 1 - side + size]
            best, cut = scan(
                cells, c * BINS * width, width, order, total, settings, best, work.left, present
            )
            if cut >= 0:
                winner, start, count = c, 1 - side, cut + 1
    if winner < 0:
        return LEAF, 0
    feature = i64(candidates[winner])
    listed = work.occupied[winner]
    order = left_levels if settings.categorical[feature] else listed[start:]
    for lane in range(width):
        units = 0
        for i in range(count):
            units += scalar(cells[u64((winner * BINS + order[i]) * width + lane)])
        work.left[lane] = units
    if settings.categorical[feature]:
        return feature, NUMERIC_RULES
    missing_seen = listed[work.sizes[winner]] == MISSING
    if order[0] == MISSING and count == 1:  # Rounding aside, the same as the last cut of side 0.
        for lane in range(len(total)):
            work.left[lane] = total[lane] - work.left[lane]
        return feature, MISSING - 1
    return feature, _numeric_rule(order, count - 1, missing_seen, 2 * work.left[0] >= total[0])


@inline
def may_split(settings: KernelSettings, depth: int, rows: int, weight: int) -> bool:
    return (
        depth < settings.max_depth
        and rows >= 2 * settings.min_rows
        and weight >= 2 * settings.min_weight
    )
