"""A row's prediction does not depend on how it is asked for."""

import threading

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import daskforest
from daskforest.kernels.trees import add_votes
from tests.helpers import make_table, reference_trees, run_python, train_both


@pytest.fixture(scope="module", params=[2, 3, 0], ids=["binary", "multiclass", "regression"])
def trained(request):
    frame = make_table(classes=request.param)
    return frame, *train_both(frame, n_estimators=7)


def votes(forest, frame):
    if forest.classes is None:
        return forest.predict(frame)[:, None]
    return forest.predict_proba(frame)


def test_the_forest_averages_its_trees(trained):
    frame, run, reference = trained
    fresh = make_table(classes=len(reference.classes), seed=1).assign(city=frame["city"])
    expected = reference.votes(reference_trees(run.forest), reference.encode(fresh)).mean(axis=0)
    np.testing.assert_allclose(votes(run.forest, fresh), expected, rtol=0, atol=1e-12)
    if reference.classes:
        labels = [reference.classes[index] for index in expected.argmax(axis=1)]
        assert run.forest.predict(fresh).tolist() == labels


def test_training_statistics_score_the_same_predictions(trained):
    frame, run, reference = trained
    errors = reference.errors(votes(run.forest, frame), reference.rows.y, reference.rows.weight)
    last = run.fit_statistics.iloc[-1]
    assert {name: last[f"{name}All"] for name in errors} == pytest.approx(errors, abs=1e-12)


@pytest.mark.parametrize("name", ["", "model.forest"], ids=["folder", "file"])
def test_after_save_and_load(trained, tmp_path, name):
    frame, run, _ = trained
    run.save(tmp_path)
    loaded = daskforest.load(tmp_path / name)
    assert loaded.fingerprint == run.forest.fingerprint
    np.testing.assert_array_equal(votes(loaded, frame), votes(run.forest, frame))
    np.testing.assert_array_equal(loaded.predict(frame), run.forest.predict(frame), strict=True)


def test_alone_or_in_a_batch(trained):
    frame, run, _ = trained
    together = votes(run.forest, frame)
    for rows in [*(slice(row, row + 1) for row in range(30)), slice(0, 0), slice(None, None, -3)]:
        np.testing.assert_array_equal(votes(run.forest, frame[rows]), together[rows])


def test_on_one_thread_or_several(trained, monkeypatch):
    def recorded(*arguments):
        threads.append(threading.current_thread())
        return add_votes(*arguments)

    frame, run, _ = trained
    alone, threads = votes(run.forest, frame), []
    monkeypatch.setattr("daskforest.prediction.forest._ROWS_A_THREAD", 7)
    monkeypatch.setattr("daskforest.model.ready_trees.add_votes", recorded)
    monkeypatch.setattr("daskforest.prediction.forest.THREADS", 7)
    np.testing.assert_array_equal(votes(run.forest, frame), alone)
    assert len(threads) == 7 * len(run.forest.trees)
    assert threading.main_thread() not in threads


def test_unseen_levels_are_counted_over_batches_and_threads(trained, monkeypatch):
    frame, run, _ = trained
    monkeypatch.setattr("daskforest.prediction.forest._ROWS_A_THREAD", 100)
    monkeypatch.setattr("daskforest.prediction.rows._BATCH_ROWS", 17)
    monkeypatch.setattr("daskforest.prediction.forest.THREADS", 3)
    with pytest.warns(UserWarning, match="in 300 of its rows"):
        unseen = votes(run.forest, frame.assign(colour="mauve"))
    np.testing.assert_array_equal(unseen[-50:], votes(run.forest, frame[-50:].assign(colour=None)))


def test_columns_are_found_by_name_whatever_their_type(trained):
    frame, run, _ = trained
    for other in (
        frame[frame.columns[::-1]].drop(columns="y").assign(extra=object()),
        frame.astype({"city": "category", "count": "Int8", "x": "float32"}),
        pa.table(frame),
    ):
        np.testing.assert_array_equal(votes(run.forest, other), votes(run.forest, frame))


def test_an_unseen_level_counts_as_missing(trained):
    frame, run, _ = trained
    with pytest.warns(UserWarning, match='"colour" has categories that training never saw'):
        unseen = votes(run.forest, frame.assign(colour="mauve"))
    np.testing.assert_array_equal(unseen, votes(run.forest, frame.assign(colour=None)))


def test_a_missing_or_changed_input_is_named(trained):
    frame, run, _ = trained
    with pytest.raises(daskforest.InputError, match='no column "gappy"'):
        run.forest.predict(frame.drop(columns="gappy"))
    with pytest.raises(daskforest.InputError, match='"x" is text here'):
        run.forest.predict(frame.assign(x="one"))


