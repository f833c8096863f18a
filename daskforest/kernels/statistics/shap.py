"""Path-dependent SHAP values by quadrature, with rows in vector lanes.

For a leaf and an input j on its path, z is the product of the in-bag shares of the edges on j, and
o is 1 if the row follows all those edges, else 0. With g(t) = t·o + (1 − t)·z, the leaf adds to φ_j
its value times the integral over [0, 1] of (o − z) / g_j(t) × Π_i g_i(t).

Every row visits every node, so one walk serves a *tile* of rows. On the way down, a node's *slot*
holds the product at each point of the quadrature, for each row. On the way up it holds the sum of
its leaves' products times their values. An edge on an input that was met before swaps that input's
old factor for the new one, and credits only the difference.

At an edge a row *stays* on the path, *strays* from it, or has strayed at an earlier edge on the
same input. Lanes never mix and nothing is fused, so a row has the same bits in any place.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.arrays import Array
from daskforest.kernels.layout import LEAF, MISSING, MISSING_LEFT, NUMERIC_RULES, Nodes
from daskforest.kernels.numba.intrinsics import tail
from daskforest.kernels.numba.jit import flag, i64, inline, kernel, routine, u64
from daskforest.kernels.numba.vectors import VECTOR_BYTES, bits, filled, load, store, where

TILE = 64  # so that a set of its rows is one word
LANES = VECTOR_BYTES // 8
STEP = 2 * LANES  # rows in one turn of the innermost loops
FACTORS = 7  # numbers that a split needs at each point
# The factors of the product on the way down, and of the credit on the way up.
_STAY_LEFT, _STRAY_LEFT, _STAY_RIGHT, _STRAY_RIGHT, _CREDIT_LEFT, _CREDIT_RIGHT, _DEBIT = range(7)
_LANE_BITS = np.uint64(1) << np.arange(TILE, dtype=np.uint64)


class Quadrature(NamedTuple):
    points: Array  # float64, padded to whole vectors
    weights: Array  # float64[points]


class Tiles(NamedTuple):
    bins: Array  # uint8[tiles, inputs × TILE]
    effects: Array  # float64[tiles, inputs × TILE]
    runs: Array  # int64[runs, 4]: a tile, its first row and that after the last, and their output


class Walk(NamedTuple):
    """Scratch memory. Arrays by level have an entry for each level that has splits."""

    width: int  # rows at once: a multiple of STEP
    slots: Array  # float64[2 × levels + 1, width / STEP, points, STEP], flat
    factors: Array  # float64[levels, FACTORS, padded points], flat
    nodes: Array  # int64[levels]
    visits: Array  # int64[levels]
    right: Array  # uint64[levels]: the rows that the split sends right
    # By input, the rows whose o is 1, and z. By level, those of the split's input above it.
    staying: Array
    share: Array
    staying_above: Array
    share_above: Array


@kernel
def measure_paths(feature: Array, left: Array, uses: Array, stack: Array) -> tuple[int, int]:
    """The most splits on a path, and the most distinct inputs. `uses` has a 0 for each input."""
    stack[0], size = 0, 1
    depth = distinct = most_depth = most_distinct = 0
    while size:
        size -= 1
        node = stack[size]
        if node < 0:  # Its subtree is done.
            uses[feature[~node]] -= 1
            depth, distinct = depth - 1, distinct - i64(uses[feature[~node]] == 0)
        elif feature[node] != LEAF:
            depth, distinct = depth + 1, distinct + i64(uses[feature[node]] == 0)
            uses[feature[node]] += 1
            most_depth, most_distinct = max(most_depth, depth), max(most_distinct, distinct)
            stack[size], stack[size + 1], stack[size + 2] = ~node, left[node], left[node] + 1
            size += 3
    return most_depth, most_distinct


@inline
def _going_right(tree: Nodes, node: Any, bins: Array) -> Any:
    rule, start, right = tree.rule[node], i64(tree.feature[node]) * TILE, u64(0)
    if rule >= NUMERIC_RULES:
        for row in range(TILE):
            value = u64(bins[u64(start + row)])
            byte = u64(tree.subsets[u64(rule - NUMERIC_RULES), value >> u64(3)])
            right |= (byte >> (value & u64(7)) & u64(1)) << u64(row)
        return right
    missing = u64(0)
    for row in range(0, TILE, VECTOR_BYTES):
        values = load(bins, start + row)
        right |= bits(values > rule % MISSING_LEFT) << u64(row)
        missing |= bits(values == MISSING) << u64(row)
    return right & ~missing if rule >= MISSING_LEFT else right | missing


@inline
def _fill_factors(points: Array, z: float, shares: Any, values: Any, factors: Array) -> None:
    """`shares` and `values` are of the two children. A split's value is 1 here."""
    size, z_left, z_right = len(points), z * shares[0], z * shares[1]
    for k in range(0, size, LANES):
        t = load(points, k)
        rest = 1.0 - t
        inverse = 1.0 / (t + rest * z)
        left, right = t + rest * z_left, t + rest * z_right
        store(factors, _STAY_LEFT * size + k, left * inverse * values[0])
        store(factors, _STRAY_LEFT * size + k, rest * inverse * (z_left * values[0]))
        store(factors, _STAY_RIGHT * size + k, right * inverse * values[1])
        store(factors, _STRAY_RIGHT * size + k, rest * inverse * (z_right * values[1]))
        store(factors, _CREDIT_LEFT * size + k, inverse * z_right / left)
        store(factors, _CREDIT_RIGHT * size + k, inverse * z_left / right)
        store(factors, _DEBIT * size + k, inverse / (t - 1.0))


