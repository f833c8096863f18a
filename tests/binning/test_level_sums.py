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
    (sketch,) = level_sums.empty_sketches(len(frame), 1)
    for some in levels:
        some.count(sketch)
    sums = [
        LevelSums.from_rows(some, *part[["fold", "weight", "target"]].to_numpy().T)
        for some, part in zip(levels, parts, strict=True)
    ]
    return reduce(LevelLimit(sketch, most_levels).merge, sums[::-1], LevelSums.empty())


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
    assert counts.drop(labels).max() <= counts[labels].min() + 1
    assert whole.rows.tolist() == counts[labels].tolist()
    expected = frame.groupby(["label", "fold"]).sum().unstack(fill_value=0).loc[labels]
    np.testing.assert_array_equal(whole.weights, expected["weight"])
    np.testing.assert_array_equal(whole.targets, expected["target"])
    for cuts in ([1], [2000, 2001], range(100, ROWS, 100)):
        merged = summed(frame, list(cuts), 200)
        assert merged.labels.to_pylist() == labels
        np.testing.assert_array_equal(merged.cells, whole.cells)


def test_common_levels_are_found_among_many_more_than_there_are_buckets(monkeypatch):
    monkeypatch.setattr(level_sums, "_BUCKETS_OF_A_MODEL", 8000)
    labels = np.concatenate([np.arange(30_000), np.repeat(np.arange(400), 30)]).astype(str)
    frame = pd.DataFrame({"label": labels, "fold": 0, "weight": 1, "target": 1})
    assert set(summed(frame, [20_000], 1000).labels.to_pylist()) > set(map(str, range(400)))


def test_a_label_that_a_dictionary_holds_twice_is_one_level():
    column = pa.DictionaryArray.from_arrays([0, 1, 2, None], ["a", "b", "a"])
    levels = RowLevels.from_column(column)
    assert levels.labels.take(levels.indices).to_pylist() == ["a", "b", "a"]
    assert len(levels.labels) == 2


def test_what_small_inputs_leave_of_a_models_levels_goes_to_large_ones():
    def limits(*filled):
        sketches = np.arange(1 << 18) < np.array(filled)[:, None, None]
        return [limit.most_levels for limit in level_limits(sketches)]

    assert limits(300, 200_000, 300, 300) == [1024, 131_072, 1024, 1024]
    assert sum(limits(*[200_000] * 5)) == level_sums._LEVELS_OF_A_MODEL
