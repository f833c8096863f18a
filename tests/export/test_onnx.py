"""Exported models, scored by ONNX Runtime."""

import json

import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest.export import onnx as export
from tests.export.onnx_runtime import assert_alike, onnxruntime, session_of
from tests.helpers import make_employers, make_table


def rich_table(classes, seed):
    """With a date, a pooled category, numbers as categories and values that float32 merges."""
    random, frame = np.random.default_rng(seed), make_table(1500, classes, seed)
    rank = frame["y"].rank(method="first").to_numpy() + random.normal(size=1500) * 200
    gaps = random.random(1500) < 0.1
    return frame.assign(
        day=pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rank // 30, "D")).mask(gaps),
        shop=pd.Series([f"shop {n}" for n in (rank // 4).astype(int)]).mask(rank > 1300),
        code=np.where(np.roll(gaps, 1), np.nan, rank // 200),
        fine=1e9 + rank * 1e-6,
        extreme=np.select([rank < 200, rank > 1200], [-np.inf, np.inf], rank * 1e300),
        empty=None,
    )


@pytest.mark.filterwarnings("ignore:.*fare much worse")
@pytest.mark.filterwarnings("ignore:.*constant or empty", "ignore:.*too many categories")
@pytest.mark.filterwarnings("ignore:Column .* never saw")
@pytest.mark.parametrize("classes", [0, 2, 5])
def test_the_runtime_predicts_what_we_do(classes):
    frame = rich_table(classes, seed=1)
    run = daskforest.train(
        frame, "y", n_estimators=30, categorical="code", max_depth="none", max_features="sqrt"
    )
    unused = run.importance.query("NRules == 0")["Variable"]
    assert set(unused) == {"constant", "empty"}
    forest, session = run.forest, session_of(run.forest)
    inputs = {column.name: column for column in forest.schema.inputs}
    assert inputs["shop"].pooled
    fresh = pd.concat([rich_table(classes, seed) for seed in (2, 3, 4)], ignore_index=True)
    fresh.loc[::7, ["colour", "city", "shop", "code"]] = ["mauve", "Ys", "shop none", 99]
    fresh.loc[::11, ["x", "count", "fine"]] = np.nan
    for rows in (frame, fresh, fresh[:1], fresh[:0]):
        assert_alike(forest, rows, session)
    for name in ("x", "gappy", "count", "fine", "extreme"):
        edges = inputs[name].edges
        near = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        assert_alike(forest, fresh[: len(near)].assign(**{name: near}), session)


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("labels", [[False, True], [-3, 2**40], [0.5, 1.5], ["é", "日本"]])
def test_classes_keep_their_type(labels):
    frame = make_table(60).assign(y=labels * 30)
    forest = daskforest.train(frame, "y", n_estimators=2, task="classification").forest
    assert_alike(forest, frame)


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("options", [{"max_depth": 0}, {"features": "x"}, {"features": "city"}])
def test_bare_roots_and_inputs_of_one_kind(options):
    frame = make_table()
    assert_alike(daskforest.train(frame, "y", n_estimators=1, **options).forest, frame)


@pytest.mark.filterwarnings("ignore:.*training never saw")
def test_rare_levels_and_balanced_bags():
    frame = make_table(900, 3).query("y != 'c0' or index < 300")
    options = {"min_level_rows": 8, "balanced_bags": True}
    forest = daskforest.train(frame, "y", n_estimators=5, **options).forest
    frame.loc[::7, ["colour", "city"]] = ["mauve", "Ys"]
    assert_alike(forest, frame)


@pytest.mark.parametrize("classes", [0, 2])
def test_levels_that_are_ordered_by_their_means(classes):
    frame = make_employers(4000, classes=classes)
    forest = daskforest.train(frame, "y", n_estimators=5, min_samples_leaf=10).forest
    assert list(forest.schema.ordered) == [1]
    assert_alike(forest, make_employers(2000, levels=900, seed=1))


def test_columns_may_have_the_names_of_outputs_and_inner_values():
    frame = make_table().rename(columns={"x": "P_y", "gappy": "v3", "city": "a b/é"})
    forest = daskforest.train(frame, "y", n_estimators=3).forest
    session = session_of(forest)
    assert [found.name for found in session.get_inputs()] == list(frame.drop(columns="y"))
    assert [found.name for found in session.get_outputs()] == ["I_y", "P_y_"]
    assert_alike(forest, frame, session)


@pytest.mark.filterwarnings("ignore:.*almost perfectly", "ignore:.*too many categories")
def test_a_spelling_of_missing_that_is_a_level_stays_a_level():
    levels = ["", "None", None, *[f"rare {number}" for number in range(300)]]
    frame = pd.DataFrame({"a": levels[:3] * 300 + levels[3:], "y": [1, 2, 3] * 300 + [4] * 300})
    forest = daskforest.train(frame, "y", n_estimators=5).forest
    given = np.array(["", "None", "<NA>", np.nan, "new"], object)
    assert session_of(forest).run(None, {"a": given})[0].tolist() == [1, 2, 3, 3, 4]


LEVELS = {
    "float32": np.float32([0.1, 0.7, 3]),
    "small and large": [1e-5, 1e16, -0.0],
    "days": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03"]),
    "hours": pd.to_datetime(["2020-01-01 00:00", "2020-01-01 10:30", "2020-01-02 00:00"]),
}


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
def test_categories_that_are_no_text_may_be_spelt_by_pandas(levels):
    frame = pd.DataFrame({"x": levels, "y": list("abc")})
    run = daskforest.train(pd.concat([frame] * 20), "y", categorical="x", n_estimators=1)
    labels, _ = session_of(run.forest).run(
        None, {"x": frame["x"].astype("string").to_numpy(object)}
    )
    assert labels.tolist() == list("abc")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return daskforest.train(make_table(), "y", n_estimators=3, out="run")


def test_the_command_writes_a_file_and_replaces_only_its_own(cli, run, tmp_path):
    for _ in range(2):
        assert cli("export", "run", "--onnx", "new/m.onnx") == (0, "Wrote new/m.onnx\n", "")
    session = onnxruntime.InferenceSession("new/m.onnx")
    assert_alike(run.forest, make_table(seed=0), session)
    facts = session.get_modelmeta().custom_metadata_map
    assert facts["fingerprint"] == run.forest.fingerprint
    assert json.loads(facts["classes"]) == ["c0", "c1"]
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["m.onnx"]
    for place in ("run/model.forest", "run", "run/summary.json/m.onnx", "memory://m.onnx"):
        status, _, message = cli("export", "run", "--onnx", place)
        assert status == 2 and place in message
    assert daskforest.load("run").fingerprint == run.forest.fingerprint


def test_a_forest_beyond_the_limit_of_the_format_is_refused(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_MOST_BYTES", 4000)
    status, _, message = cli("export", "run", "--onnx", "m.onnx")
    assert status == 2 and "2 GB" in message
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
