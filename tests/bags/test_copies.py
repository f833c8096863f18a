"""Copies of a row share their bags, so that a row that is out of bag has none in the bag."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from tests.helpers import make_employers, write_parts

pytestmark = [
    pytest.mark.usefixtures("on_threads"),
    pytest.mark.filterwarnings("ignore:.*duplicates of others"),
]

SMALL = {"n_estimators": 4, "max_features": 2, "smoothing": 8, "max_depth": 4}


def rows(count, seed=0, classes=0):
    """The employer is noise, and has over 255 levels."""
    return make_employers(count, effect=0, classes=classes, seed=seed)


def error(run, frame):
    return np.mean((run.forest.predict(frame) - frame["y"]) ** 2)


@pytest.mark.filterwarnings("ignore:.*are also training rows")
@pytest.mark.parametrize("options", [{}, {"holdout": 0.2}, {"bootstrap": True}])
def test_the_default_model_and_its_figures_hold_on_fresh_rows(options):
    once = rows(2000)
    fresh = rows(10_000, seed=1)
    run = daskforest.train(pd.concat([once] * 3), "y", n_estimators=50, **options)
    assert error(run, fresh) < 1.05 * error(daskforest.train(once, "y", n_estimators=50), fresh)
    assert run.summary["oob"]["average_square_error"] == pytest.approx(error(run, fresh), rel=0.1)
    unbiased = run.importance.set_index("Variable")["Unbiased"]
    assert unbiased[["employer", "z"]].abs().max() < 0.03 * unbiased["x"]
    assert (run.summary["copies_share_bags"], run.summary["copied_share"]) == (True, 0)
    assert "groups" not in run.summary


def test_events_that_were_copied_for_balance_are_no_evidence():
    noise = rows(3000, classes=2).assign(x=rows(3000, seed=1)["x"])
    balanced = pd.concat([noise, *[noise[noise["y"] == "yes"]] * 7])
    with pytest.warns(UserWarning, match="no better than the baseline"):
        run = daskforest.train(balanced, "y", n_estimators=50)
    assert run.summary["oob"]["auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_a_very_common_row_is_in_every_bag():
    frame = rows(2000).dropna()
    idle = pd.DataFrame([{"x": 0.0, "employer": "e1", "z": 0.0, "y": 50.0}] * 150)
    with pytest.warns(UserWarning, match="has its copy in the bag"):
        run = daskforest.train(pd.concat([frame, frame, idle]), "y", n_estimators=10, smoothing=0)
    assert run.forest.predict(idle[:1]) == pytest.approx([50], abs=0.5)
    assert not run.summary["copies_share_bags"]


@pytest.mark.filterwarnings("ignore:.*no better than the baseline")
def test_rows_that_share_their_inputs_and_lack_a_rare_event_are_no_copies():
    random = np.random.default_rng(0)
    shop = random.integers(1000, size=10_000)
    frame = pd.DataFrame({"a": np.sin(shop), "b": np.cos(shop), "c": np.tan(shop)})
    run = daskforest.train(frame.assign(y=random.random(len(shop)) < 0.005), "y", **SMALL)
    assert not run.summary["copies_share_bags"]
    assert not any("duplicates" in warning for warning in run.summary["warnings"])


def test_partitions_streams_and_warm_starts_draw_the_same_bags(tmp_path, monkeypatch):
    frame = pd.concat([rows(1000)] * 2, ignore_index=True)
    options = SMALL | {"oob_predictions": True, "n_estimators": 8}
    expected = daskforest.train(frame, "y", **options)
    first, second = expected.oob_predictions["P_y"].to_numpy(float).reshape(2, -1)
    np.testing.assert_array_equal(first, second)
    parts = write_parts(frame, tmp_path / "parts", [1, 1200])
    monkeypatch.setattr("daskforest.sources.source._COLUMNS_AT_ONCE", (1, 1))
    options |= {"out": tmp_path / "run", "partition_rows": 300}
    daskforest.train(parts, "y", **options | {"n_estimators": 3})
    grown = daskforest.train(parts, "y", warm_start=True, **options)
    assert grown.forest.fingerprint == expected.forest.fingerprint
    pd.testing.assert_frame_equal(grown.oob_predictions, expected.oob_predictions)


def test_a_run_that_drew_copies_apart_goes_on_doing_so(tmp_path, monkeypatch):
    """As the runs of earlier releases did."""
    frame = pd.concat([rows(1000)] * 2)
    with monkeypatch.context() as patch:
        patch.setattr("daskforest.stages.prepare.can_join_copies", lambda *_: False)
        daskforest.train(frame, "y", out=tmp_path / "run", **SMALL | {"n_estimators": 2})
        expected = daskforest.train(frame, "y", **SMALL)
    grown = daskforest.train(frame, "y", out=tmp_path / "run", warm_start=True, **SMALL)
    assert grown.forest.fingerprint == expected.forest.fingerprint
    assert grown.summary["copied_share"] == pytest.approx(0.5)
