"""Other tables are read as training read its own, be they files, frames or mappings."""

import csv
from contextlib import closing
from dataclasses import replace

import dask.dataframe as dd
import pandas as pd
import pytest

import daskforest
from daskforest import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*almost perfectly")


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def learn(fit, write):
    """A run that tells the cells apart: each one's class is its place."""

    def learn(*cells, **options):
        rows = [f"{cell}\t{y}" for y, cell in enumerate(cells)]
        return fit(write("train.tsv", "x\ty", *rows * 30), **options)

    return learn


@pytest.mark.parametrize(
    ("trained", "scored", "expected"),
    [
        (["3,5", "800", "5.100,5"], ["5.000", "790"], [2, 1]),
        (["3.5", "800", "5,100.5"], ["5,000", "790"], [2, 1]),
        (["3,5", "800", "5.100,5"], ["5.000", "790.25"], [0, 1]),
        (["13/01/2020", "01/06/2020"], ["06/01/2020", "02/06/2020"], [0, 1]),
        (["01/13/2020", "06/01/2020"], ["06/01/20", "02/06/20"], [1, 0]),
        (["13/01/2020", "01/06/2020"], ["06/01/2020", "01/14/2020"], [1, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read the new way")
def test_training_settles_only_what_is_doubtful(learn, score, write, trained, scored, expected):
    run = learn(*trained)
    assert score(run, write("new.tsv", "x\tn", *(f"{x}\t1" for x in scored)))[0]["I_y"] == expected
    assert run.forest.predict([{"x": cell} for cell in scored]).tolist() == expected


def test_a_column_that_overrules_training_says_so(learn):
    forest = learn("13/01/2020", "01/06/2020").forest
    with pytest.warns(UserWarning, match="month first here and had the day first in training"):
        forest.predict([{"x": "06/01/2020"}, {"x": "01/14/2020"}])


def test_a_change_of_mark_in_other_columns_wins(learn, score, write):
    scored, shown = score(learn("3,5", "5.100,5"), write("new.tsv", "x\tz", "5.000\t0.25"))
    assert scored["I_y"] == [0]
    assert "unlike training" in shown


@pytest.mark.filterwarnings("ignore:The validation figures are mostly chance")
def test_filters_validation_and_each_evaluated_model_follow_training(learn, score, write):
    new = write("new.tsv", "x\ty", "5.000\t1", "4\t0")
    commas, points = learn("3,5", "5.100,5", validation=new), learn("3.5", "5100.5")
    assert commas.summary["validation"]["misclassification"] == 0
    assert score(commas, new, "--filters", "x > 100")[0]["I_y"] == [1]
    table = daskforest.evaluate([commas.forest, points.forest], new)
    assert table["misclassification"].tolist() == [0, 0.5]


CELLS = {
    "dates": (["2020-01-01", "2020-02-01", "."], None),
    "times": (["2020-01-01 08:00", "2020-01-01 09:00", ""], None),
    "money": (["$1,000.00", "$5.00", "($7.00)"], None),
    "a code": (["-999.0", "-5.5", "7.5"], ["-999"]),
    "a word for missing": (["?", "1", "2"], ["?"]),
    "one among words": (["?", "a", "b"], ["?"]),
    "leading zeros": (["007", "012", "300"], None),
    "booleans": (["TRUE", "FALSE", ""], None),
}


@pytest.mark.parametrize(("cells", "missing"), CELLS.values(), ids=CELLS)
def test_a_file_and_what_is_read_from_it_score_alike(learn, score, tmp_path, cells, missing):
    run, path = learn(*cells, missing_values=missing), tmp_path / "train.tsv"
    frame, expected = pd.read_csv(path, sep="\t"), [0, 1, 2] * 30
    with path.open(encoding="utf-8") as file:
        texts = list(csv.DictReader(file, delimiter="\t"))
    assert score(run, path)[0]["I_y"] == expected
    for data in (frame, frame.to_dict("records"), texts):
        assert run.forest.predict(data).tolist() == expected
    for rows in (frame.to_dict("records"), texts):
        assert [run.forest.predict(row)[0] for row in rows[:3]] == expected[:3]
    for data in (frame, dd.from_pandas(frame, 2)):
        assert daskforest.evaluate(run.forest, data)["misclassification"].tolist() == [0]


def test_spaces_after_separators_are_no_part_of_names_or_values(fit, score, write):
    path = write("t.csv", "y, town, size", *["a, Oslo, 1", "b, Bern, 1", "c, Bern, 2"] * 30)
    frame, expected = pd.read_csv(path), list("abc") * 30
    assert fit(path, max_features="all").forest.predict(frame).tolist() == expected
    scored, shown = score(fit(frame, max_features="all"), path)
    assert scored["I_y"] == expected
    assert "absent" not in shown


def test_a_model_of_a_frame_reads_dates_in_text_but_no_codes(fit):
    frame = pd.DataFrame({"x": pd.to_datetime(["2020-01-01", "2020-03-01"] * 20), "y": [0, 1] * 20})
    forest = fit(frame).forest
    assert [forest.predict({"x": day}).item() for day in ("1 Jan 2020", "1 Mar 2020")] == [0, 1]
    frame = pd.DataFrame({"x": [-999, 5, None] * 20, "y": [0, 1, 2] * 20})
    assert fit(frame, missing_values="-999").forest.predict(frame[:3]).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("trained", "scored"), [("5%", "0.05"), ("0.05", "5%"), ("$5", "5 €")])
def test_another_unit_draws_a_warning(learn, trained, scored):
    with pytest.warns(UserWarning, match='"x" has .* here and had .* in training'):
        learn(trained, "").forest.predict({"x": scored})


@pytest.mark.parametrize("cells", [["$1.00", "$2.00", "$3.00"], ["01JAN16", "01FEB16", "01MAR16"]])
def test_a_stored_category_stays_one(fit, learn, score, tmp_path, cells):
    first = learn(*cells, categorical="x", out=tmp_path / "run")
    assert score(first, tmp_path / "train.tsv")[0]["I_y"] == [0, 1, 2] * 30
    more = learn(*cells, out=tmp_path / "run", warm_start=True, n_estimators=3)
    assert more.summary["trees_kept"] == 2
    assert set(more.forest.schema.inputs[0].levels) == set(cells)


def test_a_model_without_spellings_keeps_the_code_that_it_learnt(learn, write):
    forest = learn("-999.0", "5", "").forest
    old = forest.remembered.model_copy(update={"spellings": None, "missing_values": ["-999"]})
    new = write("new.tsv", "x\ty", "-999.0\t0", "-999\t2")
    table = daskforest.evaluate(replace(forest, remembered=old), new)
    assert table["misclassification"].tolist() == [0]


@pytest.mark.filterwarnings("ignore:The validation figures are mostly chance")
def test_a_key_in_the_path_given(fit, write, tmp_path):
    for month in (1, 10):
        write(f"sales/month={month}/part.csv", "x,y", *["1,a", "2,b"] * month)
    with pytest.raises(InputError, match=r'"month".* a key in the path given') as caught:
        fit(tmp_path / "sales", validation=tmp_path / "sales" / "month=1")
    glob = str(caught.value).split("'")[-2]
    assert fit(tmp_path / "sales", validation=glob).summary["validation_rows"] == 2


@pytest.mark.filterwarnings(
    "ignore:.*nearly every row has a value",
    "ignore:.*no better than the baseline",
    "ignore:.*numbers that are stored as text",
)
@pytest.mark.parametrize(("task", "warned"), [(None, True), ("classification", False)])
def test_a_target_of_numbers_stored_as_text(task, warned):
    frame = pd.DataFrame({"x": range(200), "y": [str(i / 8) for i in range(200)]})
    run = daskforest.train(frame, "y", task=task, n_estimators=1)
    assert any("pandas.to_numeric" in text for text in run.summary["warnings"]) == warned


def test_a_model_does_not_advise_options_of_training(fit):
    frame = pd.DataFrame({"x": pd.to_datetime(["2020-01-01", "2020-03-01"] * 20), "y": [0, 1] * 20})
    with pytest.raises(InputError, match=r"could have the day or the month first.*the year\.$"):
        fit(frame).forest.predict({"x": "01/09/2017"})


@pytest.mark.parametrize("name", ["DuckDB", "SQLite"])
def test_a_database_is_called_one(fit, tmp_path, name):
    module = pytest.importorskip({"DuckDB": "duckdb", "SQLite": "sqlite3"}[name])
    with closing(module.connect(str(tmp_path / "warehouse.db"))) as connection:
        connection.execute("create table rows as select 1 as y")
    with pytest.raises(InputError, match=f"is an? {name} database"):
        fit(tmp_path / "warehouse.db")
