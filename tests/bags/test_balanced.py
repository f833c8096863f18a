"""Every class expects as many rows in a bag, and what is measured out of bag is a fair sample."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import daskforest
from daskforest.report.tables import model_information
from tests.designs import design
from tests.helpers import NO_TRIAL, assert_same_table, make_table, write_parts
from tests.rig import leave_checkpoint, run_stages, training

# Pruning compares the trees' own votes, before they are smoothed and calibrated.
VOTES = {"smoothing": 0, "calibrate": False}


def train(data, **options):
    return daskforest.train(
        data, "y", **NO_TRIAL | {"n_estimators": 3, "balanced_bags": True} | options
    )


def uneven(rows=1500):
    """Three classes, with 10%, 20% and 70% of the rows."""
    frame = make_table(rows, 10)
    return frame.assign(y=np.digitize(frame["y"].str[1].astype(int), [1, 3]))


def warned(run, words):
    return [text for text in run.summary["warnings"] if words in text]


@pytest.mark.filterwarnings(
    "ignore:.*nearly every row has a value", "ignore:.*no better than the baseline"
)
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.6 * 150),
        ({"bootstrap": True}, 150),
        ({"max_samples": 0.2}, 0.2 * 150),
        ({"time": "row", "holdout": 0.5}, 0.6 * (uneven()["y"][:750] == 0).sum()),
    ],
)
def test_each_class_expects_the_rows_of_the_rarest(options, expected):
    run = train(uneven().assign(row=range(1500)), n_estimators=200, max_depth=0, **options)
    bags = np.array([tree.leaf_sums[0] for tree in run.forest.trees.decoded()])
    bags[:, 0] -= bags[:, 1:].sum(axis=1)
    assert bags.mean(axis=0) == pytest.approx([expected] * 3, abs=4 * np.sqrt(expected / 200))


def test_even_classes_grow_the_plain_forest():
    frame = make_table(600, 3)
    run = train(frame)
    plain = train(frame, balanced_bags=False, calibrate=True)
    assert run.forest.fingerprint == plain.forest.fingerprint
    assert_same_table(run.importance, plain.importance)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_the_rows_out_of_bag_do_not_depend_on_their_class(bootstrap):
    frame, options = uneven(), {"n_estimators": 2, "oob_predictions": True, "bootstrap": bootstrap}
    run, plain = train(frame, **options), train(frame, balanced_bags=False, **options)
    scored = run.oob_predictions["I_y"].notna()
    assert scored.equals(plain.oob_predictions["I_y"].notna())
    assert 0.8 < scored.mean() < 0.95  # With the stand-ins, two trees are expected to vote.
    rows = run.oob_predictions[scored]
    assert run.summary["oob"]["confusion"] == pd.crosstab(rows["y"], rows["I_y"]).values.tolist()


def test_no_row_is_out_of_bag_if_the_rarest_class_is_in_every_bag():
    run = train(uneven(), max_samples=1.0)
    assert run.summary["oob"] is None
    assert run.importance["Unbiased"].isna().all()


@pytest.mark.filterwarnings("ignore:With balanced_bags the votes")
def test_out_of_bag_figures_hold_for_new_rows():
    frame, new = design(0, 60_000, -4.8, noise=2), design(1, 60_000, -4.8, noise=2)
    run = train(frame, n_estimators=150, min_samples_leaf=10, calibrate=False)
    votes, oob = run.forest.predict_proba(new)[:, 1], run.summary["oob"]
    assert oob["auc"] == pytest.approx(roc_auc_score(new["y"], votes), abs=0.04)
    assert oob["log_loss"] == pytest.approx(log_loss(new["y"], votes), rel=0.03)
    assert oob["misclassification"] == pytest.approx(np.mean((votes > 0.5) != new["y"]), rel=0.05)
    assert np.sum(oob["confusion"], axis=1).tolist() == np.bincount(frame["y"]).tolist()
    assert run.importance["Variable"][:2].tolist() == ["b", "a"]
    assert not warned(run, "no better than")
    assert "--calibrate" in warned(run, "are no probabilities")[0]


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("trees", [2, 40])
def test_shuffled_labels_show_no_skill(trees):
    frame = design(0, 40_000, -4.2, noise=2)
    frame["y"] = np.random.default_rng(0).permutation(frame["y"])
    run = train(frame, n_estimators=trees)
    assert run.summary["oob"]["auc"] == pytest.approx(0.5, abs=0.04)
    (warning,) = warned(run, "no better than the baseline")
    assert "AUC 0." in warning and "%" not in warning
    assert not warned(run, "are no probabilities")


@pytest.mark.filterwarnings("ignore:With balanced_bags the votes")
def test_auto_pruning_weighs_the_classes_as_the_bags_do():
    frame = design(0, 20_000, -3.5, noise=2)
    run = train(frame, n_estimators=20, ccp_alpha="auto", oob_predictions=True, **VOTES)
    rows = run.oob_predictions.dropna()
    weights = 1 / rows["y"].map(frame["y"].value_counts())
    error = np.average((rows["P_ytrue"] - rows["y"]) ** 2, weights=weights)
    assert min(run.summary["pruning"]["path"]["average_square_error"]) == pytest.approx(
        error, rel=0.02
    )
    assert error < 0.24


def test_one_forest_on_any_cluster(scheduler, tmp_path):
    frame = uneven().assign(w=np.resize([0, 0.5, 2], 1500))
    options = {"weight": "w", "holdout": 0.2, "ccp_alpha": "auto", "min_level_rows": 4}
    expected = train(frame, **options)
    shapes = [
        (write_parts(frame, tmp_path / "parts", [1, 250]), {"partition_rows": 70, "local_rows": 0}),
        (dd.from_pandas(frame, npartitions=3), {"local_rows": 50, "batch_trees": 1}),
    ]
    for data, layout in shapes:
        run = train(data, scheduler=scheduler, **options | layout)
        assert run.forest.fingerprint == expected.forest.fingerprint
        assert_same_table(run.importance, expected.importance)
        assert_same_table(run.fit_statistics, expected.fit_statistics)


@pytest.mark.filterwarnings("ignore:.*constant or empty")
@pytest.mark.parametrize(
    ("option", "change", "shown"),
    [
        ({"balanced_bags": True}, "balanced_bags was True and is False", "balanced by class"),
        ({"min_level_rows": 7}, "min_level_rows was 7 and is None", "Fewest rows of a lone level"),
    ],
)
def test_runs_remember_the_option(option, change, shown, tmp_path):
    frame, plain = uneven(600).assign(key=0), {"balanced_bags": False}
    train(frame, out=tmp_path / "run", **plain | option)
    more = {"out": tmp_path / "run", "warm_start": True, "n_estimators": 5}
    with pytest.raises(daskforest.InputError, match=change):
        train(frame, **plain | {"min_level_rows": None} | more)
    run = train(frame, **plain | option | more)
    assert run.summary["trees_kept"] == 3
    whole = train(frame, n_estimators=5, **plain | option)
    assert run.forest.fingerprint == whole.forest.fingerprint
    assert shown in model_information(run.summary).to_string()
    for given, kept in [(option, 6), ({}, 0)]:
        leave_checkpoint(frame, out=tmp_path / str(kept), **option)
        resumed = run_stages(training(frame, out=tmp_path / str(kept), **given))
        assert resumed.run.summary["trees_kept"] == kept


@pytest.mark.parametrize(
    ("classes", "options", "words"),
    [
        (2, {"group": "city"}, "balanced_bags and group .* class_weight"),
        (2, {"class_weight": "balanced"}, "balanced_bags and class_weight"),
        (0, {"task": "regression"}, "balanced_bags and task"),
        (0, {}, 'balanced_bags needs classes, and the target "y"'),
    ],
)
def test_options_that_contradict_it(classes, options, words):
    with pytest.raises(daskforest.InputError, match=words):
        train(make_table(classes=classes), **options)


@pytest.mark.filterwarnings("ignore:.*no better than the baseline", "ignore:The class .* has only")
def test_a_stray_class_empties_the_bags():
    frame = make_table()
    assert not warned(train(frame), "learns little")
    frame.loc[0, "y"] = "typo"
    assert '"typo" has only 1 row' in warned(train(frame), "learns little")[0]


def test_the_classifier_takes_it():
    frame, options = uneven(), NO_TRIAL | {"balanced_bags": True, "min_level_rows": 3}
    model = daskforest.ForestClassifier(3, **options).fit(frame.drop(columns="y"), frame["y"])
    assert model.run_.forest.fingerprint == train(frame, **options).forest.fingerprint