@inline
def _outside(rows: Any, first: int) -> Any:
    """For the two vectors from `first` on, the lanes that are not in the set `rows`."""
    word = filled(rows)
    return word & load(_LANE_BITS, first) == 0, word & load(_LANE_BITS, first + LANES) == 0


@inline
def _slots(walk: Walk, points: int, level: int) -> Any:
    """Of a level's split and its children. In level order, left children have odd numbers."""
    size = walk.width * points
    own = 2 * level - (walk.nodes[u64(level)] & 1)
    return own * size, (2 * level + 1) * size, (2 * level + 2) * size


@inline
def _descend(
    walk: Walk, rule: Quadrature, level: int, span: Any, strayed: Any, any_strayed: bool
) -> None:
    """Fill the children's slots. `strayed` has their factors for rows that strayed before."""
    points, size, slots = len(rule.weights), len(rule.points), walk.slots
    factors = tail(walk.factors, u64(level * FACTORS * size))
    own, left, right = _slots(walk, points, level)
    at = 0
    for first in range(span[0], span[1], STEP):
        goes_left = _outside(walk.right[u64(level)], first)
        gone = _outside(walk.staying_above[u64(level)], first)
        for k in range(points):
            stay_left = filled(factors[u64(_STAY_LEFT * size + k)])
            stay_right = filled(factors[u64(_STAY_RIGHT * size + k)])
            stray_left = factors[u64(_STRAY_LEFT * size + k)]
            stray_right = factors[u64(_STRAY_RIGHT * size + k)]
            for half in range(2):
                to_left = where(goes_left[half], stay_left, stray_left)
                to_right = where(goes_left[half], stray_right, stay_right)
                if any_strayed:
                    to_left = where(gone[half], strayed[0], to_left)
                    to_right = where(gone[half], strayed[1], to_right)
                product = load(slots, own + at)
                store(slots, left + at, product * to_left)
                store(slots, right + at, product * to_right)
                at += LANES


