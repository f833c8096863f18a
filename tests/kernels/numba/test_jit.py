"""Calling kernels, and keeping them compiled."""

import numpy as np
import pytest

from daskforest.kernels.binning import count_bins
from tests.helpers import run_python

BINS = np.array([[3] * 8, [5] * 8, [3] * 8], np.uint8)


def test_a_strided_output_is_written():
    counts = np.zeros((4, 256), np.int64)
    count_bins(BINS, counts[::2])
    assert counts[:, 3].tolist() == [2, 0, 2, 0]


def test_a_read_only_output_is_refused():
    counts = np.zeros((2, 256), np.int64)
    counts.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        count_bins(BINS, counts)


def test_a_run_says_when_no_folder_can_keep_the_kernels():
    script = """
import pandas
from daskforest.kernels.numba import cache
cache.folders = list
from tests.rig import Log, training
with training(pandas.DataFrame(), log := Log()) as run:
    dict(run.stages)["connect"]()
print(log)
"""
    done = run_python("-c", script)
    assert "every run waits for this. Set NUMBA_CACHE_DIR" in done.stdout, done.stderr
