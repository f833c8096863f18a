"""The calendar parts of dates, against pandas and against the truth of simulated series."""

import datetime as dt
import re

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import daskforest
from daskforest.binning.blocks import bin_streams
from daskforest.binning.calendar import Cycle, cycle_value, cycle_values
from daskforest.binning.cuts import cut_calendar
from daskforest.binning.zones import Zone, find_zone
from daskforest.config import ScoreOptions
from daskforest.export.onnx import onnx_model
from daskforest.jobs.score import ScoreJob
from daskforest.prediction.mappings import PlainRowBinner
from daskforest.report.rules import tree_lines
from daskforest.resident.narrowing import Narrowing
from daskforest.stages import prepare
from tests.report.pages import charts
from tests.rig import Log, run_stages

ZONE = "America/New_York"
QUICK = {"n_estimators": 12, "max_features": "all", "smoothing": 0}


def seconds_of(times):
    return (times - pd.Timestamp(0, tz=times.tz)).total_seconds().to_numpy()


def shop(rows=3000, seed=0):
    """Sales that follow the local hour, the weekend and the season, and a price."""
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2021-01-01", tz="UTC")
    hours = pd.to_timedelta(rng.integers(0, 3 * 365 * 24, rows), "h")
    when = (start + hours).tz_convert(ZONE)
    price = rng.normal(size=rows)
    sales = 4 * (when.hour >= 9) + 3 * (when.day_of_week >= 5) + 2 * (when.month >= 7) + price
    frame = pd.DataFrame({"when": when, "price": price, "noise": rng.normal(size=rows)})
    frame["sales"] = sales + rng.normal(size=rows) / 10
    frame.loc[::50, "when"] = pd.NaT
    return frame


@pytest.fixture(scope="module")
def run():
    extras = ["permutation", "rba", "significance", "shap"]
    return daskforest.train(shop(), target="sales", extra_importance=extras, **QUICK)


@pytest.mark.parametrize("name", [None, "+05:30", "-03:00", ZONE, "Australia/Lord_Howe"])
def test_parts_are_those_of_pandas(name):
    zone = find_zone(name)
    drawn = np.random.default_rng(0).integers(-(10**9), 4 * 10**9, 3000)
    changes = np.array(zone.changes[-400:], np.int64)
    seconds = np.concatenate([drawn, changes - 1, changes]).astype(float)
    times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(name or "UTC")
    expected = {
        Cycle.WEEK: times.day_of_week,
        Cycle.YEAR: [dt.date(2000, t.month, t.day).timetuple().tm_yday - 1 for t in times],
        Cycle.DAY: 3600 * times.hour + 60 * times.minute + times.second,
    }
    for cycle, wanted in expected.items():
        values = cycle_values(cycle, zone.local_times(np.append(seconds, np.nan)))
        np.testing.assert_array_equal(values, [*wanted, np.nan])
        assert [cycle_value(cycle, zone.local_time(s)) for s in seconds] == list(wanted)


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("D", 13, []),
        ("D", 14, [Cycle.WEEK]),
        ("D", 729, [Cycle.WEEK]),
        ("D", 730, [Cycle.WEEK, Cycle.YEAR]),
        ("7D", 110, [Cycle.YEAR]),
        ("h", 47, []),
        ("h", 48, [Cycle.DAY]),
        ("D", 1, []),
    ],
)
def test_a_part_must_vary_and_span_two_cycles(step, count, cycles):
    seconds = seconds_of(pd.date_range("2021-01-01", periods=count, freq=step))
    calendar = cut_calendar(seconds, Zone(), 255)
    assert [part.cycle for part in (calendar.parts if calendar else ())] == cycles


def test_local_midnights_have_no_time_of_day():
    seconds = seconds_of(pd.date_range("2021-01-01", periods=200, tz=ZONE).tz_convert("UTC"))
    assert [part.cycle for part in cut_calendar(seconds, find_zone(ZONE), 255).parts] == [
        Cycle.WEEK
    ]


def test_an_unknown_zone_is_named():
    with pytest.raises(daskforest.InputError, match=r"Mars/Olympus.*--no-calendar"):
        find_zone("Mars/Olympus")


def test_later_rows_follow_the_local_clock_through_summer_time(run):
    when = pd.DatetimeIndex(
        ["2025-01-15 08:00", "2025-01-15 09:00", "2025-08-13 08:00", "2025-08-16 09:00"], tz=ZONE
    )
    rows = pd.DataFrame({"when": when, "price": 0.0, "noise": 0.0})
    np.testing.assert_allclose(run.forest.predict(rows), [0, 4, 2, 9], atol=0.7)


