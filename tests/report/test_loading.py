import shutil
import uuid
from pathlib import Path

import pandas as pd
import pytest

import daskforest
from daskforest import InputError
from tests.prediction.noisy_numbers import table

FORMAT_1 = Path(__file__).parents[1] / "compatibility" / "format-1"
TABLES = "importance", "fit_statistics", "tree_importance", "tuning", "selection", "oob_predictions"


@pytest.fixture(scope="module")
def run():
    rows = table(200).rename(columns={"a": "=NA", "b": "007"})
    return daskforest.train(rows, "y", n_estimators=6, tune=True, select=True, oob_predictions=True)


def assert_same(loaded, run):
    assert loaded.forest.fingerprint == run.forest.fingerprint
    assert loaded.forest.intervals == run.forest.intervals
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(run, name), check_exact=True)
    assert loaded._repr_html_() == run._repr_html_()


def test_a_run_comes_back_by_every_name(run, tmp_path):
    run.save(tmp_path / "night")
    (tmp_path / "latest").write_text("night\n")
    for name in ("night", "night/model.forest", "latest", ""):
        assert_same(daskforest.load_run(tmp_path / name), run)


def test_a_run_comes_back_from_a_url(run):
    run.save(url := f"memory://{uuid.uuid4().hex}/night")
    assert_same(daskforest.load_run(url), run)


def test_a_loaded_run_outlasts_its_folder_and_can_be_saved(run, tmp_path):
    run.save(tmp_path / "night")
    loaded = daskforest.load_run(tmp_path / "night")
    shutil.rmtree(tmp_path / "night")
    loaded.save(tmp_path / "copy")
    assert_same(daskforest.load_run(tmp_path / "copy"), run)


@pytest.mark.parametrize("name", ["classes", "numbers"])
def test_a_run_of_format_1_opens_with_its_page(name):
    loaded = daskforest.load_run(FORMAT_1 / name)
    written = pd.read_csv(FORMAT_1 / name / "importance.csv")
    pd.testing.assert_frame_equal(loaded.importance, written)
    assert loaded.tuning is loaded.selection is loaded.oob_predictions is None
    assert loaded.forest.fingerprint in loaded._repr_html_()


def test_what_is_no_whole_run_is_refused(run, tmp_path):
    with pytest.raises(InputError, match="no such run folder"):
        daskforest.load_run(tmp_path / "night")
    run.save(tmp_path / "night")
    shutil.copy(FORMAT_1 / "numbers" / "model.forest", tmp_path / "night")
    with pytest.raises(InputError, match="is of another model"):
        daskforest.load_run(tmp_path / "night")
    (tmp_path / "night" / "importance.csv").unlink()
    with pytest.raises(InputError, match=r"importance\.csv is missing"):
        daskforest.load_run(tmp_path / "night")
