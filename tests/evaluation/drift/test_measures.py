"""The figures of drift against plain references, and what is said of them."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from daskforest.evaluation.drift.measures import chance, likelihood_ratio
from daskforest.report.drift import drift_warnings
from tests.fresh_samples import drifts, sample, trained

pytestmark = pytest.mark.filterwarnings("ignore:.*almost perfectly")

RANDOM = np.random.default_rng(0)


def population(rows, seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "centred": random.normal(size=rows),
            "price": random.lognormal(3, 1, rows),
            "gappy": np.where(random.random(rows) < 0.3, np.nan, random.random(rows)),
            "claims": (random.random(rows) < 0.03) * 1.0,
            "colour": random.choice(["red", "green", "blue"], rows, p=[0.6, 0.3, 0.1]),
            "shop": [f"shop {number}" for number in random.zipf(1.3, rows)],
            "day": pd.Timestamp("2030-01-01")
            + pd.to_timedelta(random.integers(99, size=rows), "D"),
            "week": random.integers(14, size=rows),
        }
    ).assign(written=lambda frame: frame["day"].dt.strftime("%Y-%m-%d"))


PAST, NEW = population(20_000, 1), population(2000, 2)


@pytest.fixture(scope="module")
def forest():
    return trained(PAST, time="week", max_features="all")


def measured(forest, frame):
    [drift] = drifts(forest, frame, len(frame))
    return drift


def plain_psi(new, old):
    """Of two series of group names."""
    counts = pd.concat([new.value_counts(), old.value_counts()], axis=1).fillna(0) + 0.5
    a, b = (counts / counts.sum()).to_numpy().T
    return ((a - b) * np.log(a / b)).sum()


def test_psi_and_missing_shares_are_those_of_deciles_and_levels(forest):
    new = NEW.assign(gappy=NEW["gappy"].where(NEW["centred"] < 1) ** 2)
    new.loc[:299, "colour"], new.loc[300:399, "colour"] = "pink", None
    found = {one.name: one for one in measured(forest, new).inputs}
    edges = [-np.inf, *PAST["gappy"].quantile(np.arange(1, 10) / 10), np.inf]
    deciles = (pd.cut(t["gappy"], edges, labels=False).fillna(-1) for t in (new, PAST))
    # A group ends where a bin does, which is within 0.2% of the rows of a decile.
    assert found["gappy"].psi == pytest.approx(plain_psi(*deciles), rel=0.03)
    assert found["colour"].psi == pytest.approx(plain_psi(new["colour"].fillna(""), PAST["colour"]))
    for name in ("gappy", "colour"):
        assert found[name].missing_share == new[name].isna().mean()
        assert found[name].training_missing_share == PAST[name].isna().mean()


def test_g_is_scipys_and_its_chance_errs_on_the_safe_side():
    for _ in range(30):
        counts = RANDOM.integers(1, 40, (2, RANDOM.integers(2, 13)))
        expected = stats.chi2_contingency(counts, False, "log-likelihood")
        padded = np.pad(counts, [(0, 0), (0, 3)])
        assert likelihood_ratio(*padded) == pytest.approx(expected.statistic)
        assert expected.pvalue <= chance(*padded) <= 100 * expected.pvalue


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("price", lambda c: c * 1000, r"is above 7\d\.\d+ in 100% of the values, .* other units"),
        ("price", lambda c: c / 1000, r"is at most 5\.\d+ in 100% of the values, .* other units"),
        (
            "centred",
            lambda c: c * 1000,
            r"is between -1\.\d+ and 1\.\d+ in 0(\.\d)?% .* other units",
        ),
        ("centred", lambda c: c / 1000, r"is between -0\.\d+ and 0\.\d+ in 100% .* other units"),
        ("centred", lambda c: c + 1.5, r"is above [-0-9.]+ in \d\d(\.\d)?% .* in training\.$"),
        ("price", lambda c: c * np.nan, "is missing in all rows, against 0% in training"),
        ("gappy", lambda c: c.fillna(0.5), r"is missing in 0% of the rows, .* a default value"),
        ("claims", lambda c: 1 - c, r"is above 0\.5 in 9\d"),
        ("colour", lambda c: c.str.upper(), "a category that training never saw in 100%"),
        ("colour", lambda c: "blue", 'is "blue" in 100% of the known values'),
        ("shop", lambda c: c.str.upper(), "a category that was rare or unseen in 100%"),
    ],
)
def test_a_change_is_found_in_100_rows_and_named(forest, name, change, words):
    assert measured(forest, NEW[:100].assign(**{name: change(NEW[name][:100])})).drifted
    [warning] = drift_warnings(measured(forest, NEW.assign(**{name: change(NEW[name])})))
    assert warning.startswith(f'Input "{name}" has drifted')
    assert re.search(words, warning), warning


def on_day(day, week):
    return NEW.assign(day=pd.Timestamp(day), written=day, week=week)


@pytest.mark.parametrize(
    ("day", "week"), [("2030-01-01", 0), ("2030-04-11", 14), ("2031-01-01", 52)]
)
def test_a_date_may_move_on(forest, day, week):
    assert measured(forest, on_day(day, week)).drifted == []


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (on_day("1970-01-01", -1), "In 100% of the rows it lies before the training period"),
        (on_day("2029-12-30", -2), "In 100% of the rows it lies before the training period"),
        (on_day("2099-12-31", 999), "more than 5 times its length after it"),
        (NEW.assign(day=None, written=None, week=None), "missing in all rows"),
        (pd.concat([on_day("1970-01-01", -1)[:400], NEW[400:]]), "In 20% of the rows"),
    ],
    ids=["1970", "just before", "2099", "missing", "some 1970"],
)
def test_a_date_that_does_anything_else_has_drifted(forest, frame, words):
    drift = measured(forest, frame)
    assert {one.name for one in drift.drifted} == {"day", "week", "written"}
    assert all(words in warning for warning in drift_warnings(drift))


def test_a_long_tail_of_dates_and_the_next_year_are_ordinary():
    def people(rows):
        age = pd.to_timedelta(RANDOM.exponential(1e8, rows), "s")
        year = RANDOM.integers(2000, 2013, rows)
        joined = pd.Timestamp("2030-01-01") - age
        return pd.DataFrame({"x": RANDOM.normal(size=rows), "year": year, "joined": joined})

    drift = measured(trained(people(20_000), max_bins=64), people(20_000).assign(year=2013))
    assert not any(one.beyond_chance for one in drift.inputs)


def test_a_move_between_neighbouring_levels_is_drift_and_a_small_batch_is_not():
    states = [f"S{number:02d}" for number in range(50)]
    shares = np.r_[0.015, 0.015, 0.015, 0.08, 0.015, 0.09, [0.77 / 44] * 44]

    def customers(rows):
        return pd.DataFrame({"x": np.ones(rows), "state": RANDOM.choice(states, rows, p=shares)})

    past, new = customers(7000), customers(3000)
    forest, recoded = trained(past.assign(x=RANDOM.normal(size=7000))), {"S03": "S02", "S05": "S04"}
    moved = new.replace(recoded)
    [state] = [one for one in measured(forest, moved).drifted if one.name == "state"]
    assert state.psi == pytest.approx(plain_psi(moved["state"], past["state"]))
    assert any(
        re.search('It is "S0[24]"', text) for text in drift_warnings(measured(forest, moved))
    )
    for rows in (1, 10, 30, 100, 300):
        measures = [one for drift in drifts(forest, new[: 30 * rows], rows) for one in drift.inputs]
        assert not any(one.beyond_chance for one in measures if one.name == "state")


def test_important_inputs_come_first_and_the_rest_share_a_warning():
    past = pd.DataFrame(RANDOM.normal(size=(500, 130))).add_prefix("x")
    forest = trained(past[past.columns[::-1]], max_features="all")
    warnings = drift_warnings(measured(forest, past[past.columns[::-1]] + 1000))
    assert len(warnings) == 11
    assert warnings[0].startswith('Input "x129"') and "number 1 of 130" in warnings[0]
    assert warnings[-1].endswith("and 110 more.")


@pytest.mark.filterwarnings("ignore:.*constant or empty", "ignore:.*no better than the baseline")
@pytest.mark.parametrize("training_rows", [300, 5000])
def test_neither_a_fresh_sample_nor_the_training_rows_have_drifted(training_rows):
    random = np.random.default_rng(training_rows)
    forest = trained(past := sample(random, training_rows, copies=6))
    for frame in (sample(random, 2000, copies=6), past):
        for rows in (1, 50, len(frame)):
            for drift in drifts(forest, frame[: 20 * rows], rows):
                assert not [one.name for one in drift.inputs if one.beyond_chance]
