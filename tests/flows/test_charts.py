"""The charts of the Prefect artifacts."""

import base64
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import daskforest
from daskforest.flows.charts import importance_chart
from tests.helpers import make_table


def bars(svg):
    """Each bar's length and the height of its middle, from the top down."""
    shapes = []
    for path in svg.iterfind(".//{*}path[@clip-path]"):
        if path.get("style").startswith("fill: #"):
            x, y = np.array(re.findall(r"-?[\d.]+", path.get("d")), float).reshape(4, 2).T
            shapes.append((x[1] - x[0], y.mean()))
    return np.array(sorted(shapes, key=lambda shape: shape[1])).T


@pytest.mark.parametrize(("share", "measure"), [(0.6, "Unbiased"), (1.0, "Gini")])
def test_the_bars_show_the_column_that_ranks_the_inputs(share, measure):
    frame = make_table().drop(columns="constant")
    importance = daskforest.train(frame, "y", n_estimators=9, max_samples=share).importance
    encoded = importance_chart(importance).partition(",")[2].rstrip(")")
    svg = ElementTree.fromstring(base64.b64decode(encoded))
    assert f"Loss reduction ({measure})" in svg.itertext()

    lengths, middles = bars(svg)
    values = importance[measure].to_numpy()
    assert lengths / lengths[0] == pytest.approx(values / values[0], abs=1e-6)
    heights = {text.text: float(text.get("y")) for text in svg.iterfind(".//{*}text")}
    labelled = [np.abs(middles - heights[name]).argmin() for name in importance["Variable"]]
    assert labelled == list(range(len(importance)))
