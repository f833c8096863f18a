"""Unbiased and its significance. tests/simulations repeats the designs on many more tables."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import daskforest
from daskforest.binning.schema import Grouping
from daskforest.evaluation.importance.unbiased import LeafTallies, Unbiased
from daskforest.evaluation.statistic import EvaluationSettings
from daskforest.model.ensemble import Ensemble
from daskforest.model.tree import SumScale, Tree
from daskforest.resident.passes import Passes
from daskforest.stages import assess
from tests.designs import SIGNALS, by_input, design
from tests.helpers import assert_same_table, make_table, reference_trees, train_both
from tests.reference import draw, stream_key

SIGNIFICANCE = {"extra_importance": "significance"}


def test_the_worked_value():
    """In the bag p = 0.2 and 0.6. Out of it, 1 of 4 rows and 3 of 6 are events."""
    nodes = np.array([0, -1, -1], np.int32), np.zeros(3, np.int32), np.empty((0, 32), np.uint8)
    tree = Tree(*nodes, leaf_sums=np.array([[10, 2], [10, 6]]))
    settings = EvaluationSettings(
        Ensemble(SumScale(2, 1.0)), Grouping.singly(1), 0, np.ones(2), None
    )
    tallies = LeafTallies(0, tree.encode(), np.array([[3, 1], [3, 3]]))
    found = Unbiased(settings, False, False, 0).finish([tallies]).sums
    assert (found.sums.item(), found.sizes.item()) == pytest.approx((0.48, 10))


@pytest.mark.parametrize("count", [200, 40_000, 3_000_000_000, 0.25, -7])
def test_tallies_add_up_beyond_the_type_that_held_each(count):
    part = [LeafTallies(0, b"", np.array([[count, 1]], np.min_scalar_type(count)))]
    settings = EvaluationSettings(
        Ensemble(SumScale(2, 1.0)), Grouping.singly(1), 0, np.ones(2), None
    )
    [merged] = Unbiased(settings, False, False, 0).merge([part, part])
    assert merged.sums.tolist() == [[2 * count, 2]]


@pytest.mark.parametrize(
    ("base", "rows", "options"),
    [(-3.4, 8000, {}), (-4.8, 15_000, {"class_weight": "balanced"})],
    ids=["4% events", "1% events, balanced"],
)
def test_signals_stand_out_with_rare_events(base, rows, options):
    runs = [
        daskforest.train(design(seed, rows, base), "y", n_estimators=40, **options)
        for seed in range(4)
    ]
    means = by_input(runs, "Unbiased").mean()
    assert means[SIGNALS].min() > 3 * means.drop(SIGNALS).abs().max()


@pytest.mark.parametrize("groups", [0, 200], ids=["by rows", "by groups"])
def test_signals_are_found_and_noise_is_not(groups):
    options = SIGNIFICANCE | {"n_estimators": 30, "group": "group" if groups else None}
    runs = [daskforest.train(design(s, 3000, groups=groups), "y", **options) for s in range(10)]
    flagged = by_input(runs, "PValue") < 0.05
    assert flagged[SIGNALS].mean(axis=None) >= 0.85
    assert flagged.drop(columns=SIGNALS).mean(axis=None) <= 0.08


@pytest.mark.parametrize(("classes", "more"), [(0, {}), (2, {}), (3, {"class_weight": "balanced"})])
def test_the_buckets_are_the_references_and_add_up_to_the_column(classes, more, monkeypatch):
    def recorded(importance, names, buckets):
        found.append(buckets)
        return with_significance(importance, names, buckets)

    found, with_significance = [], assess.with_significance
    monkeypatch.setattr(assess, "with_significance", recorded)
    frame = make_table(400, classes).assign(w=np.arange(400) % 3 + 0.5)
    options = more | {"n_estimators": 3, "weight": "w"}
    _, reference = train_both(frame, **options)
    run = daskforest.train(frame, "y", partition_rows=150, **options | SIGNIFICANCE)
    scores = sum(map(reference.row_scores, range(3), reference_trees(run.forest)))
    expected = np.zeros((1024, len(reference.names)))
    np.add.at(expected, [draw(stream_key(0, 4, 0), row) >> 22 for row in range(400)], scores)
    np.testing.assert_allclose(found[0], expected, atol=1e-12)

    table = run.importance.set_index("Variable").loc[reference.names]
    np.testing.assert_allclose(found[0].sum(axis=0), 3 * table["Unbiased"], atol=1e-12)
    z = expected.sum(axis=0) / np.sqrt(2 * (expected**2).sum(axis=0)).clip(1e-300)
    p = stats.norm.sf(z)
    columns = {"UnbiasedZ": z, "PValue": p, "QValue": stats.false_discovery_control(p)}
    assert_same_table(table[list(columns)], pd.DataFrame(columns, table.index))


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
def test_turns_of_trees_and_of_inputs_change_nothing(monkeypatch):
    frame, options = design(0, 500, groups=40), SIGNIFICANCE | {"n_estimators": 3, "group": "group"}
    expected = daskforest.train(frame, "y", **options).importance
    monkeypatch.setattr(Passes, "room", 1)
    assert_same_table(daskforest.train(frame, "y", **options).importance, expected)


def test_without_rows_out_of_bag_the_columns_are_empty():
    run = daskforest.train(make_table(), "y", n_estimators=2, max_samples=1, **SIGNIFICANCE)
    assert run.importance[["Unbiased", "UnbiasedZ", "PValue", "QValue"]].isna().all(axis=None)
