"""The map from votes to probabilities, on votes whose true probabilities are known."""

import numpy as np
import pytest
from numpy._core._multiarray_umath import __cpu_dispatch__
from scipy.special import expit, logit, rel_entr
from sklearn.isotonic import IsotonicRegression

from daskforest.evaluation.calibration import fit_calibration
from daskforest.evaluation.fit.score_counts import ScoreCounts
from tests.helpers import run_python

TRUTHS = {
    "rare": lambda vote: expit(1.5 * logit(vote) - 5),
    "flat at both ends": lambda vote: 0.1 + 0.8 * expit(30 * (vote - 0.5)),
    "calibrated already": lambda vote: vote,
    "no skill": lambda vote: 0.01 + 0 * vote,
}


def fitted(votes, y):
    counts = ScoreCounts.from_scores(
        np.array(votes, float), np.array(y), np.ones(len(y)), most=1024
    )
    return fit_calibration(counts, 1.0)


def assert_rises(line):
    mapped = line(np.linspace(0, 1, 1001))
    assert (np.diff([0, *mapped, 1]) > 0).all()


@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize("rows", [2000, 60_000])
def test_it_keeps_the_mean_and_is_nearer_the_truth_than_isotonic_regression(truth, rows):
    random = np.random.default_rng(0)
    votes, new = expit(random.normal(size=(2, rows)) - 0.5)
    y, true = random.random(rows) < TRUTHS[truth](votes), TRUTHS[truth](new)
    line = fitted(votes, y)
    isotonic = IsotonicRegression(y_min=1e-4, y_max=1 - 1e-4, out_of_bounds="clip").fit(votes, y)
    ours, theirs = (
        (rel_entr(true, p) + rel_entr(1 - true, 1 - p)).mean()
        for p in (line(new), isotonic.predict(new))
    )
    assert ours < theirs
    assert line(votes).mean() == pytest.approx(y.mean(), rel=0.002)
    assert_rises(line)


@pytest.mark.parametrize(
    ("votes", "y"),
    [
        ([0.3, 0.3], [0, 1]),
        ([0, 0], [0, 1]),
        ([1, 1], [0, 1]),
        ([0, 1], [0, 1]),
        ([0] * 9999 + [1], [0] * 9999 + [1]),
        (np.linspace(0, 1, 3000), np.arange(3000) > 2000),
        (np.linspace(0, 1, 3000), np.arange(3000) < 30),
        (np.linspace(0, 1e-7, 3000), np.arange(3000) % 100 == 0),
    ],
    ids=["one vote", "all 0", "all 1", "two rows", "one event", "separated", "reversed", "tiny"],
)
def test_odd_counts_give_a_rising_map_that_is_never_certain(votes, y):
    line = fitted(votes, y)
    assert_rises(line)
    assert line(np.array(votes, float)).mean() == pytest.approx(np.mean(y), rel=0.01)


def test_separated_classes_are_as_sure_as_their_rows_allow():
    line = fitted([0] * 500 + [1] * 500, [0] * 500 + [1] * 500)
    assert line(np.array([0.0, 1.0])) == pytest.approx([1 / 502, 501 / 502], abs=1e-3)


def line_of_whole_numbers():
    random = np.random.default_rng(0)
    votes = random.integers(5000, size=20_000)
    return fitted(votes / 5000, random.integers(50_000, size=20_000) < votes)


def test_the_bits_do_not_depend_on_the_processor():
    code = "from tests.evaluation.test_calibration import *; print(line_of_whole_numbers())"
    plain = {
        "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__),
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2",
        "OPENBLAS_CORETYPE": "Nehalem",
    }
    other = run_python("-c", code, **plain)
    assert other.stdout.strip() == repr(line_of_whole_numbers()), other.stderr
