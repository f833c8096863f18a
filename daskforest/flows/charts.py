"""Charts as Markdown images that carry their own data, since the UI can reach no run folder."""

import base64
import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from daskforest.evaluation.fit.curves import Measure
from daskforest.evaluation.importance.tables import ranking_measure
from daskforest.report.drift import COLOURS, LONGEST_BAR, bar_labels
from daskforest.report.tables import MEASURES, cell_text
from daskforest.runs.history import PastRun

_MOST_BARS = 20
_LONGEST_LABEL = 32
_LINES = {"All": "Training rows", "Oob": "Out of bag", "Valid": "Validation"}
_MARKS = {"Completed": "oC0", "Rejected": "XC3", "Unpromoted": "sC1"}
# Users' text is no formula, and is left to the browser, which has fonts for every script.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "date.converter": "concise",
}


def importance_chart(importance: pd.DataFrame) -> str:
    top = importance.head(_MOST_BARS)
    column = ranking_measure(importance)
    labels = [_shortened(cell_text(name)) for name in top["Variable"]]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.5, 0.9 + 0.22 * len(top)), layout="constrained")
        axes = figure.subplots()
        errors = top["UnbiasedSE"].fillna(0) if column == "Unbiased" else None
        axes.barh(range(len(top)), top[column], xerr=errors, tick_label=labels)
        axes.invert_yaxis()
        axes.set_xlabel(f"Loss reduction ({column})")
        return _image(figure, "Importance of the leading inputs")


def fit_chart(fit: pd.DataFrame) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.5, 3), layout="constrained")
        axes = figure.subplots()
        for rows, label in _LINES.items():
            errors = fit.get(f"Pred{rows}")
            if errors is not None and errors.notna().any():
                axes.plot(fit["NTrees"], errors, label=label, marker="." if len(fit) < 30 else "")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Trees", ylabel="Average square error")
        axes.legend(frameon=False)
        return _image(figure, "Error by number of trees")


def history_chart(runs: Sequence[PastRun], measure: Measure) -> str:
    table = pd.DataFrame(runs).assign(error=[run.fit[measure] for run in runs])
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        errors, rows = figure.subplots(2, sharex=True, height_ratios=[2, 1])
        served = table[table["outcome"].isin(["Completed", ""])]
        errors.plot(served["started"], served["error"], color="0.75")
        for outcome, part in table.groupby("outcome"):
            for axes, column in ((errors, "error"), (rows, "rows")):
                mark = _MARKS.get(outcome, "oC7")
                axes.plot(part["started"], part[column], mark, label=outcome or "Not recorded")
        errors.set_ylabel(MEASURES[measure])
        figure.legend(handles=rows.lines, frameon=False, loc="outside upper right", ncols=4)
        rows.set(xlabel="Started (UTC)", ylabel="Rows used", ylim=(0, 1.2 * table["rows"].max()))
        rows.yaxis.set_major_formatter("{x:,.0f}")
        return _image(figure, "Error and rows by run")


def drift_chart(table: pd.DataFrame, limit: float) -> str:
    top = table.head(_MOST_BARS)
    labels = [_shortened(cell_text(name)) for name in top["Input"]]
    lengths, colours = top["PSI"].clip(upper=LONGEST_BAR), top["State"].map(COLOURS)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(7.5, 0.9 + 0.22 * len(top)), layout="constrained")
        axes = figure.subplots()
        axes.axvline(limit, color="0.6", linestyle=":", zorder=0)
        bars = axes.barh(range(len(top)), lengths, color=colours, tick_label=labels)
        axes.bar_label(bars, bar_labels(top), padding=3)
        axes.invert_yaxis()
        axes.set(xlabel=f"PSI, up to {LONGEST_BAR:g}", xlim=(0, 1.3 * LONGEST_BAR))
        axes.set_xticks([LONGEST_BAR * quarters / 4 for quarters in range(5)])
        return _image(figure, "Drift of the inputs")


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _image(figure: Figure, title: str) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, format="svg", facecolor="white")
    return f"![{title}](data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()})"
