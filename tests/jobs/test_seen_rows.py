"""`evaluate` on rows that a model has trained on."""

import warnings

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.sources import source
from tests.helpers import NO_TRIAL

INPUTS = {"features": ["a", "b", "city"]}


def table(seed=0, rows=1500):
    """Three months of as many rows each."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    return frame.assign(
        city=random.choice(list("vwxyz"), rows),
        y=np.where(frame["a"] + random.normal(size=rows) > 0, "yes", "no"),
        day=pd.Timestamp("2030-01-01") + pd.to_timedelta(np.arange(rows) * 90 // rows, "D"),
        customer=np.arange(rows),
    )


def train(rows, **options):
    return daskforest.train(rows, "y", **NO_TRIAL | {"n_estimators": 10} | INPUTS | options)


def evaluate(*arguments, **options):
    """The table, and the warnings about seen rows."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figures = daskforest.evaluate(*arguments, **options)
    return figures, [str(w.message) for w in caught if "trained on" in str(w.message)]


def test_the_page_and_the_terminal_name_the_months_and_judge_by_the_others(
    cli, tmp_path, on_threads
):
    rows = table()
    rows.to_csv(tmp_path / "rows.csv", index=False)
    deep, smooth = tmp_path / "deep", tmp_path / "smooth"
    earlier = rows[rows["day"] < "2030-03-01"]
    train(earlier, out=deep, n_estimators=1, max_samples=0.95)
    train(earlier, out=smooth, min_samples_leaf=40, max_features="all")
    flags = ["--data", tmp_path / "rows.csv", "--out", tmp_path / "out", "--overwrite"]

    done = cli("evaluate", deep, smooth, *flags, "--by", "day")
    figures = pd.read_csv(tmp_path / "out" / "evaluation.csv")
    share = len(earlier) / len(rows)
    assert figures["trained_share"].tolist() == pytest.approx([share] * 2 + [1] * 4 + [0] * 2)
    page = (tmp_path / "out" / "report.html").read_text("utf-8").replace("&#34;", '"')
    for shown in (" ".join((done.err + done.out).split()), page):
        assert 'has trained on about 66% of these rows, in "2030-01", "2030-02".' in shown
        assert 'On "2030-03", which no model has trained on,' in shown
        assert f"differs by {figures['difference'].iloc[-1]:+.3g}" in shown
        assert "Trained on" in shown

    said = cli("evaluate", deep, smooth, *flags).out
    assert "There is no verdict" in said and "differs by" not in said


def test_each_model_knows_its_own_rows_whatever_the_inputs_and_partitions(monkeypatch):
    rows = table()
    runs = [train(rows[:600]), train(rows[:300], features=["city", "b", "a"])]
    monkeypatch.setattr(source, "_COLUMNS_AT_ONCE", (2, 2))
    figures, _ = evaluate(runs, rows.sample(frac=1, random_state=0), partition_rows=400)
    assert figures["trained_share"].tolist() == pytest.approx([0.4, 0.2])


def test_held_out_rows_and_new_rows_draw_no_word():
    run = train(table(), time="day", holdout="30 days")
    for rows in (table()[1000:], table(1)):
        figures, said = evaluate(run, rows)
        assert (said, "trained_share" in figures) == ([], False)


def test_changed_rows_are_known_by_their_ids_but_ids_that_only_count_rows_are_not():
    rows = table()
    run = train(rows, id="customer")
    figures, _ = evaluate(run, rows.assign(b=rows["b"] + 0.01))
    assert figures["trained_share"].tolist() == [1]
    assert evaluate(run, table(1))[1] == []


def test_the_share_is_estimated_from_a_sample_of_a_larger_table():
    rows = table(rows=40_000)
    figures, _ = evaluate(train(rows[:30_000], n_estimators=1, max_depth=3), rows)
    assert figures["trained_share"][0] == pytest.approx(0.75, abs=0.03)


def test_a_small_segment_beside_training_rows_is_not_taken_for_new():
    rows = table().assign(shop=lambda rows: np.where(rows.index == 0, "kiosk", "store"))
    figures, said = evaluate(train(rows), rows, "shop")
    assert figures["trained_share"].isna().tolist() == [False, True, False]
    assert 'may have trained on some of these rows, in "kiosk"' in said[1]


def test_rows_that_cannot_be_told_apart_are_in_doubt_within_the_period_of_training():
    rows = table().assign(a=lambda rows: rows["a"] > 0)
    run = train(rows[rows["day"] < "2030-03-01"], features=["a", "city"], time="day")
    figures, [said] = evaluate(run, rows, "day")
    assert 'may have trained on some of these rows, in "2030-01", "2030-02"' in said
    assert figures["trained_share"].isna().tolist() == [True, True, True, False]