def test_a_prediction_does_not_depend_on_how_the_time_arrives(run, tmp_path):
    rows = shop(300, seed=1).drop(columns="sales")
    changes = find_zone(ZONE).changes[200:220]
    rows.loc[1:20, "when"] = pd.to_datetime(changes, unit="s", utc=True).tz_convert(ZONE)
    run.save(tmp_path / "run")
    forest = daskforest.load(tmp_path / "run")
    expected = run.forest.predict(rows)
    utc = rows["when"].dt.tz_convert("UTC")
    naive = utc.dt.tz_localize(None)
    for when in (utc, naive, naive.dt.as_unit("s"), utc.dt.tz_convert("Asia/Tokyo")):
        frame = rows.assign(when=when)
        np.testing.assert_array_equal(forest.predict(frame), expected)
        mappings = frame.astype(object).where(frame.notna(), None).to_dict("records")
        np.testing.assert_array_equal(forest.predict(mappings), expected)
        assert PlainRowBinner(forest.schema).bin(mappings) is not None
    as_text = rows.assign(when=rows["when"].map(pd.Timestamp.isoformat, na_action="ignore"))
    np.testing.assert_array_equal(forest.predict(as_text.to_dict("records")), expected)

    session = onnxruntime.InferenceSession(onnx_model(forest).SerializeToString())
    feed = {name: rows[name].to_numpy() for name in ("price", "noise")}
    feed["when"] = seconds_of(pd.DatetimeIndex(utc))
    np.testing.assert_array_equal(session.run(None, feed)[0], expected)

    rows.to_csv(tmp_path / "rows.csv", index=False)
    places = {"run": "run", "data": "rows.csv", "out": "scores"}
    options = ScoreOptions.parse({key: str(tmp_path / name) for key, name in places.items()})
    run_stages(ScoreJob(options, Log()))
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "scores")["P_sales"], expected)


def test_evaluate_bins_the_parts_of_each_model(run):
    other = daskforest.train(shop()[["price", "when", "sales"]], target="sales", **QUICK)
    rows = shop(500, seed=2)
    table = daskforest.evaluate([run.forest, other.forest], rows)
    errors = [((r.forest.predict(rows) - rows["sales"]) ** 2).mean() for r in (run, other)]
    np.testing.assert_allclose(table["average_square_error"], errors)


def test_everything_is_under_the_users_column(run):
    assert run.forest.inputs == ["when", "price", "noise"]
    importance = run.importance.set_index("Variable")
    assert list(importance.index) == ["when", "price", "noise"]
    assert importance.loc["when", "PValue"] < 1e-6
    splits = sum(leaves - 1 for leaves in run.forest.trees.leaves)
    assert importance["NRules"].sum() == splits
    # The hour, the weekend and the season have a variance of 3.75 + 1.84 + 1.
    assert importance.loc["when", "Unbiased"] == pytest.approx(6.6, rel=0.1)
    assert importance.loc["when", "MSE"] == pytest.approx(6.6, rel=0.1)
    for column in ("PermutationMSE", "RBAMSE"):
        assert importance.loc["when", column] == pytest.approx(2 * 6.6, rel=0.1)


def test_the_parts_of_a_date_are_permuted_together():
    """Either part alone would destroy this target, so a sum over the parts would be twice it."""
    when = pd.date_range("2021-01-04", periods=24 * 7 * 12, freq="h")
    frame = pd.DataFrame({"when": when, "y": (when.hour >= 12) ^ (when.day_of_week >= 3)})
    options = QUICK | {"extra_importance": ["permutation", "rba"], "n_estimators": 30}
    importance = daskforest.train(frame, target="y", **options).importance
    # A pure leaf is wrong for half of the rows, at a Gini loss of 2.
    np.testing.assert_allclose(importance[["PermutationGini", "RBAGini"]], 1, atol=0.15)


@pytest.mark.parametrize("method", ["shap", "path"])
def test_effects_are_of_the_inputs_and_add_up(run, method):
    rows = shop(40, seed=3)
    effects = run.forest.explain(rows, method=method)
    assert effects.shape == (40, 3)
    np.testing.assert_allclose(
        effects.sum(axis=1) + run.forest.base_value, run.forest.predict(rows)
    )


def test_the_report_draws_the_week_the_season_and_the_day(run, tmp_path):
    run.save(tmp_path / "run")
    drawn = charts(tmp_path / "run")
    steps = {"weekday": (5, 3), "day of year": (182, 2), "time of day": (9 * 3600, 4)}
    for part, (first, step) in steps.items():
        (line,) = drawn[f"when ({part})"]["data"]
        heights = np.array(line["y"])
        raised = np.array(line["x"]) >= first
        assert heights[raised].mean() - heights[~raised].mean() == pytest.approx(step, rel=0.15)
    assert drawn["when (weekday)"]["data"][0]["customdata"][-1] == "Sunday"


