"""The gate against the truth: what it lets into service is judged on fresh, sound rows."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression

import daskforest
from daskforest.runs.history import RunHistory
from daskforest.runs.reading import read_summary
from tests.compatibility.stored import FORMAT_1, INPUTS, ROWS

INPUT_NAMES = ["a", "b", "c", "tenure"]
FOREST = {"n_estimators": 16, "min_samples_leaf": 5, "features": INPUT_NAMES}
CUTS = {"two": [0.9], "three": [-0.6, 0.8], "rare": [2.6]}
JUDGES = {
    "out of bag": {},
    "rows": {"holdout": 0.25},
    "ids": {"holdout": 0.25, "id": "customer"},
    "groups": {"holdout": 0.25, "group": "shop", "weight": "weight"},
    "time": {"holdout": "60 days", "time": "day"},
    "backtest": {"time": "day"},
    "file": {},
}


def table(random, task, rows=2400, noise=0.5):
    frame = pd.DataFrame(random.normal(size=(rows, 4)), columns=INPUT_NAMES)
    shop = random.integers(rows // 8, size=rows)
    score = frame["a"] + 0.7 * frame["b"] + 0.4 * frame["b"] * frame["c"]
    score += noise * random.normal(size=rows) + 0.3 * random.normal(size=rows // 8)[shop]
    return frame.assign(
        y=score if task == "number" else np.searchsorted(CUTS[task], score),
        customer=random.choice(10**9, rows, replace=False),
        shop=shop,
        weight=random.choice([0.5, 1, 3], rows),
        day=pd.Timestamp("2030-01-01") + pd.to_timedelta(random.integers(240, size=rows), "D"),
    )


def true_skill(run, fresh):
    """The share of the target's variance that the model explains."""
    forest = daskforest.load(run)
    if forest.classes is None:
        truth, predicted = fresh["y"].to_numpy(), forest.predict(fresh)
    else:
        truth, predicted = fresh[["y"]].to_numpy() == forest.classes, forest.predict_proba(fresh)
    return 1 - ((predicted - truth) ** 2).mean() / truth.var(axis=0).mean()


def shuffled(random, rows):
    return rows.assign(y=random.permutation(rows["y"]))


def lost_labels(random, rows):
    return rows.assign(y=rows["y"].where(random.random(len(rows)) < 0.08, 0))


def swapped(_, rows):
    return rows.assign(y=rows["y"].max() - rows["y"])


def leaked_target(_, rows):
    return rows.assign(c=rows["y"])


def copied_noise(random, rows):
    return pd.concat([shuffled(random, rows)] * 3)


def misdated_noise(random, rows):
    rows = shuffled(random, rows)
    return rows.assign(day=rows["day"].mask(np.arange(len(rows)) < 2, pd.Timestamp("2099-12-31")))


FAULTS = [shuffled, lost_labels, swapped, leaked_target, copied_noise, misdated_noise]


def nights(random, task, judge):
    """Each night's name, training rows and validation rows, in a random order."""
    rows, validation = table(random, task), table(random, task, 600)
    yield "sound", rows, validation
    kinds = ["sound", "harder", "reordered", "updated", *FAULTS]
    kinds += ["leaked rows", "broken training rows"] if judge == "file" else []
    for kind in random.permutation(np.array(kinds, object)):
        if kind == "sound":
            rows, validation = table(random, task), table(random, task, 600)
        elif kind in ("reordered", "updated"):
            rows = rows.sample(len(rows) - 1, random_state=random)
            rows = rows.assign(tenure=rows["tenure"] + 0.01 * (kind == "updated"))
        if kind == "harder":
            yield kind, table(random, task, noise=0.65), table(random, task, 600, noise=0.65)
        elif kind == "leaked rows":
            yield kind, pd.concat([shuffled(random, rows), validation]), validation
        elif kind == "broken training rows":
            yield kind, lost_labels(random, rows), validation
        elif kind in FAULTS:
            yield kind.__name__, kind(random, rows), kind(random, validation)
        else:
            yield kind, rows, validation


def play(night, folder, seed, task, judge, **gate):
    """Each night's name, verdict, and the true skill of the model that is then in service."""
    random = np.random.default_rng(seed)
    fresh = table(random, task, 8000)
    options = FOREST | JUDGES[judge] | gate
    if judge == "file":
        options["validation"] = folder / "validation.parquet"
    for kind, rows, validation in nights(random, task, judge):
        rows.to_parquet(folder / "data.parquet")
        validation.to_parquet(folder / "validation.parquet")
        try:
            verdict = night(**options).verdict
        except daskforest.InputError:
            verdict = "Failed"
        yield kind, verdict, true_skill(folder / "out", fresh)


@pytest.mark.parametrize(
    ("task", "judge"),
    [
        ("two", "out of bag"),
        ("two", "file"),
        ("number", "time"),
        ("three", "groups"),
        ("two", "backtest"),
    ],
)
def test_no_night_puts_a_much_worse_model_in_service_or_keeps_a_good_one_out(
    night, tmp_path, task, judge
):
    played = list(play(night, tmp_path, 0, task, judge))
    first = played[0][2]
    assert first > 0.3
    for kind, verdict, skill in played:
        assert skill > 0.75 * first, kind
        assert (verdict == "Completed") == (kind in ("sound", "harder", "reordered", "updated"))