def test_a_dask_frame_is_predicted_lazily(trained):
    frame, run, _ = trained
    forest, read = run.forest, []

    def part(start):
        read.append(start)
        return frame[start : start + 100]

    lazy = dd.from_map(part, [0, 100, 200], meta=frame[:0])
    predicted = forest.predict(lazy)
    assert not read
    computed = predicted.compute(scheduler="sync")
    assert computed.index.equals(frame.index)
    assert computed.tolist() == forest.predict(frame).tolist()
    if forest.classes is not None:
        expected = pd.DataFrame(forest.predict_proba(frame), columns=forest.classes)
        pd.testing.assert_frame_equal(
            forest.predict_proba(lazy).compute(scheduler="sync"), expected
        )


def test_loading_and_predicting_import_neither_dask_nor_prefect(tmp_path):
    frame = make_table()
    daskforest.train(frame, "y", n_estimators=2, out=tmp_path / "run")
    frame.to_parquet(tmp_path / "rows.parquet")
    script = (
        "import sys, daskforest, pandas\n"
        "print(len(daskforest.load('run').predict(pandas.read_parquet('rows.parquet'))))\n"
        "print(sorted({'dask', 'distributed', 'prefect'} & set(sys.modules)))"
    )
    done = run_python("-c", script, cwd=tmp_path)
    assert done.stdout.split() == ["300", "[]"], done.stderr


@pytest.mark.filterwarnings("ignore:.*constant or empty")
def test_an_input_that_was_empty_in_training_may_hold_anything():
    frame = make_table()
    empty = frame.assign(city=None)
    forest = daskforest.train(empty, "y", n_estimators=2).forest
    np.testing.assert_array_equal(forest.predict_proba(frame), forest.predict_proba(empty))


def test_classes_beyond_signed_integers_stay_exact():
    frame = pd.DataFrame({"x": [0, 1, 2], "y": np.array([1, 2**64 - 2, 2**64 - 1], np.uint64)})
    forest = daskforest.train(frame, "y", n_estimators=1, max_samples=1).forest
    assert forest.predict(frame).tolist() == frame["y"].tolist()


BOOLEANS = [[False, True], ["False", "True"], ["FALSE", "TRUE"], [0, 1], [0.0, 1.0]]
INSTANTS = pd.to_datetime(["2020-01-01 00:00:00.00", "2020-01-01 10:00:00.25"])
SAME_LEVELS = {
    "booleans": BOOLEANS,
    "instants": [
        *(INSTANTS.as_unit(unit) for unit in ("ms", "us", "ns")),
        INSTANTS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    ],
    "durations": [(INSTANTS - INSTANTS[0]).as_unit(unit) for unit in ("ms", "ns")],
}


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
@pytest.mark.parametrize("forms", SAME_LEVELS.values(), ids=SAME_LEVELS)
def test_a_level_is_found_in_any_form(forms):
    frames = [pd.DataFrame({"x": values, "y": ["a", "b"]}) for values in forms]
    for frame in frames:
        run = daskforest.train(pd.concat([frame] * 20), "y", categorical="x", n_estimators=1)
        assert [run.forest.predict(other).tolist() for other in frames] == [["a", "b"]] * len(forms)


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
@pytest.mark.parametrize("hours", [8, 24])
def test_timestamps_as_levels_are_found_in_a_csv_file_and_back(hours, tmp_path, scheduler):
    times = pd.date_range("2024-01-01", periods=3, freq=f"{hours}h")
    frame = pd.concat([pd.DataFrame({"x": times, "y": list("abc")})] * 20)
    frame.to_csv(path := tmp_path / "data.csv", index=False)
    for data, other in [(frame, path), (path, frame)]:
        options = {"categorical": "x", "n_estimators": 1, "scheduler": scheduler}
        run = daskforest.train(data, "y", validation=other, **options)
        assert run.summary["validation"]["misclassification"] == 0


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_the_categories_of_a_polars_frame_serve_in_any_role():
    kinds = {"x": pl.Enum(["a", "b", "c"]), "key": pl.Categorical, "y": pl.Categorical}
    frame = pl.DataFrame({name: ["a", "b", "c", None] * 20 for name in kinds}, kinds)
    options = {"id": "key", "filters": "x != c", "oob_predictions": True}
    table = daskforest.train(frame, "y", n_estimators=30, **options).oob_predictions
    assert table["I_y"].tolist() == table["key"].tolist() == ["a", "b"] * 20
