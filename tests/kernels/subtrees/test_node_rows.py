"""Picking a node's bins and parting its entries, against NumPy's indexing."""

import numba
import numpy as np
import pytest

from daskforest.kernels.layout import MISSING_LEFT, NUMERIC_MASKS, NUMERIC_RULES
from daskforest.kernels.subtrees.node_rows import AHEAD, partition, pick_bins, pick_bytes


@numba.njit
def picked(bins, entries, candidates, picks):
    pick_bins(bins, entries, candidates, picks)


@numba.njit
def parted(picks, candidate, rule, subset, entries, out):
    return partition(picks, candidate, rule, subset, entries, out)


@pytest.mark.parametrize("width", [8, 24, 32, 40, 64, 72, 128, 136])
@pytest.mark.parametrize("rows", [1, 3, 17, 300])
def test_picks_are_the_candidates_bins_up_to_the_last_row(width, rows):
    random = np.random.default_rng([width, rows])
    bins = random.integers(256, size=(rows, width), dtype=np.uint8)
    order = random.permutation(rows)
    entries = np.append(order * width + (5 << 32), np.zeros(AHEAD, int)).astype(np.uint64)
    for count in (1, 5, 8, min(width, 19), width):
        candidates = random.permutation(width)[:count].astype(np.int32)
        picks = np.empty((rows, pick_bytes(count)), np.uint8)
        picked(bins, entries[:rows], candidates, picks)
        assert (picks[:, :count] == bins[order][:, candidates]).all()


@pytest.mark.parametrize("rule", [0, 100, 254, MISSING_LEFT, MISSING_LEFT + 253, NUMERIC_RULES])
@pytest.mark.parametrize("stride", [8, 16])
def test_every_entry_goes_to_its_side_once(rule, stride):
    random = np.random.default_rng(rule)
    subset = random.integers(256, size=32, dtype=np.uint8)
    goes_right = np.unpackbits([*NUMERIC_MASKS, subset][rule], bitorder="little")
    for rows in [*range(2, 42), 1000]:
        picks = random.choice([0, 1, 100, 101, 253, 254, 255], (rows, stride)).astype(np.uint8)
        entries, out = np.arange(1, rows + 1, dtype=np.uint64), np.zeros(rows + 16, np.uint64)
        candidate = rows % stride
        left = parted(picks, candidate, rule, subset, entries, out[8:-8])
        right = goes_right[picks[:, candidate]] == 1
        assert sorted(out[8 : 8 + left]) == entries[~right].tolist()
        assert sorted(out[8 + left : -8]) == entries[right].tolist()
        assert not out[:8].any()
        assert not out[-8:].any()
