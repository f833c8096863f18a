"""`daskforest score`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskforest


@pytest.fixture
def score(cli, scheduler):
    usual = ["run", "--data", "data", "--out", "scored", "--scheduler", scheduler]
    return lambda *flags: cli("score", *usual, *flags)


def train(frame):
    return daskforest.train(frame, "y", n_estimators=3, id="key", out="run").forest


def scored():
    parts = sorted(Path("scored").glob("*.parquet"))
    return pd.concat(map(pd.read_parquet, parts), ignore_index=True)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["no", "Yes"], ["P_yYes", "P_yno"]),
        ([10.0, 9.0], ["P_y9", "P_y10"]),
        ([True, False], ["P_yfalse", "P_ytrue"]),
    ],
)
def test_classes_keep_their_rows_and_get_sas_names(score, frame, labels, names):
    forest = train(frame.assign(y=np.where(frame["y"] == "c0", *labels)))
    done = score("--partition-rows", 23)
    assert done.status == 0
    assert "300 rows" in done.out
    assert len(list(Path("scored").glob("*.parquet"))) > 10
    found = scored()
    assert list(found) == ["key", *names, "I_y"]
    assert found["key"].tolist() == frame["key"].tolist()
    np.testing.assert_array_equal(found[names], forest.predict_proba(frame))
    assert found["I_y"].tolist() == forest.predict(frame).tolist()


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_numbers_with_other_ids(score, frame):
    forest = train(frame.assign(y=frame["x"] / 3))
    assert score("--id", "gappy", "--id", "y").status == 0
    pd.testing.assert_frame_equal(scored(), frame[["gappy", "y"]].assign(P_y=forest.predict(frame)))


def test_threads_write_what_a_cluster_does(score, cli, frame, monkeypatch):
    train(frame)
    score()
    expected = scored()
    monkeypatch.setattr("daskforest.jobs.pool_choice.suits_threads", lambda _: True)
    done = cli("score", "run", "--data", "data", "--out", "scored", "--overwrite", "--no-prefect")
    assert "threads of this process" in done.err
    pd.testing.assert_frame_equal(scored(), expected, check_exact=True)


def test_old_parts_are_replaced_only_on_request(score, frame):
    train(frame)
    score("--partition-rows", 50)
    refused = score()
    assert refused.status == 2
    assert "--overwrite" in refused.err
    assert score("--overwrite", "--data", "data/part.8.parquet").status == 0
    assert scored()["key"].tolist() == frame["key"][:100].tolist()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--id I_y", "I_y"),
        ("--id absent", '"absent"'),
        ("--data narrow.parquet", '"gappy"'),
        ("--data data/part.9.parquet", "no rows"),
    ],
)
def test_bad_input(score, frame, flags, cause):
    train(frame)
    frame.drop(columns="gappy").to_parquet("narrow.parquet")
    frame.assign(I_y=0).to_parquet("clash.parquet")
    done = score("--data", "clash.parquet", *flags.split())
    assert done.status == 2
    assert cause in done.err
    assert not Path("scored").exists()


def test_a_damaged_model(score, frame):
    train(frame)
    model = Path("run/model.forest")
    model.write_bytes(model.read_bytes()[:-1])
    done = score()
    assert done.status == 2
    assert "model.forest is damaged" in done.err


def test_ids_that_no_one_type_holds_are_refused(score, frame):
    train(frame)
    Path("mixed").mkdir()
    frame.assign(key=2**60 + 1).to_parquet("mixed/a.parquet")
    frame.assign(key=0.5).to_parquet("mixed/b.parquet")
    done = score("--data", "mixed")
    assert done.status == 2
    assert "(key) have different types" in done.err
    assert not Path("scored").exists()


@pytest.mark.parametrize(
    ("data", "out", "cause"),
    [
        ("own", "own", "is within the data"),
        ("own", "link/scores", "is within the data"),
        ("own/*.parquet", "own", "would replace it"),
        ("link/part-00000000.parquet", "own/", "would replace it"),
    ],
)
def test_scoring_neither_replaces_nor_joins_its_rows(score, frame, data, out, cause):
    train(frame)
    Path("own").mkdir()
    Path("link").symlink_to("own")
    frame.to_parquet("own/part-00000000.parquet")
    done = score("--data", data, "--out", out, "--overwrite")
    assert done.status == 2 and cause in done.err
    assert pd.read_parquet("own").shape == frame.shape
    assert score("--data", data, "--out", "own/_scores").status == 0
