"""The decisions of a round. Each node's counts are summed into the same scratch space in turn."""

from typing import NamedTuple

from daskforest.arrays import Array
from daskforest.kernels.cells import add_to_cell, row_terms
from daskforest.kernels.hashing import combine
from daskforest.kernels.layout import BINS, LEAF, FixedPoint, KernelSettings
from daskforest.kernels.numba.intrinsics import scalar, tail
from daskforest.kernels.numba.jit import i64, inline, kernel, routine, u64
from daskforest.kernels.rounds.counts import Parts, Record, add_packed, read_outcome
from daskforest.kernels.splitting import Workspace, best_split, list_occupied, may_split


class Undecided(NamedTuple):
    keys: Array  # int64[nodes]
    depths: Array  # int64[nodes]
    candidates: Array  # int32[nodes, tried], padded with -1
    same_target: Array  # bool[nodes]: known to have one value of a numeric target


class Decisions(NamedTuple):
    """One for each node of a round."""

    feature: Array  # int32[nodes]
    rule: Array  # int32[nodes]; NUMERIC_RULES for any subset
    subsets: Array  # uint8[nodes, SUBSET_BYTES], or no bytes if no input is categorical
    total: Array  # int64[nodes, lanes + 1]
    left: Array  # int64[nodes, lanes + 1]
    child_keys: Array  # int64[nodes, 2]
    child_may_split: Array  # bool[nodes, 2]
    constant: Array  # bits[nodes, inputs]: known not to vary in the node
    # A candidate proved constant, so the node needs counts of the next in its order.
    again: Array  # bool[nodes]


@routine
def _add_records(
    data: Array, start: int, stop: int, record: Record, fixed: FixedPoint, lanes: int, cells: Array
) -> None:
    for at in range(start, stop, record.size):
        target, row_weight, bag = read_outcome(data, at, record)
        lane, weight, amount = row_terms(fixed, target, row_weight)
        bins, own = tail(data, u64(at + record.bins)), cells
        for c in range(record.size - record.bins):
            place = i64(bins[c]) * (lanes + 1)
            add_to_cell(own, place, lanes, True, lane, weight * bag, amount * bag)
            own = tail(own, u64(BINS * (lanes + 1)))


@routine
def _has_level_of(rows: int, cells: Array, c: int, width: int, work: Workspace) -> bool:
    most = 0
    for level in work.occupied[c][1 : work.sizes[c] + 1]:
        most = max(most, scalar(cells[u64((c * BINS + level + 1) * width - 1)]))
    return most >= rows


@routine
def _usable(
    candidates: Array, settings: KernelSettings, cells: Array, work: Workspace, constant: Array
) -> int:
    """How many of the first candidates hold all that are wanted, or -1. Notes the constant ones."""
    wanted, rows, width = settings.max_features, settings.level_rows, settings.lanes + 1
    count = varying = 0
    for c in range(len(candidates)):
        feature = candidates[c]
        if feature < 0:
            return count
        grouped = rows > 1 and settings.categorical[u64(feature)]
        if work.sizes[c] == 1 or (grouped and not _has_level_of(rows, cells, c, width, work)):
            constant[u64(feature >> 3)] |= 1 << (feature & 7)
        elif varying < wanted:
            count, varying = c + 1, varying + 1
    if varying == wanted:
        return count
    for feature in range(len(settings.categorical)):
        varying -= 1 - (scalar(constant[u64(feature >> 3)]) >> (feature & 7) & 1)
    return count if varying >= 0 else -1


@inline
def _worth_splitting(settings: KernelSettings, depth: int, cell: Array) -> bool:
    mixed = len(settings.fixed.class_weights) == 0
    for lane in range(1, settings.lanes):
        mixed |= 0 < scalar(cell[u64(lane)]) < cell[0]
    return mixed and may_split(settings, depth, cell[u64(settings.lanes)], cell[0])


@kernel
def choose_splits(
    parts: Parts,
    record: Record,
    nodes: Undecided,
    settings: KernelSettings,
    cells: Array,
    work: Workspace,
    out: Decisions,
) -> None:
    """Decide each node. `out` starts as zeros but for the known constants, and so does `cells`."""
    tried, lanes, width = record.size - record.bins, settings.lanes, settings.lanes + 1
    for node in range(len(nodes.keys)):
        for part in range(len(parts.starts)):
            start, stop = parts.starts[part, node], parts.starts[part, node + 1]
            if parts.listed[node]:
                _add_records(parts.data, start, stop, record, settings.fixed, lanes, cells)
            else:
                add_packed(parts.data, start, tried, width, cells)
        for c in range(tried):
            list_occupied(cells, c, width, work)
        total, candidates, depth = out.total[node], nodes.candidates[node], nodes.depths[node]
        for i in range(work.sizes[0]):
            for lane in range(width):
                total[u64(lane)] += scalar(cells[u64(work.occupied[0, i + 1] * width + lane)])
        feature, rule, count = LEAF, 0, 0
        if _worth_splitting(settings, depth, total) and not nodes.same_target[node]:
            count = _usable(candidates, settings, cells, work, out.constant[node])
        if count > 0:
            feature, rule = best_split(cells, width, candidates[:count], total, settings, work)
        out.feature[node], out.rule[node], out.again[node] = feature, rule, count < 0
        for c in range(tried):
            for i in range(work.sizes[c]):
                for lane in range(width):
                    cells[u64(scalar((c * BINS + work.occupied[c, i + 1]) * width + lane))] = 0
        if feature == LEAF:
            continue
        for byte in range(out.subsets.shape[1]):
            out.subsets[node, byte] = scalar(work.subset[byte])
        for lane in range(width):
            out.left[node, lane] = scalar(work.left[lane])
        for side in range(2):
            out.child_keys[node, side] = combine(nodes.keys[node], side)
            out.child_may_split[node, side] = _worth_splitting(settings, depth + 1, work.left)
            for lane in range(width):
                work.left[lane] = scalar(total[lane]) - work.left[lane]
