from datetime import date, datetime, time

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from daskforest import InputError
from daskforest.sources.formats import sas
from tests.helpers import shared_data


def test_hmeq_gives_the_forest_of_its_parquet(fit, monkeypatch):
    monkeypatch.setattr(sas, "_CHUNK_CELLS", 20_000)
    run = fit(shared_data("raw/hmeq.sas7bdat"), "BAD")
    expected = fit(shared_data("tables/hmeq.parquet"), "BAD")
    assert run.forest.fingerprint == expected.forest.fingerprint


@pytest.mark.parametrize("kept", [100, 300_000])
def test_a_truncated_data_set(fit, tmp_path, kept):
    (tmp_path / "cut.sas7bdat").write_bytes(shared_data("raw/hmeq.sas7bdat").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.sas7bdat.*Copy it again"):
        fit(tmp_path, "BAD")


def data_set(path, formats, **columns):
    write = getattr(pyreadstat, "write_sas7bdat", None) or pytest.skip("pyreadstat is too old")
    write(pd.DataFrame(columns), path, variable_format=formats)
    return path


MOMENT = 20_454 * 86_400 + 3600.25  # SAS's number for 01:00:00.25 on 1 January 2016


@pytest.mark.parametrize(
    ("formats", "number", "value"),
    [
        ("DATE9. MONYY7. WORDDATE. YEAR4. YYQ6. NLDATE20. MMDDYYS10.", 20_454, date(2016, 1, 1)),
        ("DATE9.", -1, date(1959, 12, 31)),
        ("DATETIME22.3 E8601DN. DTDATE9. B8601DZ.", MOMENT, datetime(2016, 1, 1, 1, 0, 0, 250_000)),
        ("DATETIME.", -0.5, datetime(1959, 12, 31, 23, 59, 59, 500_000)),
        ("TIME8. HHMM5. MMSS. E8601TM. TOD8.", 3661, time(1, 1, 1)),
        ("TOD8. TIMEAMPM.", MOMENT, time(1, 0, 0, 250_000)),
        ("BEST12. DOLLAR8.2 YEARGRP. DATEFMT.", 20_454.5, 20_454.5),
    ],
)
def test_the_format_says_what_a_number_is(read, tmp_path, formats, number, value):
    named = {f"x{place}": format for place, format in enumerate(formats.split())}
    path = data_set(tmp_path / "t.sas7bdat", named, **dict.fromkeys(named, (np.nan, number)))
    assert read(path) == {name: [None, value] for name in named}


def test_a_time_may_be_negative_or_longer_than_a_day(fit, tmp_path):
    hours = np.array([-1, 2, 26] * 9)
    path = data_set(tmp_path / "t.sas7bdat", {"t": "TIME8."}, t=hours * 3600, y=hours)
    assert fit(path).forest.schema.inputs[0].edges.tolist() == [1800, 14 * 3600]


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
def test_an_impossible_date_matters_only_if_it_is_used(fit, tmp_path):
    path = data_set(tmp_path / "t.sas7bdat", {"d": "DATE9."}, d=[1, 1e12], x=[1, 2], y=[0, 1])
    assert fit(path, drop="d").forest.schema.names == ["x"]
    with pytest.raises(InputError, match=r'"d" has the format DATE9.* 1000000000000, .* no date'):
        fit(path)


@pytest.mark.parametrize("categorical", [[], ["d"]])
def test_a_model_of_numbers_goes_on_reading_numbers(fit, score, tmp_path, categorical):
    columns = {"d": [20_454, 20_485, 20_514] * 9, "y": [0, 1, 0] * 9}
    run = fit(data_set(tmp_path / "plain.sas7bdat", {}, **columns), categorical=categorical)
    dated = data_set(tmp_path / "dated.sas7bdat", {"d": "MONYY7."}, **columns)
    found, said = score(run, dated, "--filters", "d > 2016-01-01")
    assert found["I_y"] == [1, 0] * 9
    assert "the number that SAS stores: days since 1960" in said


@pytest.mark.filterwarnings(
    "ignore:.*the number that SAS stores", "ignore:The validation figures are mostly chance"
)
def test_a_dated_target_is_a_number(fit, tmp_path):
    path = data_set(tmp_path / "t.sas7bdat", {"y": "YEAR4."}, x=[1, 2] * 9, y=[20_454, 20_820] * 9)
    run = fit(path, task="regression", validation=path)
    assert run.forest.predict([{"x": 1}, {"x": 2}]).tolist() == [20_454, 20_820]
    assert any("days since 1960" in text for text in run.summary["warnings"])


@pytest.mark.filterwarnings("ignore:.*the number that SAS stores")
def test_a_model_of_numbers_takes_more_trees(fit, tmp_path):
    frame = pd.DataFrame({"d": [20_454, 20_485, 20_514] * 9, "y": [0, 1, 5] * 9})
    options = {"task": "regression", "out": tmp_path / "run", "warm_start": True}
    fit(frame, **options)
    frame.astype("category").to_parquet(coded := tmp_path / "t.parquet")
    dated = data_set(tmp_path / "t.sas7bdat", {"d": "MONYY7."}, **frame)
    for trees, data in enumerate([dated, coded], 3):
        expected = fit(frame, task="regression", n_estimators=trees).forest.fingerprint
        assert fit(data, n_estimators=trees, **options).forest.fingerprint == expected
