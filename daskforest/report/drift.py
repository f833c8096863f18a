"""Drift as a table and a chart, whoever displays them."""

from typing import NamedTuple

import pandas as pd

from daskforest.evaluation.drift.measures import Drift, InputDrift
from daskforest.report.drift_words import drift_summary, share_text
from daskforest.report.labels import full_names, short_labels
from daskforest.report.plotting import BLUE, GREY, ORANGE, Figure, axis, named_axis

MOST_BARS = 20
LONGEST_BAR = 1.0  # One input in other units would leave the others no room.
COLOURS = {"drifted": ORANGE, "steady": BLUE, "within chance": BLUE}


class DriftSection(NamedTuple):
    summary: str
    note: str
    figure: Figure
    table: pd.DataFrame


def drift_section(drift: Drift) -> DriftSection:
    table = drift_table(drift)
    figure = _bars(table, drift.limit)
    return DriftSection(drift_summary(drift), drift_note(drift), figure, rounded(table))


def drift_table(drift: Drift) -> pd.DataFrame:
    """The inputs that have drifted and then the others, each in order of importance."""
    rows = [
        (
            found.name,
            _state(found, drift.limit),
            found.psi,
            share_text(found.missing_share),
            share_text(found.training_missing_share),
            found.rank,
        )
        for found in sorted(drift.inputs, key=lambda found: not found.exceeds(drift.limit))
    ]
    titles = ["Input", "State", "PSI", "Missing", "Missing in training", "Importance rank"]
    return pd.DataFrame(rows, columns=titles)


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(PSI=table["PSI"].map("{:.3f}".format))


def drift_note(drift: Drift) -> str:
    return (
        f"An input has drifted if its population stability index (PSI) is above {drift.limit:g} "
        "and beyond chance. A date may move on: its PSI counts only missing values, and dates "
        "before the training period or far beyond it."
    )


def _state(found: InputDrift, limit: float) -> str:
    if found.psi <= limit:
        return "steady"
    return "drifted" if found.beyond_chance else "within chance"


def bar_labels(table: pd.DataFrame) -> list[str]:
    """Colour is not the only sign of a state."""
    pairs = zip(table["PSI"], table["State"], strict=True)
    return [f"{psi:.2f}" if state == "steady" else f"{psi:.2f}, {state}" for psi, state in pairs]


def _bars(table: pd.DataFrame, limit: float) -> Figure:
    top = table.head(MOST_BARS)
    names = top["Input"].tolist()
    labels = short_labels(names, 20)
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": top["PSI"].clip(upper=LONGEST_BAR).tolist(),
        "y": list(range(len(top))),
        "marker": {"color": top["State"].map(COLOURS).tolist(), "opacity": 0.6},
        "text": bar_labels(top),
        "textposition": ["inside" if psi > 0.53 * LONGEST_BAR else "outside" for psi in top["PSI"]],
        "textangle": 0,
        "constraintext": "none",
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    guide = {"type": "line", "x0": limit, "x1": limit, "yref": "paper", "y0": 0, "y1": 1}
    layout = {
        "height": 80 + 24 * max(len(top), 4),
        "xaxis": axis(f"PSI, up to {LONGEST_BAR:g}", range=[0, LONGEST_BAR], dtick=0.25),
        "yaxis": named_axis(labels, downwards=True),
        "shapes": [guide | {"layer": "below", "line": {"color": GREY, "dash": "dot"}}],
        "showlegend": False,
    }
    return {"data": [bars], "layout": layout, "names": full_names(names, labels)}
