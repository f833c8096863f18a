"""Parts of charts, as the JSON that plotly.js draws. assets/charts.js has their common style."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

# Plotly's `data` and `layout`. The page also reads a `note`, and the `names` of shortened labels.
Figure = dict[str, Any]

# Each can be seen on white and on the dark theme.
BLUE, ORANGE, GREY = "#3579c8", "#dd7712", "#8a94a3"
PALETTE = (BLUE, ORANGE, "#1f9e77", "#cc559f", "#8a6fdc", "#bfa100", "#38b6d8", "#d9403a")
HEIGHT = 300
_LETTER_PIXELS = 7


def colour(place: int) -> str:
    """Beyond the palette, hues go on by the golden angle, which keeps neighbours apart."""
    return PALETTE[place] if place < len(PALETTE) else f"hsl({place * 137.508 % 360:.1f},55%,50%)"


def plain(text: str) -> str:
    """Users' text for Plotly, which would act on tags. It must not go into a hovertemplate."""
    return html.escape(text, quote=False)


def numbers(values: Any) -> list[Any]:
    """JSON has no NaN, and Plotly leaves a gap for null."""
    array = np.asarray(values, float)
    return list(np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist())


def axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": plain(title)}, **settings}


def named_axis(labels: Sequence[str], downwards: bool = False) -> dict[str, Any]:
    """Labels are put on numbered places, so that none is taken for a number or a date."""
    ends = [-0.6, len(labels) - 0.4]
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": [plain(label) for label in labels],
        "ticklabeloverflow": "allow",
        "range": ends[::-1] if downwards else ends,
        "ticks": "",
        "showgrid": False,
        "zeroline": False,
    }


def upright_height(labels: Sequence[str]) -> int:
    """What labels that stand on end add to a chart's height, so that its plot keeps its own."""
    return _LETTER_PIXELS * max(map(len, labels), default=0)


def line(name: str, colour: str, x: Any, y: Any, **settings: Any) -> dict[str, Any]:
    trace = {"name": plain(name), "x": numbers(x), "y": numbers(y), "line": {"color": colour}}
    return trace | {"mode": "lines" if len(x) > 1 else "markers"} | settings
