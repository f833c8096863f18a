"""Precision, recall, KS and cutoffs from counts by score, against scikit-learn and SciPy."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from daskforest.evaluation.fit.curves import event_figures
from daskforest.evaluation.fit.score_counts import MOST_CELLS, ScoreCounts
from tests.reference_analysis import assert_cutoffs

SCORES = {
    "rare": lambda z: special.expit(1.5 * z - 5.5),
    "common": lambda z: special.expit(3 * z + 8),
    "ties": lambda z: np.round(special.expit(1.5 * z - 3) * 7) / 7,
    "near 0": lambda z: 1e-6 * special.expit(z - 3),
    "near the mean": lambda z: 0.01 + 1e-6 * z,
}


def scored(kind, rows, weighted):
    random = np.random.default_rng(0)
    z = random.normal(size=rows)
    y = random.random(rows) < SCORES["common" if kind == "common" else "rare"](
        z - 2 * (kind == "common")
    )
    return SCORES[kind](z), y, random.exponential(size=rows) if weighted else np.ones(rows)


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize(("rows", "weighted"), [(5000, False), (5000, True), (150_000, True)])
def test_the_figures_are_those_of_scikit_learn(kind, rows, weighted):
    scores, y, weights = scored(kind, rows, weighted)
    found = event_figures(ScoreCounts.from_scores(scores, y, weights))
    false, true, _ = metrics.roc_curve(y, scores, sample_weight=weights)
    expected = {
        "auc": metrics.auc(false, true),
        "average_precision": metrics.average_precision_score(y, scores, sample_weight=weights),
        "ks": np.abs(true - false).max(),
    }
    exact = len(np.unique(scores)) <= MOST_CELLS and kind != "near the mean"
    figures = {key: found[key] for key in expected}
    assert figures == pytest.approx(expected, rel=0, abs=1e-12 if exact else 1e-4)
    if exact and not weighted:
        assert found["ks"] == pytest.approx(stats.ks_2samp(scores[y], scores[~y]).statistic)
    precision, recall, _ = metrics.precision_recall_curve(y, scores, sample_weight=weights)
    drawn = found["precision_recall"]
    assert drawn["recall"][-1] == 1
    for point in list(zip(drawn["recall"], drawn["precision"], strict=True))[::7]:
        assert (np.abs(recall - point[0]) + np.abs(precision - point[1])).min() < 1e-9
    assert_cutoffs(found["cutoffs"], scores, y, weights)


def test_cutoffs_are_short_and_the_threshold_is_among_them():
    scores, y, weights = scored("rare", 100_000, False)
    table = event_figures(ScoreCounts.from_scores(scores, y, weights, 0.0123456, most=1000))[
        "cutoffs"
    ]
    assert_cutoffs(table, scores, y, weights)
    assert [c for c in table["cutoff"] if c != float(f"{c:.2g}")] == [0.0123456]
    assert table["share"][:4] == pytest.approx([0.001, 0.002, 0.005, 0.01], rel=0.06)


@pytest.mark.parametrize("kind", SCORES)
def test_the_cells_are_bounded_and_do_not_depend_on_the_blocks(kind):
    scores, y, weights = scored(kind, 20_000, False)
    whole = ScoreCounts.from_scores(scores, y, weights, most=500)
    assert len(whole.low) <= 500 + 630 and (whole.high[:-1] < whole.low[1:]).all()
    for order in (np.arange(len(y)), scores.argsort()):
        blocks = np.split(order, [0, 1, 300, 9000])
        parts = [
            ScoreCounts.from_scores(scores[own], y[own], weights[own], most=500) for own in blocks
        ]
        merged = ScoreCounts.merged([ScoreCounts.merged(parts[2:]), *parts[:2]])
        np.testing.assert_array_equal([merged.low, merged.high], [whole.low, whole.high])
        np.testing.assert_array_equal(merged.sums[:3], whole.sums[:3])


def test_one_score_has_no_cutoff_and_one_class_no_figures():
    y, ones = np.arange(40) < 10, np.ones(40)
    found = event_figures(ScoreCounts.from_scores(ones / 4, y, ones))
    assert (found["average_precision"], found["ks"], found["cutoffs"]["cutoff"]) == (0.25, 0, [])
    assert event_figures(ScoreCounts.from_scores(ones / 4, y, ones * y)) == {}