@pytest.mark.filterwarnings("ignore:.*fare much worse")
def test_a_date_without_its_raw_value_is_known_by_its_parts_alone(monkeypatch, tmp_path):
    def without_raw(*arguments):
        schema, *others = fix_schema(*arguments)
        return schema.without_raw("when"), *others

    fix_schema = prepare.fix_schema
    monkeypatch.setattr(prepare, "fix_schema", without_raw)
    frame = shop(1000)
    frame["sales"] += frame["when"].dt.year.fillna(2022) - 2022
    out = tmp_path / "run"
    daskforest.train(frame, "sales", out=out, extra_importance=["shap"], **QUICK)
    forest = daskforest.load(out)
    # These days are 28 years apart, so they have one weekday.
    when = pd.DatetimeIndex(["1995-08-05 12:00", "2023-08-05 12:00"], tz=ZONE)
    rows = pd.DataFrame({"when": when, "price": 0.0, "noise": 0.0})
    predictions = [*forest.predict(rows), *forest.predict(rows.to_dict("records"))]
    assert len(set(predictions)) == 1
    assert predictions[0] == pytest.approx(9, abs=1.5)
    assert "when" not in charts(out)
    assert "when (weekday)" in charts(out)


@pytest.mark.filterwarnings("ignore:.*fare much worse")
def test_the_parts_forecast_a_daily_series():
    days = pd.date_range("2018-01-01", "2022-06-30")
    season = np.sin(2 * np.pi * days.day_of_year / 365)
    noise = np.random.default_rng(0).normal(size=len(days))
    y = np.arange(len(days)) / 1000 + 3 * (days.day_of_week >= 5) + 2 * season + noise / 3
    frame = pd.DataFrame({"day": days, "y": y})
    earlier = frame[days.year < 2022]
    later = frame[days.year == 2022]

    def skill(calendar):
        forest = daskforest.train(earlier, "y", calendar=calendar, n_estimators=30).forest
        error = ((forest.predict(later) - later["y"]) ** 2).mean()
        return 1 - error / ((earlier["y"].mean() - later["y"]) ** 2).mean()

    assert skill(calendar=True) > 0.85
    assert skill(calendar=False) < 0.5


def test_rules_name_the_part(run):
    text = "\n".join(tree_lines(run.forest, 0))
    assert "when (time of day) ≤ 08:30:00" in text
    assert "when (weekday) > Friday" in text
    assert re.search(r"when \(day of year\) ≤ \d+ (June|July)", text)


def test_narrowing_gives_the_bins_of_the_narrower_schema(run):
    whole = run.forest.schema
    table = pa.Table.from_pandas(shop(200))

    def binned(schema):
        return next(bin_streams([[table]], schema, 0, len(table)))[1]

    for narrow in (whole.with_only([1]), whole.with_only([0, 2]).without_raw("when")):
        narrowed = Narrowing.between(whole, narrow).apply(binned(whole))
        np.testing.assert_array_equal(narrowed.bins, binned(narrow).bins)
    assert set(narrowed.bins[:, 0]) == {0, 255}


def test_a_table_without_dates_keeps_its_forest():
    frame = shop(300).eval("sales = sales + 5 * price").drop(columns="when")
    runs = [daskforest.train(frame, target="sales", calendar=on, **QUICK) for on in (True, False)]
    assert runs[0].forest.fingerprint == runs[1].forest.fingerprint


def test_partitions_change_neither_the_forest_nor_its_importances(tmp_path):
    frame = shop(600).assign(weight=np.arange(600) % 3 + 1)
    frame["sales"] = frame["sales"] > 5
    frame.to_parquet(tmp_path / "shop.parquet", row_group_size=70)
    options = QUICK | {"weight": "weight", "extra_importance": ["permutation", "rba"]}
    whole = daskforest.train(frame, "sales", **options)
    divided = daskforest.train(tmp_path / "shop.parquet", "sales", partition_rows=70, **options)
    assert divided.forest.fingerprint == whole.forest.fingerprint
    pd.testing.assert_frame_equal(divided.importance, whole.importance)


def test_a_warm_start_keeps_the_parts(tmp_path):
    frame = shop(400)
    whole = daskforest.train(frame, target="sales", **QUICK)
    daskforest.train(frame, target="sales", out=tmp_path / "run", **QUICK | {"n_estimators": 5})
    more = daskforest.train(frame, target="sales", out=tmp_path / "run", warm_start=True, **QUICK)
    assert more.forest.fingerprint == whole.forest.fingerprint


def test_select_keeps_a_date_with_its_parts():
    run = daskforest.train(shop(1000), target="sales", select=True, **QUICK)
    assert run.summary["selected"] == ["when", "price"]
    assert run.summary["inputs"][0]["calendar"] == ["weekday", "day of year", "time of day"]
    assert run.summary["inputs"][0]["zone"] == ZONE
