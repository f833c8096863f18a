"""How often a fresh sample is taken for drift, by our rule and by the χ² form of PSI."""

import numpy as np
import pytest
from scipy import stats

from daskforest.evaluation.drift.measures import FALSE_ALARMS, LARGE_PSI, chance, psi
from tests.fresh_samples import drifts, sample, trained

SAMPLES = 20_000
SHARES = {
    "deciles": [0.1] * 10,
    "seldom missing": [0.0999] * 10 + [0.001],
    "mostly zero": [0.9991] + [0.0001] * 9,
    "nearly always zero": [0.99991] + [0.00001] * 9,
    "a rare flag": [0.999, 0.001],
    "falling levels": np.arange(1.0, 13) ** -4 / (np.arange(1.0, 13) ** -4).sum(),
}


def by_chi_squared(now, training, inputs):
    """Of counts[..., group]."""
    index, degrees = psi(now, training), np.count_nonzero(now + training, axis=-1) - 1
    statistic = index / (1 / now.sum(axis=-1) + 1 / training.sum(axis=-1))
    tail = stats.chi2.sf(statistic, np.maximum(degrees, 1))
    return (index > LARGE_PSI) & (tail * inputs < FALSE_ALARMS)


def draws(shares, *sizes):
    random = np.random.default_rng(0)
    return [random.multinomial(rows, shares, SAMPLES) for rows in sizes]


@pytest.mark.parametrize("shares", SHARES.values(), ids=SHARES)
def test_the_chance_holds_at_every_size(shares):
    for training_rows in (100, 10_000, 10_000_000):
        for rows in (1, 2, 5, 20, 50, 200, 5000):
            chances = chance(*draws(shares, rows, training_rows))
            for level in (0.01, FALSE_ALARMS):
                assert (chances < level).sum() <= stats.binom.isf(0.001, SAMPLES, level)


def test_chi_squared_fails_on_a_skewed_input():
    counts = draws(SHARES["nearly always zero"], 50, 10_000_000)
    ours, theirs = (chance(*counts) < FALSE_ALARMS).sum(), by_chi_squared(*counts, inputs=1).sum()
    print(f"ours {ours}, χ² {theirs}, of {SAMPLES}")
    assert ours <= FALSE_ALARMS * SAMPLES and theirs > 0.9 * SAMPLES


def test_real_changes_are_found_in_small_samples():
    edges = stats.norm.ppf(np.linspace(0, 1, 11))
    training = np.full((SAMPLES, 11), [10_000] * 10 + [0])
    changes = {
        "all missing": (5, [0] * 10 + [1], 0.99),
        "other units": (10, [0] * 9 + [1, 0], 0.99),
        "one standard deviation": (100, [*np.diff(stats.norm.cdf(edges - 1)), 0], 0.99),
    }
    for name, (rows, shares, least) in changes.items():
        [now] = draws(shares, rows)
        found = (psi(now, training) > LARGE_PSI) & (20 * chance(now, training) < FALSE_ALARMS)
        assert found.mean() > least, name


@pytest.mark.parametrize("training_rows", [40, 300, 3000, 30_000])
def test_fresh_samples_of_hard_inputs(training_rows):
    """Bins and levels are chosen from the training rows, so each forest has rows of its own."""
    random, ours, theirs = np.random.default_rng(training_rows), [], []
    for _ in range(10):
        forest = trained(sample(random, training_rows))
        for rows, samples in ((1, 50), (10, 50), (50, 100), (500, 40), (5000, 10)):
            for drift in drifts(forest, sample(random, rows * samples), rows):
                # Whatever the PSI, since max_drift may be 0.
                ours.append(any(one.beyond_chance for one in drift.inputs))
                count = len(drift.inputs)
                theirs.append(any(by_chi_squared(i.now, i.training, count) for i in drift.inputs))
    print(f"{training_rows} rows: ours {sum(ours)}, χ² {sum(theirs)}, of {len(ours)}")
    assert sum(ours) <= stats.binom.isf(0.01, len(ours), FALSE_ALARMS)
    assert training_rows > 300 or np.mean(theirs) > 0.2
