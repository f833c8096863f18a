"""Whole groups are in a bag or out of it."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

import daskforest
from daskforest.bags import group_hashes
from tests.helpers import NO_TRIAL, assert_same_table, make_table, write_parts
from tests.rig import leave_checkpoint, run_stages, training

NUMBERS = pd.Series(np.random.default_rng(0).integers(60, size=600))
DAYS = pd.Timestamp("2030-01-01") + pd.to_timedelta(NUMBERS, "D")


def train(data, **options):
    return daskforest.train(data, "y", **NO_TRIAL | {"n_estimators": 3, "group": "g"} | options)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_a_tree_leaves_out_whole_groups_and_rows_without_one_alone(bootstrap):
    frame = make_table(600).assign(g=NUMBERS.mask(NUMBERS < 20))
    run = train(frame, n_estimators=1, oob_predictions=True, id="g", bootstrap=bootstrap)
    left_out = run.oob_predictions["I_y"].notna()
    shares = left_out.groupby(frame["g"]).mean()
    assert set(shares) == {0, 1}
    assert 0.25 < left_out[frame["g"].isna()].mean() < 0.55
    if not bootstrap:
        (tree,) = run.forest.trees.decoded()
        assert tree.leaf_sums[:, 0].sum() == (~left_out).sum()


@pytest.mark.parametrize(
    "forms",
    [
        [NUMBERS, NUMBERS.astype(float), NUMBERS.astype(str), NUMBERS.astype("category")],
        [DAYS, DAYS.dt.date, DAYS.dt.strftime("%F"), DAYS.astype("M8[s]").dt.tz_localize("UTC")],
    ],
    ids=["numbers", "dates"],
)
def test_a_value_is_one_group_in_any_type(forms):
    frame = make_table(600)
    runs = [train(frame.assign(g=values)) for values in forms]
    assert len({run.forest.fingerprint for run in runs}) == 1
    assert runs[0].forest.fingerprint != train(frame, group=None).forest.fingerprint
    assert runs[0].summary["groups"] == 60


def test_millions_of_values_have_hashes_of_their_own():
    hashes, missing = group_hashes(pa.chunked_array([np.arange(2_000_000)]))
    assert len(np.unique(hashes)) == len(hashes) and not missing.any()
    texts = ["", "a", "a\0", "\0a", "abcdefgh", "abcdefghi", "bbcdefghi", "日本"]
    assert len(set(group_hashes(pa.chunked_array([texts]))[0])) == len(texts)
    assert group_hashes(pa.chunked_array([pa.nulls(3)]))[1].all()


@pytest.mark.parametrize(
    ("options", "is_input"),
    [
        ({}, False),
        ({"features": ["x", "g"]}, True),
        ({"time": "g"}, True),
        ({"time": "g", "drop": "g"}, False),
    ],
)
def test_when_the_group_is_an_input(options, is_input):
    run = train(make_table(600).assign(g=DAYS), **options)
    assert ("g" in run.forest.schema.names) == is_input


def test_out_of_bag_figures_hold_for_new_groups():
    random = np.random.default_rng(0)
    group = np.arange(16_000) // 20
    frame = pd.DataFrame(random.normal(size=(800, 3))[group], columns=["p", "q", "r"])
    frame = frame.assign(g=group, x=random.normal(size=len(group)))
    score = frame["x"] + frame["p"] / 2 + 1.5 * random.normal(size=800)[group]
    frame["y"] = score + random.logistic(size=len(group)) > 0
    known, new, gaps = frame[:8000], frame[8000:], {}
    for name, options in {"groups": {}, "rows": {"group": None, "drop": "g"}}.items():
        run = train(known, n_estimators=40, min_samples_leaf=5, **options)
        later = roc_auc_score(new["y"], run.forest.predict_proba(new)[:, 1])
        gaps[name] = run.summary["oob"]["auc"] - later
    assert abs(gaps["groups"]) < 0.04
    assert gaps["rows"] > 0.1


def test_one_forest_from_any_files_and_cluster(scheduler, tmp_path):
    # Mostly numbers, which as an input would be an error in a text file.
    frame = make_table(600).assign(g=NUMBERS.astype(str).replace("7", "A7").mask(NUMBERS < 5))
    frame = frame.drop(columns="colour")
    options = {"extra_importance": "significance", "holdout": 0.3}
    expected = train(frame, **options)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    parts = write_parts(frame, tmp_path / "parts", [1, 250])
    shapes = [
        (parts, {"partition_rows": 70}),
        (tmp_path / "rows.csv", {"local_rows": 100, "batch_trees": 1}),
        (dd.from_pandas(frame, npartitions=3), {}),
    ]
    for data, layout in shapes:
        run = train(data, scheduler=scheduler, **options | layout)
        assert run.forest.fingerprint == expected.forest.fingerprint
        assert_same_table(run.importance, expected.importance)
    assert train(frame, local_rows=0, **options).forest.fingerprint == expected.forest.fingerprint


def test_more_trees_need_the_same_groups(tmp_path):
    frame = make_table(600).assign(g=NUMBERS)
    train(frame, out=tmp_path)
    more = {"out": tmp_path, "warm_start": True, "n_estimators": 5}
    with pytest.raises(daskforest.InputError, match="the data changed"):
        train(frame.assign(g=NUMBERS + 1), **more)
    with pytest.raises(daskforest.InputError, match="group was g and is None"):
        train(frame, group=None, drop="g", **more)
    run = train(frame, **more)
    assert run.summary["trees_kept"] == 3
    assert run.forest.fingerprint == train(frame, n_estimators=5).forest.fingerprint


def test_an_interrupted_run_resumes_with_the_same_groups_only(tmp_path):
    frame = make_table(600).assign(g=NUMBERS, key=0)
    for groups, kept in [(NUMBERS, 6), (NUMBERS + 1, 0)]:
        leave_checkpoint(frame, out=tmp_path / str(kept), group="g")
        run = run_stages(training(frame.assign(g=groups), out=tmp_path / str(kept), group="g")).run
        assert run.summary["trees_kept"] == kept


@pytest.mark.filterwarnings("ignore:.*too few groups")
def test_too_few_groups():
    with pytest.raises(daskforest.InputError, match='one value of the group "g"'):
        train(make_table().assign(g=datetime.date(2030, 1, 1)))
    warnings = train(make_table().assign(g=np.arange(300) % 3)).summary["warnings"]
    assert "has 3 values, which are too few groups" in warnings[0]


@pytest.mark.parametrize(
    ("group", "cause"), [("y", "is the target"), ("cty", 'Did you mean "city"')]
)
def test_a_column_that_is_no_group(group, cause):
    with pytest.raises(daskforest.InputError, match=cause):
        train(make_table(), group=group)


@pytest.mark.filterwarnings("ignore:The validation figures are mostly chance")
def test_the_estimators_take_groups_by_place():
    frame = make_table(600)
    X, y, expected = (
        frame.drop(columns="y"),
        frame["y"],
        train(frame.assign(g=NUMBERS), holdout=0.2),
    )
    model = daskforest.ForestClassifier(3, holdout=0.2)
    for groups in (NUMBERS.tolist(), NUMBERS.set_axis(NUMBERS.index[::-1])):
        assert model.fit(X, y, groups=groups).run_.forest.fingerprint == expected.forest.fingerprint
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.fit(X, y, groups=NUMBERS[1:])
