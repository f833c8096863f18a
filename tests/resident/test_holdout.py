"""A holdout that is not what was asked for, or too thin for its use, is refused with the cause."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest import InputError
from tests.helpers import NO_TRIAL, write_parts
from tests.rig import training

ROWS = 3000


def make_rows(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    score = frame["a"] + frame["b"] + random.normal(size=rows)
    return frame.assign(y=np.where(score > 1, "yes", "no"))


def train(frame, **options):
    return daskforest.train(frame, "y", **NO_TRIAL | {"n_estimators": 5} | options)


@pytest.fixture
def daily():
    days = np.datetime64("2024-01-01") + np.arange(ROWS) // 10
    return make_rows().assign(day=days.astype("M8[s]"))


@pytest.mark.parametrize(
    ("stray", "rows"),
    [("2042-10-26", 1), ("9999-12-31", 2), ("9999-12-31", 500), ("2024-11-24", 1)],
)
def test_a_stray_date_is_named(daily, stray, rows):
    daily.loc[: rows - 1, "day"] = np.datetime64(stray)
    with pytest.raises(InputError, match=f'latest "day" is {stray}.*is 2024-10-2[56]'):
        train(daily, time="day", holdout="30 days")


def test_a_pause_before_the_last_span_is_no_stray_date(daily):
    daily.loc[ROWS - 300 :, "day"] += np.timedelta64(400, "D")
    assert train(daily, time="day", holdout="30 days").summary["validation_rows"] == 300


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"time": "year", "holdout": 0.1}, '2,850 of 3,000 rows, since many rows share .* "year"'),
        ({"group": "shop", "holdout": 0.2}, 'the groups of "shop" are few, or one has most'),
        ({"group": "nothing"}, '"nothing" is missing in every training row'),
    ],
)
def test_a_division_far_from_the_one_asked_for_is_refused(options, cause):
    numbers = np.arange(ROWS)
    frame = make_rows().assign(
        year=np.where(numbers < 150, 2023, 2024),
        shop=np.where(numbers % 10, "", numbers.astype(str)),
        nothing=pd.Series([None] * ROWS, dtype="str"),
    )
    with pytest.raises(InputError, match=cause):
        train(frame, features=["a", "b"], **options)


@pytest.mark.parametrize(
    "use", [{"tune": True}, {"select": True}, {"ccp_alpha": "auto"}, {"calibrate": True}]
)
@pytest.mark.filterwarnings("ignore:The validation figures are mostly chance")
def test_a_use_that_was_asked_for_refuses_thin_rows(use):
    frame = make_rows()
    with pytest.raises(InputError, match="option validation gives only 12 rows"):
        train(frame, validation=make_rows(12, seed=1), **use)
    with pytest.raises(InputError, match='only 0 rows other than "no"'):
        train(frame, validation=make_rows(seed=1).query("y == 'no'"), **use)
    with pytest.raises(InputError, match=r"option holdout gives only \d group"):
        train(frame.assign(shop=np.arange(ROWS) % 25), group="shop", holdout=0.2, **use)


def test_intervals_pass_over_thin_validation_rows():
    frame, fresh = (make_rows(seed=seed).assign(y=lambda f: f["a"] + f.pop("c")) for seed in (0, 1))
    with pytest.warns(UserWarning, match="mostly chance, since option validation gives only 2"):
        run = train(frame, validation=fresh[:2], n_estimators=40)
    low, high = run.forest.predict_quantiles(fresh, [0.25, 0.75]).T
    assert fresh["y"].between(low, high).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.filterwarnings("ignore:.*figures leave out")
def test_one_held_out_row_of_a_new_class_does_not_stop_a_run(daily):
    expected = train(daily[:-1], time="day", holdout="30 days")
    daily.loc[ROWS - 1, "y"] = "other"
    with pytest.warns(UserWarning, match='leave out 1 row of a class .* "other"'):
        run = train(daily, time="day", holdout="30 days")
    assert run.summary["validation"] == expected.summary["validation"]

    daily.loc[ROWS - 100 :, "y"] = "other"
    with pytest.raises(InputError, match=r'option holdout: .* class "other"'):
        train(daily, time="day", holdout="30 days")


def test_a_reordered_snapshot_holds_out_the_same_customers(tmp_path):
    def trained_on(data, **options):
        run = train(data, holdout=0.2, id="customer", oob_predictions=True, **options)
        return run.summary["holdout"]["by"], set(run.oob_predictions["customer"])

    frame = make_rows().assign(customer=[f"c{number}" for number in range(ROWS)])
    by, customers = trained_on(frame)
    assert by == "id"
    assert len(customers) / ROWS == pytest.approx(0.8, abs=0.03)
    later = frame.sample(frac=1, random_state=0).query("customer != 'c7'").assign(a=frame["a"] + 1)
    assert trained_on(later, partition_rows=700) == ("id", customers - {"c7"})
    assert trained_on(frame.assign(customer=np.arange(ROWS) % 3))[0] == "row"


def test_select_refuses_a_file_that_was_replaced_since_it_was_read(tmp_path):
    folder = write_parts(make_rows(1500), tmp_path / "data")
    with training(str(folder), select=True, n_estimators=20, id=[], weight=None) as run:
        stages = dict(run.stages)
        stages["connect"]()
        stages["prepare"]()
        make_rows(700).to_parquet(next(folder.iterdir()))
        with pytest.raises(InputError, match="changed during the run"):
            stages["select"]()