@inline
def _ascend(walk: Walk, rule: Quadrature, level: int, span: Any, effects: Array) -> None:
    """Sum the children's slots, and credit the split's input, whose `effects` these are."""
    points, size, slots = len(rule.weights), len(rule.points), walk.slots
    factors = tail(walk.factors, u64(level * FACTORS * size))
    own, left, right = _slots(walk, points, level)
    at = 0
    for first in range(span[0], span[1], STEP):
        goes_left = _outside(walk.right[u64(level)], first)
        low = high = filled(0.0)
        for k in range(points):
            debit = filled(factors[u64(_DEBIT * size + k)])
            credit_left = factors[u64(_CREDIT_LEFT * size + k)]
            credit_right = factors[u64(_CREDIT_RIGHT * size + k)]
            for half in range(2):
                of_left, of_right = load(slots, left + at), load(slots, right + at)
                store(slots, own + at, of_left + of_right)
                credit = of_left * where(goes_left[half], credit_left, debit)
                credit = credit + of_right * where(goes_left[half], debit, credit_right)
                low, high = (low, high + credit) if half else (low + credit, high)
                at += LANES
        gone = _outside(walk.staying_above[u64(level)], first)
        store(effects, first, load(effects, first) + where(gone[0], 0.0, low))
        store(effects, first + LANES, load(effects, first + LANES) + where(gone[1], 0.0, high))


@inline
def _share(tree: Nodes, node: Any, child: Any) -> Any:
    return tree.sums[child, 0] / tree.sums[node, 0]


@inline
def _value(tree: Nodes, values: Array, node: Any, output: int) -> Any:
    return values[node, output] - values[0, output] if tree.feature[node] == LEAF else 1.0


@routine
def _walk(
    tree: Nodes, values: Array, rule: Quadrature, walk: Walk, tiles: Tiles, run: Array, first: int
) -> None:
    """For those rows of the run that are among the `walk.width` from `first` on."""
    bins, effects, output = tiles.bins[run[0]], tiles.effects[run[0]], run[3]
    span, points = (first, min(first + walk.width, run[2])), len(rule.weights)
    for at in range(walk.width * points):
        walk.slots[at] = rule.weights[at // STEP % points]
    # The tile's other rows count as having strayed, which earns them nothing.
    rows = ~u64(0) >> u64(TILE - run[2]) >> u64(run[1]) << u64(run[1])
    level, walk.nodes[0], walk.visits[0] = 0, 0, 0
    while level >= 0:
        here = u64(level)
        node, visit = u64(walk.nodes[here]), walk.visits[here]
        feature, left = u64(tree.feature[node]), u64(tree.left[node])
        child = left + u64(visit)
        walk.visits[here] += 1
        if visit == 0:
            walk.staying_above[here] = walk.staying[feature] & rows
            walk.share_above[here] = walk.share[feature]
            walk.right[here] = _going_right(tree, node, bins)
            shares = _share(tree, node, left), _share(tree, node, left + u64(1))
            ends = _value(tree, values, left, output), _value(tree, values, left + u64(1), output)
            factors = tail(walk.factors, u64(level * FACTORS * len(rule.points)))
            _fill_factors(rule.points, walk.share[feature], shares, ends, factors)
            strayed = shares[0] * ends[0], shares[1] * ends[1]
            if walk.staying_above[here] == rows:
                _descend(walk, rule, level, span, strayed, flag(False))
            else:
                _descend(walk, rule, level, span, strayed, flag(True))
        if visit == 2:
            _ascend(walk, rule, level, span, tail(effects, feature * u64(TILE)))
            walk.staying[feature] = walk.staying_above[here] | ~rows
            walk.share[feature] = walk.share_above[here]
            level -= 1
        elif tree.feature[child] != LEAF:
            following = walk.right[here] if visit else ~walk.right[here]
            walk.staying[feature] = walk.staying_above[here] & following
            walk.share[feature] = walk.share_above[here] * _share(tree, node, child)
            level += 1
            walk.nodes[u64(level)], walk.visits[u64(level)] = child, 0


@kernel
def add_shap(tree: Nodes, values: Array, rule: Quadrature, walk: Walk, tiles: Tiles) -> None:
    """Of a tree in level order that has a split. Each input starts with all rows and a z of 1."""
    for index in range(len(tiles.runs)):
        run = tiles.runs[index]
        for first in range(run[1] - run[1] % STEP, run[2], walk.width):
            _walk(tree, values, rule, walk, tiles, run, first)
