"""Out-of-bag predictions, and the figures and curves of held-out rows, against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn import dummy, metrics

import daskforest
from daskforest.resident.budget import Budget
from tests.designs import design
from tests.helpers import (
    CLASSIC,
    NO_TRIAL,
    assert_same_table,
    make_table,
    reference_trees,
    train_both,
    write_parts,
)


def weighted_table(rows, classes, seed=0):
    weights = np.random.default_rng(seed).choice([0.5, 1, 3], rows)
    return make_table(rows, classes, seed).assign(w=weights)


def expected_figures(y, votes, weights, classes):
    if classes is None:
        error = metrics.mean_squared_error(y, votes, sample_weight=weights)
        r2 = metrics.r2_score(y, votes, sample_weight=weights)
        return {
            "average_square_error": error,
            "rmse": error**0.5,
            "r2": r2,
            "mae": metrics.mean_absolute_error(y, votes, sample_weight=weights),
            "bias": np.average(np.ravel(votes) - y, weights=weights),
        }
    chosen, truth = classes[votes.argmax(axis=1)], y.to_numpy()[:, None] == classes
    return {
        "average_square_error": metrics.mean_squared_error(truth, votes, sample_weight=weights),
        "misclassification": 1 - metrics.accuracy_score(y, chosen, sample_weight=weights),
        "confusion": metrics.confusion_matrix(y, chosen, sample_weight=weights),
    }


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_predictions_reproduce_the_reported_figures(classes):
    frame = weighted_table(300, classes)
    validation = weighted_table(200, classes, seed=1).assign(city=frame["city"])
    frame.loc[::50, "w"] = 0
    options = {"n_estimators": 4, "weight": "w"}
    _, reference = train_both(frame, **options)
    asked = {"id": "key", "oob_predictions": True, "validation": validation} | CLASSIC
    run = daskforest.train(frame.assign(key=frame.index * 7), "y", **asked, **options)
    forest, table = run.forest, run.oob_predictions
    assert table["key"].tolist() == (frame.index[frame["w"] > 0] * 7).tolist()

    left_out = np.array([reference.bag(tree) == 0 for tree in range(4)])
    never = ~left_out.any(axis=0)
    assert never.any()
    assert (table.filter(regex="^[PI]_").isna().to_numpy() == never[:, None]).all()
    summed = (reference.votes(reference_trees(forest), reference.rows) * left_out[..., None]).sum(0)
    table = table[~never]
    votes = table.filter(regex="^P_").to_numpy()
    np.testing.assert_allclose(votes, summed[~never] / left_out.sum(0)[~never, None], atol=1e-12)

    predict = forest.predict_proba if classes else forest.predict
    valid = expected_figures(validation["y"], predict(validation), validation["w"], forest.classes)
    oob = expected_figures(table["y"], votes, table["w"], forest.classes)
    errors, _ = reference.whole_forest_errors(reference_trees(forest), 4)
    error = np.average(errors[~never], weights=table["w"])
    if not classes:
        oob |= {"rmse": error**0.5, "r2": 1 - (1 - oob["r2"]) * error / oob["average_square_error"]}
        mean = np.average(frame["y"], weights=frame["w"])
        for key, rows in {"baseline": frame, "validation_baseline": validation}.items():
            plain = expected_figures(rows["y"], np.full(len(rows), mean), rows["w"], None)
            for name in ("mae", "bias"):
                assert run.summary[key][name] == pytest.approx(plain[name], abs=1e-10)
    for key, figures in {"oob": oob | {"average_square_error": error}, "validation": valid}.items():
        for name, value in figures.items():
            np.testing.assert_allclose(run.summary[key][name], value, atol=1e-10, err_msg=name)


def test_stand_ins_are_the_forests_next_trees_and_vote_out_of_bag():
    frame = make_table(classes=0)
    run = daskforest.train(frame, "y", n_estimators=4, oob_predictions=True, **CLASSIC)
    ten, reference = train_both(frame, n_estimators=10)  # Four of ten leave a row out.
    roots = reference_trees(ten.forest)
    left_out = np.array([reference.bag(tree) == 0 for tree in range(10)])
    votes = np.ma.array(reference.votes(roots, reference.rows)[..., 0], mask=~left_out)
    np.testing.assert_allclose(run.oob_predictions["P_y"], votes.mean(axis=0).filled(np.nan))
    errors, _ = reference.whole_forest_errors(roots, 4)
    assert run.summary["oob"]["average_square_error"] == pytest.approx(np.nanmean(errors))


def interacting(rows, seed, noise=0.15):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 6))).add_prefix("x")
    score = frame["x0"] + frame["x1"] * frame["x2"] + 0.7 * frame["x3"]
    return frame.assign(y=score + noise * random.normal(size=rows))


def test_the_error_out_of_bag_is_that_of_the_whole_forest_whatever_the_bags(monkeypatch):
    monkeypatch.setattr("daskforest.stages.trials._STAND_IN_WORK", 0)  # as on a large table
    frame, new = interacting(8000, 0), interacting(30_000, 1)
    for share in (0.6, 0.9):
        run = daskforest.train(frame, "y", n_estimators=20, max_samples=share)
        on_new_rows = metrics.mean_squared_error(new["y"], run.forest.predict(new))
        assert run.summary["oob"]["average_square_error"] == pytest.approx(on_new_rows, rel=0.12)
    assert run.fit_statistics["PredOob"].iloc[-1] > 1.5 * on_new_rows
    assert "Only about 2 of the 20 trees vote on a row" in run._page.decode()


def test_rankings_and_calibrations_of_large_bags_hold_on_new_rows():
    frame, new = (interacting(*size).eval("y = y > 0") for size in [(3000, 0), (30_000, 1)])
    run = daskforest.train(frame, "y", n_estimators=30, max_samples=0.9, calibrate=True)
    chances = run.forest.predict_proba(new)[:, 1]
    on_new_rows = metrics.roc_auc_score(new["y"], chances)
    assert run.summary["oob"]["auc"] == pytest.approx(on_new_rows, abs=0.008)
    likely = (chances > 0.7) & (chances < 0.95)
    assert new["y"][likely].mean() == pytest.approx(chances[likely].mean(), abs=0.03)


@pytest.mark.parametrize(("smoothing", "forests"), [(0, 1), ("auto", 4)])
def test_cutoffs_of_balanced_bags_flag_as_many_new_rows(smoothing, forests):
    """The highest scores of 20 smoothed trees move together, so those hold only on average."""
    frame, new = (design(seed, 30_000, -3.5, noise=2) for seed in (0, 1))
    options = NO_TRIAL | {"n_estimators": 20, "balanced_bags": True, "smoothing": smoothing}
    ratios = []
    for seed in range(forests):
        run = daskforest.train(frame, "y", random_state=seed, **options)
        chances = run.forest.predict_proba(new)[:, 1]
        table = pd.DataFrame(run.summary["oob"]["cutoffs"]).query("share > 0.004")
        ratio = (chances[:, None] >= table["cutoff"].to_numpy()).mean(axis=0) / table["share"]
        np.testing.assert_allclose(ratio[table["share"] > 0.04], 1, atol=0.25)
        ratios.append(ratio)
    np.testing.assert_allclose(np.mean(ratios, axis=0), 1, atol=0.25)


@pytest.mark.parametrize("offset", [0, -5.5], ids=["balanced", "rare"])
def test_roc_lift_and_calibration(offset):
    random, rows = np.random.default_rng(0), 12_000
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    event = frame @ [1.2, 0.6] + offset + random.logistic(size=rows) > 0
    frame = frame.assign(y=event, w=random.uniform(0.5, 2, rows))
    options = {"n_estimators": 20, "min_samples_leaf": 150, "weight": "w", "oob_predictions": True}
    run = daskforest.train(frame[:8000], "y", validation=frame[8000:], **options)
    scored = frame[8000:].assign(P_ytrue=run.forest.predict_proba(frame[8000:])[:, 1])
    for key, table in {"oob": run.oob_predictions.dropna(), "validation": scored}.items():
        table, found = table.sort_values("P_ytrue", ascending=False), run.summary[key]
        y, score, weight = (table[name].to_numpy(float) for name in ("y", "P_ytrue", "w"))
        auc = metrics.roc_auc_score(y, score, sample_weight=weight)
        assert found["auc"] == pytest.approx(auc, abs=2e-4)

        roc = metrics.roc_curve(y, score, sample_weight=weight, drop_intermediate=False)
        exact, drawn = np.column_stack(roc[:2]), pd.DataFrame(found["roc"]).to_numpy()
        assert np.abs(drawn[:, None] - exact).sum(axis=2).min(axis=1).max() < 1e-9
        assert metrics.auc(*drawn.T) == pytest.approx(auc, abs=0.005)

        false, true, share = *roc[:2], np.average(y, weights=weight)
        depths = np.array(found["lift"]["depth"])
        captured = np.interp(depths, share * true + (1 - share) * false, true)
        one_event = weight.max() / (weight @ y)  # It may share its bin with rows on both sides.
        np.testing.assert_allclose(found["lift"]["lift"] * depths, captured, atol=one_event)

        # Groups are runs of rising scores, so their weights say which rows are in each.
        groups = pd.DataFrame(found["calibration"])
        group = np.searchsorted(groups["weight"].cumsum() + 1e-6, np.cumsum(weight[::-1]))
        assert len(groups) >= 10
        for name, values in {"observed": y, "predicted": score}.items():
            means = np.bincount(group, (weight * values)[::-1]) / np.bincount(group, weight[::-1])
            np.testing.assert_allclose(groups[name], means, atol=1e-9)


@pytest.mark.filterwarnings(
    "ignore:.*are also training rows", "ignore:The validation figures are mostly chance"
)
def test_validation_rows_of_one_class_have_no_auc():
    frame = make_table()
    run = daskforest.train(frame, "y", n_estimators=2, validation=frame[frame["y"] == "c0"])
    assert "auc" not in run.summary["validation"]
    assert np.sum(run.summary["validation"]["confusion"], axis=1).tolist() == [150, 0]


@pytest.mark.parametrize(("classes", "in_memory"), [(0, True), (2, False)])
def test_nothing_depends_on_the_cluster(classes, in_memory, scheduler, tmp_path, monkeypatch):
    frame = weighted_table(900, classes).assign(key=range(900))
    training, validation = frame[:600], frame[600:]
    options = {
        "n_estimators": 5,
        "weight": "w",
        "id": "key",
        "ccp_alpha": "auto",
        "extra_importance": ["permutation", "rba"],
        "oob_predictions": True,
    }
    expected = daskforest.train(training, "y", validation=validation, threads=1, **options)
    monkeypatch.setattr(Budget, "in_memory", in_memory)
    run = daskforest.train(
        write_parts(training, tmp_path / "training", [1, 250, 250]),
        "y",
        validation=write_parts(validation, tmp_path / "validation", [100]),
        out=tmp_path / "run",
        scheduler=scheduler,
        partition_rows=200,
        **options,
    )
    assert run.forest.fingerprint == expected.forest.fingerprint
    assert run.summary["pruning"] == expected.summary["pruning"]
    assert_same_table(run.tree_importance, expected.tree_importance)
    assert_same_table(run.fit_statistics, expected.fit_statistics)
    written = pd.read_parquet(tmp_path / "run" / "oob_predictions.parquet")
    assert_same_table(written, expected.oob_predictions, 0)
    for key in ("oob", "validation"):
        name = "auc" if classes else "r2"
        assert run.summary[key][name] == pytest.approx(expected.summary[key][name], abs=1e-12)


@pytest.mark.filterwarnings("ignore:.*are also training rows")
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_baseline_is_also_scored_on_validation_rows_of_another_mix(classes):
    frame = weighted_table(300, classes)
    validation = frame.sort_values("y")[-170:]
    run = daskforest.train(frame, "y", validation=validation, weight="w", n_estimators=1)
    plain = dummy.DummyClassifier() if classes else dummy.DummyRegressor()
    plain.fit(frame, frame["y"], sample_weight=frame["w"])
    votes = (plain.predict_proba if classes else plain.predict)(validation)
    truth, weights = validation["y"], validation["w"]
    expected = expected_figures(truth, votes, weights, run.forest.classes)
    if classes:
        expected["log_loss"] = metrics.log_loss(
            truth, votes, sample_weight=weights, labels=plain.classes_
        )
    found = run.summary["validation_baseline"]
    assert found == pytest.approx({name: expected[name] for name in found})
    assert len(found) == 3


@pytest.mark.filterwarnings("ignore:.*fare much worse", "ignore:.*no better than the baseline")
@pytest.mark.parametrize("value", [0.1, 3.3, 7.0, -11.9])
def test_r2_is_null_for_equal_targets(value):
    frame = make_table(1000, 0)
    run = daskforest.train(frame, "y", validation=frame.assign(y=value), n_estimators=1)
    assert run.summary["validation"]["r2"] is None


@pytest.mark.filterwarnings(
    "ignore:.*are also training rows",
    "ignore:.*rows have no target",
    "ignore:The target .* is constant",
)
def test_dropped_validation_rows_and_a_constant_target_are_warned_of():
    frame = make_table(100, 0).assign(y=0.5)
    validation = frame.assign(y=frame["y"].mask(frame.index < 7))
    said = daskforest.train(frame, "y", validation=validation, n_estimators=1).summary["warnings"]
    assert "7 validation rows have no target and are dropped." in said
    assert 'The target "y" is constant, so there is nothing to learn.' in said
