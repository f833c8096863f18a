"""What a run makes of its time, judged on the rows that came after its own."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import daskforest
from daskforest.report.choices import to_paste
from daskforest.report.tables import headline_rows
from tests.helpers import ROOT, shared_data
from tests.stages.dated_runs import START, quietly


def skill(past, coming, **options):
    """1 − the square error on the coming rows over that of the past's mean; and the run."""
    run = quietly(past, task="regression", n_estimators=100, **options)
    error = metrics.mean_squared_error(coming["y"], run.forest.predict(coming))
    return 1 - error / ((coming["y"] - past["y"].mean()) ** 2).mean(), run


def weather(numbers=False):
    """The rows of a day share an accident, which says nothing about the next day."""
    random = np.random.default_rng(0)
    day = np.arange(100).repeat(20)
    x = random.normal(size=len(day))
    y = x + 2 * (day % 7 == 0) + random.normal(size=100)[day] + 0.3 * random.normal(size=len(day))
    return pd.DataFrame(
        {"day": day if numbers else START + pd.to_timedelta(day, "D"), "x": x, "y": y}
    )


def test_a_daily_series_with_a_trend_a_week_and_a_season():
    day = np.arange(5 * 365)
    y = day / 365 + 4 * (day % 7 > 4) + 3 * np.sin(day / 365.25 * 2 * np.pi)
    y += 0.5 * np.random.default_rng(0).normal(size=len(day))
    frame = pd.DataFrame({"day": START + pd.to_timedelta(day, "D"), "y": y})
    reached, run = skill(frame[:-180], frame[-180:], time="day")
    assert reached >= 0.85
    assert '"day" itself stays an input' in headline_rows(run.summary)


@pytest.mark.filterwarnings("ignore:.*categories that training never saw")
@pytest.mark.parametrize(
    ("table", "start", "end", "least", "choice"),
    [("texas", "2014", "2015", 0.96, "keep"), ("hotel", "2017-07", "2017-09", 0.87, "drop")],
)
def test_public_series(table, start, end, least, choice):
    frame = pd.read_parquet(shared_data(f"time/{table}.parquet"))
    coming = frame[(frame["date"] >= start) & (frame["date"] < end)]
    reached, run = skill(frame[frame["date"] < start], coming, time="date")
    assert run.summary["raw_time"]["choice"] == choice
    assert reached >= least


def test_a_time_that_misleads_leaves_only_its_calendar(tmp_path):
    frame = weather()
    run = quietly(frame, time="day", out=tmp_path)
    assert '"day" itself is not used' in headline_rows(run.summary)
    assert run.summary["options"]["raw_time"] is None
    weeks_later = frame.assign(day=frame["day"] + pd.Timedelta(days=70))
    np.testing.assert_array_equal(run.forest.predict(weeks_later), run.forest.predict(frame))
    assert (
        metrics.r2_score(
            2 * (np.arange(2000) // 20 % 7 == 0), run.forest.predict(frame.assign(x=0))
        )
        > 0.5
    )

    warm = daskforest.train(frame, "y", out=tmp_path, warm_start=True, n_estimators=14)
    assert warm.summary["raw_time"] == run.summary["raw_time"]
    given = quietly(frame, time="day", raw_time="drop", n_estimators=14)
    assert warm.forest.fingerprint == given.forest.fingerprint


@pytest.mark.parametrize("options", [{"features": ["day", "x"]}, {"backtest": 0}])
def test_features_keep_it_and_so_does_a_run_without_a_backtest(options):
    frame = weather()
    run = quietly(frame, time="day", **options)
    assert "raw_time" not in run.summary
    weeks_later = frame.assign(day=frame["day"] + pd.Timedelta(days=70))
    assert (run.forest.predict(weeks_later) != run.forest.predict(frame)).mean() > 0.5


@pytest.mark.parametrize("options", [{}, {"holdout": 0.3}])
def test_a_time_of_numbers_is_then_not_needed_but_may_be_passed(options, tmp_path):
    frame = weather(numbers=True)
    run = quietly(frame, time="day", out=tmp_path, **options)
    assert run.forest.schema.names == ["x"]
    np.testing.assert_array_equal(run.forest.predict(frame), run.forest.predict(frame[["x"]]))
    warm = daskforest.train(frame, "y", out=tmp_path, warm_start=True, n_estimators=12)
    assert warm.summary["trees_kept"] == 10
    # The choice must not make a given count of inputs too large.
    assert quietly(frame, time="day", max_features=2, **options).summary["inputs_tried"] == 2


def test_the_lines_of_a_selection_keep_the_choice():
    frame = weather()
    run = quietly(frame, time="day", select=True, max_features="all")
    lines = tomllib.loads("\n".join(to_paste(run.summary)[1]))
    assert lines == {"features": ["day", "x"], "raw_time": "drop"}
    again = quietly(frame, time="day", max_features="all", **lines)
    assert again.forest.fingerprint == run.forest.fingerprint


def test_an_estimator_decides_as_train_does():
    frame = weather(numbers=True)
    rows = frame[["day", "x"]].to_numpy()
    estimator = daskforest.ForestRegressor(10, time=0, backtest=2).fit(rows, frame["y"])
    assert len(estimator.run_.backtest) == 2
    assert estimator.feature_importances_.tolist() == [0, 1]
    np.testing.assert_array_equal(estimator.predict(rows * [0, 1]), estimator.predict(rows))


@pytest.mark.filterwarnings("ignore:.*training never saw")
def test_the_leading_auc_of_the_flights_is_that_of_later_months():
    flights = pd.read_parquet(ROOT / "data" / "flights")[::8]
    later = flights["month"].astype(int) > 10
    run = quietly(flights[~later], target="delayed", time="date", n_estimators=20)
    chances = run.forest.predict_proba(flights[later])[:, 1]
    auc = metrics.roc_auc_score(flights["delayed"][later], chances)
    assert run.summary["backtest"]["auc"] == pytest.approx(auc, abs=0.05)
