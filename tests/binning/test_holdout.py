"""Rows that are set aside are validation rows, and the forest never sees them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import daskforest
from daskforest.binning.holdout import before_share, before_span, count_times
from daskforest.binning.row_counts import RowCounts
from daskforest.resident import budget
from tests.helpers import NO_TRIAL, assert_same_table, make_table, write_parts

pytestmark = pytest.mark.filterwarnings("ignore:.*rows have no target")

ROWS = 900
DAYS = pd.Timestamp("2030-01-01") + pd.to_timedelta(
    np.random.default_rng(0).integers(90, size=ROWS), "D"
)


def train(data, **options):
    return daskforest.train(data, "y", **NO_TRIAL | {"n_estimators": 3} | options)


@pytest.fixture
def frame():
    frame = make_table(ROWS).assign(day=DAYS.date, key=range(ROWS), g=np.arange(ROWS) % 50)
    frame["fine"] = np.random.default_rng(1).normal(size=ROWS)  # Its bins depend on the rows.
    frame.loc[3::40, "y"] = frame.loc[5::70, "day"] = None
    return frame


def held_out(frame, **options):
    """The run, checked against one that is given the two sets of rows, and the held-out ones."""
    run = train(frame, id="key", oob_predictions=True, **options)
    used = frame[frame["y"].notna()].query(options.get("filters", "key >= 0"))
    kept = used["key"].isin(run.oob_predictions["key"])
    apart = train(used[kept], id="key", validation=used[~kept], **options | {"holdout": None})
    assert run.forest.fingerprint == apart.forest.fingerprint
    assert_same_table(run.fit_statistics, apart.fit_statistics)
    assert_same_table(run.importance, apart.importance)
    assert run.summary["validation_rows"] == (~kept).sum()
    return run, used[~kept]


@pytest.mark.filterwarnings("ignore:Rows with no .* are training rows")
def test_a_span_holds_the_rows_after_the_latest_less_the_span(frame):
    run, rows = held_out(frame, time="day", holdout="10 days", filters="count > 0")
    used = frame.query("count > 0").dropna(subset="y")
    assert rows["key"].tolist() == used["key"][pd.to_datetime(used["day"]) > "2030-03-21"].tolist()
    assert run.summary["holdout"] == {"by": "time", "first": "2030-03-22", "last": "2030-03-31"}
    timeless = f'Rows with no "day" are training rows: {used["day"].isna().sum()} of them.'
    assert timeless in run.summary["warnings"]

    chances, figures = run.forest.predict_proba(rows)[:, 1], run.summary["validation"]
    assert figures["auc"] == pytest.approx(metrics.roc_auc_score(rows["y"], chances), abs=1e-9)
    brier = metrics.brier_score_loss(rows["y"] == "c1", chances)
    assert figures["average_square_error"] == pytest.approx(brier, abs=1e-12)


@pytest.mark.filterwarnings("ignore:Rows with no .* are training rows")
def test_a_share_of_the_latest_rows_never_cuts_a_day(frame):
    _, rows = held_out(frame, time="day", holdout="25%", group="g")
    days = pd.to_datetime(frame.dropna(subset="y")["day"])
    assert len(rows) == (days >= pd.Timestamp(rows["day"].min())).sum()
    sizes = [(days >= day).sum() for day in days.dropna().unique()]
    assert len(rows) == min(sizes, key=lambda size: abs(size - len(days) / 4))


def test_without_time_rows_or_whole_groups_are_chosen_whatever_the_seed(frame):
    (_, rows), (_, again) = (held_out(frame, holdout=0.3, random_state=seed) for seed in (0, 1))
    assert rows.equals(again)
    assert 0.25 < len(rows) / ROWS < 0.35
    run, rows = held_out(frame, holdout=0.3, group="g")
    assert len(rows) == frame.dropna(subset="y")["g"].isin(rows["g"]).sum()
    assert run.summary["holdout"] == {"by": "group"}


@pytest.mark.filterwarnings("ignore:.*nearly every row has a value")
@pytest.mark.parametrize("options", [{"holdout": 0.2}, {"holdout": 0.2, "time": "fine"}])
def test_any_cluster_holds_out_the_same_rows(frame, options, scheduler, tmp_path, monkeypatch):
    options = options | {"ccp_alpha": "auto", "max_samples": 1}
    expected = train(frame, **options)
    monkeypatch.setattr(budget, "TABLE_FRACTION", 0)
    data = write_parts(frame, tmp_path / "data", [1, 400, 400])
    run = train(data, scheduler=scheduler, partition_rows=130, **options)
    assert run.forest.fingerprint == expected.forest.fingerprint
    assert run.summary["pruning"]["chosen_on"] == "validation"
    assert_same_table(run.fit_statistics, expected.fit_statistics)


@given(
    st.lists(
        st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 5).map(float), min_size=2
    ),
    st.floats(0.01, 0.99),
)
def test_the_limit_of_a_share_is_the_nearest_that_leaves_rows_on_both_sides(times, share):
    times = np.array(times) + 0.0
    counts = RowCounts(rows={0: len(times)}, earliest=times.min(), latest=times.max())
    held = (times > before_share(counts, share, lambda *ends: count_times([times], *ends))).sum()
    possible = {(times > time).sum() for time in times} - {0} or {len(times)}
    assert held in possible
    assert (
        abs(held - share * len(times)) <= min(abs(n - share * len(times)) for n in possible) + 1e-9
    )


@pytest.mark.parametrize(
    ("span", "offset"),
    [
        ("1 month", {"months": 1}),
        ("2 Years", {"years": 2}),
        ("36h", {"hours": 36}),
        ("2 weeks", {"weeks": 2}),
    ],
)
@pytest.mark.parametrize("latest", ["2032-03-31 12:30", "2032-02-29", "1969-12-31 23:00"])
def test_spans_follow_the_calendar(span, offset, latest):
    latest = pd.Timestamp(latest)
    assert before_span(latest.timestamp(), span) == (latest - pd.DateOffset(**offset)).timestamp()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"holdout": 20}, "a share between 0 and 1"),
        ({"holdout": "30 dys", "time": "day"}, 'a span such as "30 days"'),
        ({"holdout": "30 days"}, "needs option time"),
        ({"holdout": "30 days", "time": "x"}, "holdout must be a share"),
        ({"holdout": "1 year", "time": "when"}, "leaves no row to train on"),
        ({"holdout": 0.5, "time": "constant"}, "leaves no row to train on"),
        ({"holdout": 1e-9}, "sets no row aside"),
        ({"holdout": 0.2, "time": "city"}, "must hold dates"),
        ({"holdout": 0.2, "time": "never"}, "missing in every row"),
        ({"holdout": 0.2, "validation": make_table()}, "exclude each other"),
    ],
)
def test_a_holdout_that_cannot_be(frame, options, cause):
    with pytest.raises(daskforest.InputError, match=cause):
        train(frame.assign(when=DAYS, never=np.nan), **options)


@pytest.mark.filterwarnings(
    "ignore:.*nearly every row has a value", "ignore:Rows with no .* are training rows"
)
def test_the_estimators_take_a_time_by_name_or_place(frame):
    frame = frame.dropna(subset="y")
    X, expected = frame.drop(columns="y"), train(frame, time="day", holdout="1 week")
    for time in ("day", X.columns.get_loc("day")):
        model = daskforest.ForestClassifier(3, time=time, holdout="1 week", **NO_TRIAL)
        model.fit(X, frame["y"])
        assert model.run_.forest.fingerprint == expected.forest.fingerprint
