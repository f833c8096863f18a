"""Growing a small node to its leaves, depth first, from rows that fit in cache."""

from daskforest.arrays import Array
from daskforest.kernels.cells import row_terms, weight_of
from daskforest.kernels.hashing import MAX_BAG_COUNT, ORDER, combine, stream_key
from daskforest.kernels.layout import (
    LEAF,
    NUMERIC_RULES,
    SUBSET_BYTES,
    KernelSettings,
    Nodes,
    Rows,
)
from daskforest.kernels.numba.jit import i64, inline, kernel, u64
from daskforest.kernels.splitting import best_split, may_split
from daskforest.kernels.subtrees.buffers import SubtreeBuffers
from daskforest.kernels.subtrees.candidates import find_candidates
from daskforest.kernels.subtrees.histograms import clear_histograms, fill_histograms
from daskforest.kernels.subtrees.node_rows import partition, pick_bins


@inline
def _is_pure(rows: Rows, classes: int, total: Array, entries: Array, terms: Array) -> bool:
    if classes:
        largest = others = 0
        for lane in range(1, classes):
            largest, others = max(largest, total[lane]), others + total[lane]
        return bool(others == 0 or largest == total[0])
    # Without weights, equal targets have proportional terms, and those are already in cache.
    one, other = terms[entries[0] >> u64(32)], terms[entries[-1] >> u64(32)]
    if len(rows.weight) == 0 and one[0] * other[1] != one[1] * other[0]:
        return False
    first = rows.target[entries[0] >> u64(32)]
    for i in range(1, len(entries)):  # noqa: SIM110 (Numba has no generators)
        if rows.target[entries[i] >> u64(32)] != first:
            return False
    return True


@inline
def _enter_rows(
    rows: Rows,
    bags: Array,
    settings: KernelSettings,
    entries: Array,
    total: Array,
    terms: Array,
    lanes: Array,
) -> None:
    shared = len(settings.fixed.class_weights) > 0 and len(rows.weight) == 0
    for term in range(settings.lanes * (MAX_BAG_COUNT + 1) if shared else len(bags)):
        if shared:
            label, bag = divmod(term, MAX_BAG_COUNT + 1)
            lane, weight, amount = row_terms(settings.fixed, float(label), 1.0)
        else:
            bag = i64(bags[term])
            lane, weight, amount = row_terms(
                settings.fixed, rows.target[term], weight_of(rows.weight, term)
            )
        terms[term, 0], terms[term, 1] = weight * bag, amount * bag
        lanes[term] = lane
    for lane in range(len(total)):
        total[lane] = 0
    all_weight = 0
    for i in range(len(bags)):
        term = i64(rows.target[i]) * (MAX_BAG_COUNT + 1) + bags[i] if shared else i
        entries[i] = term << 32 | i * rows.bins.shape[1]
        all_weight += terms[u64(term), 0]
        total[lanes[u64(term)]] += terms[u64(term), 1]
    total[0] = all_weight
    if len(total) > settings.lanes:
        total[-1] = len(bags)


@inline
def _push(
    pending: Array, top: int, node: int, start: int, stop: int, depth: int, key: int, known: int
) -> int:
    row = pending[top]
    row[0], row[1], row[2], row[3], row[4], row[5] = node, start, stop, depth, key, known
    return top + 1


@kernel
def grow_subtree(
    rows: Rows,
    bags: Array,
    tree: int,
    root_key: int,
    root_depth: int,
    settings: KernelSettings,
    buffers: SubtreeBuffers,
    out: Nodes,
) -> tuple[int, int]:
    """Grow a node from its in-bag rows into `out`. Returns the numbers of nodes and subsets."""
    work, pending, picks = buffers.work, buffers.pending, buffers.picks
    order, entries = buffers.order, buffers.entries[root_depth & 1]
    _enter_rows(rows, bags, settings, entries, out.sums[0], buffers.terms, buffers.lanes)
    order_key = stream_key(settings.seed, ORDER, tree)
    out.feature[0] = LEAF
    nodes, subsets, known = 1, 0, 0
    top = _push(pending, i64(0), i64(0), i64(0), len(bags), root_depth, root_key, i64(0))
    while top:
        top -= 1
        node, start, stop = pending[top, 0], pending[top, 1], pending[top, 2]
        depth, key = pending[top, 3], pending[top, 4]
        entries, total = buffers.entries[depth & 1][start:stop], out.sums[node]
        if not may_split(settings, depth, stop - start, total[0]):
            continue
        if _is_pure(rows, len(settings.fixed.class_weights), total, entries, buffers.terms):
            continue
        while known > pending[top, 5]:
            known -= 1
            order.constant[order.constants[known]] = False
        count, known = find_candidates(
            rows.bins, entries, combine(order_key, key), known, settings, order
        )
        candidates, width = order.candidates[:count], len(total)
        pick_bins(rows.bins, entries, candidates, picks)
        fill_histograms(picks, entries, candidates, total, len(rows.weight) > 0, settings, buffers)
        feature, rule = best_split(buffers.cells, width, candidates, total, settings, work)
        clear_histograms(count, width, buffers.cells, work)
        if feature == LEAF:
            continue
        if rule == NUMERIC_RULES:
            rule += subsets
            for byte in range(SUBSET_BYTES):
                out.subsets[subsets, byte] = work.subset[byte]
            subsets += 1
        left = nodes
        nodes += 2
        out.feature[node], out.rule[node], out.left[node] = feature, rule, left
        out.feature[left] = out.feature[left + 1] = LEAF
        for lane in range(len(total)):
            out.sums[left, lane] = work.left[lane]
            out.sums[left + 1, lane] = total[lane] - work.left[lane]
        if depth + 1 < settings.max_depth:
            halves = buffers.entries[(depth + 1) & 1][start:stop]
            c = i64(0)
            while candidates[u64(c)] != feature:
                c += 1
            middle = start + partition(picks, c, rule, work.subset, entries, halves)
            top = _push(pending, top, left + 1, middle, stop, depth + 1, combine(key, 1), known)
            top = _push(pending, top, left, start, middle, depth + 1, combine(key, 0), known)
    for i in range(known):
        order.constant[order.constants[i]] = False
    return nodes, subsets
