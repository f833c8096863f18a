"""Sums by level in bounded memory, against pandas."""

from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from daskforest.binning import level_sums
from daskforest.binning.level_sums import LevelLimit, LevelSums, RowLevels, level_limits

ROWS = 6000


def summed(frame, cuts, most_levels):
    """The sums of the frame's parts, merged from the last to the first."""
    parts = [frame.iloc[rows] for rows in np.split(np.arange(len(frame)), cuts)]
    levels = [RowLevels.from_column(pa.array(part["label"], pa.string())) for part in parts]
    buckets = np.zeros(1 << 16, np.int64)
    for some in levels:
        some.count(buckets)
    sums = [
        LevelSums.from_rows(some, *part[["fold", "weight", "target"]].to_numpy().T)
        for some, part in zip(levels, parts, strict=True)
    ]
    return reduce(LevelLimit(buckets, most_levels).merge, sums[::-1], LevelSums.empty())


def table(long_labels):
    random = np.random.default_rng(0)
    numbers = (3000 * random.random(ROWS) ** 4).astype(int)
    labels = [f"{n}".ljust(5000 if long_labels and n % 7 == 0 else 0) for n in numbers]
    return pd.DataFrame(
        {
            "label": pd.Series(labels).mask(random.random(ROWS) < 0.1),
            "fold": random.integers(5, size=ROWS),
            "weight": random.integers(1, 2**45, size=ROWS),
            "target": random.integers(-(2**45), 2**45, size=ROWS),
        }
    )


@pytest.mark.parametrize("long_labels", [False, True])
def test_any_partitions_keep_the_same_common_levels_with_whole_sums(long_labels):
    frame = table(long_labels)
    whole = summed(frame, [], 200)
    labels = whole.labels.to_pylist()
    assert len(labels) < 60 if long_labels else len(labels) == 200
    counts = frame["label"].value_counts()
    # A rare level may take a place by sharing a bucket with a common one.
    assert set(counts.index[: len(labels) // 2]) <= set(labels)
    assert whole.rows.tolist() == counts[labels].tolist()
    expected = frame.groupby(["label", "fold"]).sum().unstack(fill_value=0).loc[labels]
    np.testing.assert_array_equal(whole.weights, expected["weight"])
    np.testing.assert_array_equal(whole.targets, expected["target"])
    for cuts in ([1], [2000, 2001], range(100, ROWS, 100)):
        merged = summed(frame, list(cuts), 200)
        assert merged.labels.to_pylist() == labels
        np.testing.assert_array_equal(merged.cells, whole.cells)


def test_what_small_inputs_leave_of_a_models_levels_goes_to_large_ones():
    def limits(*filled):
        buckets = [(np.arange(1 << 18) < count).astype(int) for count in filled]
        return [limit.most_levels for limit in level_limits(buckets)]

    assert limits(300, 200_000, 300, 300) == [1024, 131_072, 1024, 1024]
    assert sum(limits(*[200_000] * 5)) == level_sums._LEVELS_OF_A_MODEL
