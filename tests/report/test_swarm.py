"""The beeswarm of SHAP values, in a browser."""

import numpy as np
import pandas as pd
import pytest

import daskforest
from tests.report.pages import chart, charts, opened


def test_dots_are_coloured_by_their_input_and_fit_a_phone(browser, tmp_path, awkward_names):
    random, rows = np.random.default_rng(0), 300
    rising, falling, level = random.normal(size=rows), random.random(rows), np.arange(rows) % 3
    y = 5 * rising - 9 * falling + level
    columns = rising, np.where(level, falling, np.nan), np.array(awkward_names)[level]
    frame = pd.DataFrame(dict(zip(awkward_names, columns, strict=False))).assign(y=y)
    daskforest.train(frame, "y", n_estimators=10, extra_importance="shap", out=tmp_path)

    grey, coloured = charts(tmp_path)["SHAP values"]["data"]
    places, shades = np.round(coloured["y"]), np.array(coloured["marker"]["color"])
    effects = np.array(coloured["x"])
    up, down = (np.corrcoef(shades[places == at], effects[places == at])[0, 1] for at in (0, 1))
    assert up > 0.8 and down < -0.8
    assert np.bincount(np.round(grey["y"]).astype(int)).tolist() == [0, 100, 300]

    with opened(browser, tmp_path / "report.html", width=390) as page:
        figure = chart(page, "SHAP values")
        assert figure.locator(".point").count() == 3 * rows
        assert figure.locator(".nsewdrag").bounding_box()["width"] > 150
        assert figure.locator(".ytick").all_text_contents()[2] == awkward_names[2]
        assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [390, None]


@pytest.mark.filterwarnings(
    "ignore:.*nearly every row has a value", "ignore:.*no better than the baseline"
)
def test_a_forest_without_splits_has_no_swarm(tmp_path):
    frame = pd.DataFrame({"x": range(50), "y": ["a", "b"] * 25})
    options = {"n_estimators": 2, "max_depth": 0, "extra_importance": "shap", "out": tmp_path}
    assert daskforest.train(frame, "y", **options).importance["SHAP"].tolist() == [0]
    assert "SHAP values" not in charts(tmp_path)
