"""Gathering the rows of small nodes."""

from dataclasses import replace

import numpy as np
import pytest

import daskforest
from daskforest.growth.finishing import TreeGatherer
from tests.helpers import assert_best_splits, make_table, train_both

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("classes", [0, 3])
def test_a_tree_is_gathered_from_many_blocks(classes, monkeypatch):
    sizes, gather = [], TreeGatherer.gather

    def recorded(gatherer, blocks, batch, settings):
        sizes.append(len(batch))
        return gather(gatherer, blocks, batch, settings)

    frame = make_table(300, classes).assign(w=np.tile([0.25, 1, 3], 100))
    options = {"n_estimators": 2, "weight": "w", "bootstrap": True}
    _, expected = train_both(frame, **options)
    monkeypatch.setattr(TreeGatherer, "gather", recorded)
    layout = {"local_rows": 60, "partition_rows": 47, "threads": 1, "task": expected.task}
    assert_best_splits(daskforest.train(frame, "y", **layout, **options), expected)
    assert min(sizes) > 2


@pytest.mark.parametrize(("change", "message"), [(1, "gained"), (-1, "lost")])
def test_a_node_that_has_changed_is_an_error(change, message, monkeypatch):
    gather = TreeGatherer.gather

    def changed(gatherer, blocks, batch, settings):
        rows = np.append(batch.rows[:-1], batch.rows[-1] - change)
        return gather(gatherer, blocks, replace(batch, rows=rows), settings)

    monkeypatch.setattr(TreeGatherer, "gather", changed)
    with pytest.raises(daskforest.InputError, match=f"a node has {message} rows"):
        daskforest.train(make_table(), "y", n_estimators=1, local_rows=60, threads=1)
