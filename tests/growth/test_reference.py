"""The reference against published values, and the product against the reference."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from daskforest.growth.count_format import CountFormat
from tests import reference
from tests.helpers import (
    assert_best_splits,
    assert_same_statistics,
    make_sparse_table,
    make_table,
    train_both,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than the baseline")

CRITERIA = [
    (2, "gini"),
    (2, "entropy"),
    (2, "margin"),
    (3, "margin"),
    (3, "entropy"),
    (6, "gini"),
    (0, "squared_error"),
]
OPTIONS = {
    "defaults": {},
    "bootstrap": {"bootstrap": True, "min_samples_leaf": 4, "random_state": 2**62 + 1},
    "shallow": {"max_features": "all", "max_depth": 3, "max_samples": 1.0},
    "heavy leaves": {"max_features": 1, "min_weight_fraction_leaf": 0.031},
}


def test_the_hash_is_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [reference.combine(0, step) for step in range(3)] == published


def test_the_reference_has_the_known_losses():
    def gain(criterion, parent, *children):
        losses = [reference.class_loss(criterion, counts) for counts in (parent, *children)]
        return losses[0] - sum(losses[1:])

    assert gain("margin", (50, 40, 30)) == pytest.approx(25 / 6)
    assert gain("margin", (40, 40, 40)) == 0
    assert gain("entropy", (2, 2)) == 4
    assert gain("gini", (2, 2), (1, 1), (1, 1)) == 0
    assert gain("margin", (1, 1, 3), (0, 1, 1), (1, 0, 2)) == pytest.approx(-1 / 15)
    assert gain("gini", (1, 1, 3), (0, 1, 1), (1, 0, 2)) == pytest.approx(7 / 15)


def check(frame, **options):
    """Histograms alone must grow the same trees, so one slow check of the splits serves both."""
    run, expected = train_both(frame, **options)
    assert_best_splits(run, expected)
    assert_same_statistics(run, expected)
    # Nodes as small as these would all be listed.
    with mock.patch.object(CountFormat, "listed", lambda _, rows: rows % 2 == 0):
        by_levels, _ = train_both(frame, local_rows=0, **options)
    assert by_levels.summary["splits"]["local"] == 0
    assert by_levels.forest.fingerprint == run.forest.fingerprint
    return run


@pytest.mark.filterwarnings("ignore:With three or more classes")
@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize(("classes", "criterion"), CRITERIA)
def test_splits_and_statistics(classes, criterion, options):
    frame = make_table(260, classes)
    assert frame["city"].nunique() >= 32
    run = check(frame, criterion=criterion, n_estimators=2, **options)
    assert run.summary["splits"]["local"] > 0


@pytest.mark.filterwarnings("ignore:.*rows have no target", "ignore:.*training never saw")
@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"class_weight": "balanced"}),
        (3, {"class_weight": {"c0": 4, "c2": 0.5}, "bootstrap": True}),
        (3, {"criterion": "entropy", "min_weight_fraction_leaf": 0.013}),
        (0, {"bootstrap": True, "min_samples_leaf": 3}),
    ],
)
def test_weights_validation_rows_and_missing_targets(classes, options):
    random = np.random.default_rng(1)
    frame = make_table(400, classes).assign(w=random.choice([0, 0.25, 1, 3], 400))
    frame["y"] = frame["y"].mask(random.random(400) < 0.05)
    training, validation = frame[:300], frame[300:]
    run = check(training, weight="w", validation=validation, n_estimators=3, **options)
    assert run.summary["rows_read"] == 300
    assert run.summary["rows_used"] == (training["y"].notna() & (training["w"] > 0)).sum()


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_only_the_heaviest_levels_stand_alone(classes):
    frame = make_table(3000, classes)[["city", "y"]]
    assert (frame["city"].value_counts() > 20).sum() > 32
    check(frame, n_estimators=1, max_depth=3)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"min_level_rows": 3}),
        (2, {"min_level_rows": 1, "criterion": "entropy"}),
        (2, {"min_level_rows": 4, "class_weight": {"c1": 8}, "max_features": 2}),
        (6, {"min_level_rows": 3, "bootstrap": True}),
        (3, {"min_level_rows": 5, "weight": "w", "min_samples_leaf": 2}),
        (0, {"min_level_rows": 6}),
        (0, {"min_level_rows": 2, "weight": "w", "bootstrap": True}),
    ],
)
def test_levels_with_few_rows_travel_together(classes, options):
    frame = make_table(300, classes).assign(w=np.resize([0.25, 1, 4, 16], 300))
    check(frame, n_estimators=2, **options)


def test_inputs_whose_levels_all_travel_together_are_no_candidates():
    codes = np.random.default_rng(0).integers(np.arange(2, 152, 2), size=(300, 75))
    frame = pd.DataFrame(codes.astype(str)).add_prefix("code").join(make_table(300))
    check(frame, n_estimators=2, max_features=3, min_level_rows=9)


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (2, {"bootstrap": True, "weight": "w", "min_weight_fraction_leaf": 0.031}),
        (2, {"max_samples": 1.0, "min_level_rows": 3}),
        (2, {"max_samples": 0.004}),  # Most bags are empty.
        (4, {"max_samples": 0.8, "class_weight": {"c0": 2}, "criterion": "entropy"}),
        (4, {"bootstrap": True, "max_samples": 0.5, "min_samples_leaf": 2}),
    ],
)
def test_balanced_bags(classes, options):
    frame = make_table(700, 10).assign(w=np.resize([0, 0.25, 1, 3], 700))
    tenths = frame["y"].str[1].astype(int)
    frame["y"] = "c" + (classes - 1 - np.digitize(tenths, [1, 3, 6][: classes - 1])).astype(str)
    check(frame[:600], validation=frame[600:], n_estimators=3, balanced_bags=True, **options)


@pytest.mark.filterwarnings("ignore:.*constant or empty")
@pytest.mark.parametrize(("classes", "tried"), [(3, 11), (5, 7), (11, 3)])
def test_large_nodes_with_many_constant_inputs(classes, tried):
    frame = make_sparse_table(1500, classes)

    check(frame, n_estimators=1, max_depth=5, max_features=tried, bootstrap=True)


@st.composite
def tiny_tables(draw):
    rows = draw(st.integers(2, 24))

    def column(*values, dtype):
        drawn = draw(st.lists(st.sampled_from(values), min_size=rows, max_size=rows))
        return pd.Series(drawn, dtype=dtype)

    classes, criterion = draw(st.sampled_from(CRITERIA))
    labels = range(classes) if classes else (-3.0, 0.0, 0.5, 64.0)
    frame = pd.DataFrame(
        {
            "a": column(-1.5, 0, 2, 7, None, dtype=float),
            "b": column(0, 1, dtype=int),
            "c": column("p", "q", "r", "s", None, dtype="string"),
            "y": column(*labels, dtype=int if classes else float),
        }
    )
    assume(not classes or frame["y"].nunique() > 1)
    return frame, criterion


@pytest.mark.filterwarnings(
    "ignore:.*constant or empty",
    "ignore:.*duplicates of others",
    "ignore:With three or more classes",
)
@given(
    tiny_tables(),
    st.fixed_dictionaries(
        {
            "max_features": st.integers(1, 3),
            "max_samples": st.sampled_from([0.1, 0.6, 1.0]),
            "bootstrap": st.booleans(),
            "max_depth": st.sampled_from([20, 2, 0]),
            "min_samples_leaf": st.integers(1, 3),
            "min_level_rows": st.sampled_from([None, None, 2, 3]),
            "random_state": st.integers(0, 2**63 - 1),
        }
    ),
)
def test_any_tiny_table(table, options):
    frame, criterion = table
    check(frame, criterion=criterion, n_estimators=3, **options)