def test_chance_in_the_held_out_rows_is_no_rise_of_the_error(night, data):
    random = np.random.default_rng(3)
    rows = table(random, "two")
    errors = []
    for _ in range(6):
        rows.sample(frac=1, random_state=random).to_parquet(data)
        run = night(**FOREST, holdout=0.1, max_error_increase=0.02)
        assert run.verdict == "Completed", run.message
        errors.append(read_summary(run.folder)["validation"]["average_square_error"])
    assert (np.divide(errors[1:], errors[:-1]) > 1.05).any()


@pytest.mark.parametrize("task", ["two", "rare", "three", "number"])
def test_a_first_run_without_skill_does_not_go_into_service(night, data, out, task):
    random = np.random.default_rng(0)
    rows = table(random, task)
    shuffled(random, rows).to_parquet(data)
    run = night(**FOREST, holdout=0.25)
    assert (run.verdict, RunHistory(str(out)).latest) == ("Rejected", None)
    assert "no better than the baseline" in run.message
    rows.to_parquet(data)
    assert night(**FOREST, holdout=0.25).verdict == "Completed"


@pytest.mark.parametrize(
    "shift", [{"balanced_bags": True, "calibrate": False}, {"class_weight": "balanced"}]
)
def test_a_model_that_ranks_well_has_skill_though_its_probabilities_are_off(night, data, shift):
    random = np.random.default_rng(0)
    table(random, "rare", 6000).to_parquet(data)
    fresh = table(random, "rare", 40_000)
    options = FOREST | {"min_samples_leaf": 20, "n_estimators": 60}
    plain = night(**options)
    shifted = night(**options, **shift)
    assert true_skill(shifted.folder, fresh) < 0 < true_skill(plain.folder, fresh)
    assert shifted.verdict == "Completed"

    scores = daskforest.load(shifted.folder).predict_proba(fresh)[:, 1]
    set_right = IsotonicRegression().fit_transform(scores, fresh["y"])
    skill = read_summary(shifted.folder)["skill"]["oob"]
    expected = np.corrcoef(set_right, fresh["y"])[0, 1]
    assert skill["correlation"] == pytest.approx(expected, abs=0.15)


def test_a_night_that_is_much_harder_needs_force(night, data):
    random = np.random.default_rng(0)
    table(random, "number").to_parquet(data)
    night(**FOREST, holdout=0.25)
    table(random, "number", noise=2.5).to_parquet(data)
    assert "lost over half of the current model's skill" in night(**FOREST, holdout=0.25).message
    assert night(**FOREST, holdout=0.25, promote="force").verdict == "Completed"


def test_a_target_in_another_unit_is_rejected(night, data):
    rows = table(np.random.default_rng(0), "number")
    rows.to_parquet(data)
    night(**FOREST)
    rows.assign(y=100 * rows["y"]).to_parquet(data)
    assert "as when its unit changes" in night(**FOREST).message
    rows.assign(a=1609 * rows["a"]).to_parquet(data)
    assert night(**FOREST).verdict == "Completed"


def test_the_figures_of_a_leaked_model_are_never_the_bar(night, data, tmp_path):
    random = np.random.default_rng(0)
    rows, validation = table(random, "two"), table(random, "two", 600)
    validation.to_parquet(tmp_path / "validation.parquet")
    options = FOREST | {"validation": tmp_path / "validation.parquet", "max_error_increase": 0.05}
    pd.concat([rows, *[validation] * 3]).to_parquet(data)
    assert "validation rows are also training rows" in night(**options).message
    leaked = night(**options, promote="force")
    shuffled(random, rows).to_parquet(data)
    assert night(**options).verdict == "Rejected"
    rows.to_parquet(data)
    sound = night(**options)
    errors = [read_summary(run.folder)["validation"]["log_loss"] for run in (leaked, sound)]
    assert (sound.verdict, errors[1] > 1.3 * errors[0]) == ("Completed", True)


def test_too_few_validation_rows_leave_the_verdict_to_those_out_of_bag(night, data, tmp_path):
    random = np.random.default_rng(0)
    rows = table(random, "two")
    table(random, "two")[:8].to_parquet(tmp_path / "validation.parquet")
    options = FOREST | {"validation": tmp_path / "validation.parquet"}
    rows.to_parquet(data)
    assert "gives only 8 rows" in night(**options, max_error=1).message
    assert night(**options).verdict == "Completed"
    shuffled(random, rows).to_parquet(data)
    assert "skill: out of bag" in night(**options).message


def test_a_model_of_format_1_is_a_bar(night, data, out):
    shutil.copytree(FORMAT_1 / "growing", out / "2020-01-01T000000Z")
    (out / "latest").write_text("2020-01-01T000000Z")
    rows = pd.read_parquet(ROWS)
    options = {"target": "two", "features": INPUTS, "n_estimators": 20}
    rows.assign(two=np.random.default_rng(0).permutation(rows["two"])).to_parquet(data)
    assert "lost over half" in night(**options).message
    rows.to_parquet(data)
    assert night(**options).verdict == "Completed"
