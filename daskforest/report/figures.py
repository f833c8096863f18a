"""The page's charts, as the JSON that plotly.js draws. assets/report.js has their common style."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from daskforest.binning.schema import Input, NumericInput, Schema
from daskforest.evaluation.curves import FitFigures, Measure
from daskforest.report.summary import Pruning
from daskforest.report.tables import HELD_OUT, MEASURES, cell_text
from daskforest.report.values import value_text
from daskforest.sources.columns import Kind

Figure = dict[str, Any]

TOP_INPUTS = 20
MOST_CLASSES = 40
_CLASSES_WITH_COUNTS = 8
_MOVING_CLASSES = 3
_PREFIXES: dict[Measure, str] = {
    "average_square_error": "Pred",
    "misclassification": "Misc",
    "log_loss": "LogLoss",
}
_MOST_POINTS = 500
_LONGEST_TICK = 40
_BLUE, _ORANGE, _GREY = "#1f5fa8", "#d9730d", "#8a94a3"
_COLOURS = {HELD_OUT["oob"]: _BLUE, HELD_OUT["validation"]: _ORANGE}
CLASS_COLOURS = (_BLUE, _ORANGE, "#1b8a6b", "#b4478f", "#5cb3e4")


def _label(text: str, most: int = 80) -> str:
    """Users' text for Plotly, which would act on tags. It must not go into a hovertemplate."""
    text = cell_text(text)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
    return html.escape(text, quote=False)


def _numbers(values: Any) -> list[Any]:
    """JSON has no NaN, and Plotly leaves a gap for null."""
    array = np.asarray(values, float)
    return list(np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist())


def _named_axis(names: Sequence[str], most: int = 28) -> dict[str, Any]:
    """Names are put on numbered places, so that none is taken for a number, a date or another."""
    while len({_label(name, most) for name in names}) < len(set(names)) and most < _LONGEST_TICK:
        most += 2
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [_label(name, most) for name in names],
        "ticklabeloverflow": "allow",
        "range": [-0.6, len(names) - 0.4],
        "ticks": "",
        "showgrid": False,
        "zeroline": False,
    }


def _axis(title: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **settings}


def _line(name: str, colour: str, x: Any, y: Any, **settings: Any) -> dict[str, Any]:
    trace = {"name": name, "x": _numbers(x), "y": _numbers(y), "line": {"color": colour}}
    return trace | {"mode": "lines" if len(x) > 1 else "markers"} | settings


def _guide(name: str, x: Sequence[float], y: Sequence[float]) -> dict[str, Any]:
    line = {"color": _GREY, "dash": "dot", "width": 1.5}
    return _line(name, _GREY, x, y, line=line, hoverinfo="skip")


def _by_input(trace: dict[str, Any], names: Sequence[str], title: str) -> Figure:
    layout = {
        "height": 80 + 24 * max(len(names), 4),
        "xaxis": _axis(title),
        "yaxis": _named_axis(names) | {"range": [len(names) - 0.4, -0.6]},
        "showlegend": False,
    }
    return {"data": [trace | {"y": list(range(len(names))), "orientation": "h"}], "layout": layout}


def importance_bars(top: pd.DataFrame, measure: str) -> Figure:
    names = top["Variable"].tolist()
    bars = {
        "type": "bar",
        "x": _numbers(top[measure]),
        "marker": {"color": "#5b93d1"},
        "customdata": [_label(name) for name in names],
        "hovertemplate": "%{customdata}: %{x:.4g}<extra></extra>",
    }
    if measure == "Unbiased" and top["UnbiasedSE"].notna().any():
        errors = _numbers(2 * top["UnbiasedSE"])
        bars["error_x"] = {"array": errors, "color": "#1b2430", "thickness": 1.2, "width": 3}
    return _by_input(bars, names, measure)


def importance_spread(by_tree: pd.DataFrame, names: Sequence[str], measure: str) -> Figure:
    chosen = by_tree.loc[by_tree["Variable"].isin(names), ["Variable", measure]]
    shares = {"lowerfence": 0.05, "q1": 0.25, "median": 0.5, "q3": 0.75, "upperfence": 0.95}
    quantiles = chosen.groupby("Variable")[measure].quantile(list(shares.values())).unstack()
    boxes = {key: _numbers(quantiles.loc[names, share]) for key, share in shares.items()}
    style = {"line": {"color": _BLUE, "width": 1.3}, "fillcolor": "#d5e4f5", "hoverinfo": "x"}
    return _by_input({"type": "box", **boxes, **style}, names, f"{measure}, in single trees")


def error_by_trees(fit: pd.DataFrame, baseline: FitFigures) -> dict[str, Figure]:
    """A chart for each measure, under its title."""
    fit = fit.iloc[np.unique(np.linspace(0, len(fit) - 1, _MOST_POINTS).round().astype(int))]
    sets = {"All": "Training", "Oob": HELD_OUT["oob"], "Valid": HELD_OUT["validation"]}
    figures, trees = {}, fit["NTrees"]
    for key, prefix in _PREFIXES.items():
        if (level := baseline.get(key)) is None:
            continue
        lines = [
            _line(name, _COLOURS.get(name, "#a9c3e2"), trees, fit[column])
            for suffix, name in sets.items()
            if (column := prefix + suffix) in fit and fit[column].notna().any()
        ]
        x_axis = _axis("Trees", dtick=1) if len(trees) < 8 else _axis("Trees")
        layout = {"xaxis": x_axis, "yaxis": {"rangemode": "tozero"}, "hovermode": "x"}
        guide = _guide("Baseline", [0, trees.iloc[-1]], [level, level])
        figures[MEASURES[key]] = {"data": [*lines, guide], "layout": layout}
    return figures


def event_curves(fits: Mapping[str, Mapping[str, Any]]) -> dict[str, Figure]:
    """ROC, lift and calibration, for the sets of rows that hold both of two classes."""
    fits = {name: fit for name, fit in fits.items() if "roc" in fit}
    if not fits:
        return {}

    def lines(curve: str, x: str, y: str, **settings: Any) -> list[dict[str, Any]]:
        return [
            _line(name, _COLOURS[name], fit[curve][x], fit[curve][y], **settings)
            for name, fit in fits.items()
        ]

    def figure(data: list[dict[str, Any]], x: str, y: str, y_format: str = "~%") -> Figure:
        y_axis = _axis(y, tickformat=y_format, hoverformat=f".3{y_format}", rangemode="tozero")
        x_axis = _axis(x, tickformat="~%", hoverformat=".3~%", rangemode="tozero")
        return {"data": data, "layout": {"xaxis": x_axis, "yaxis": y_axis}}

    top = max(max(fit["calibration"]["predicted"]) for fit in fits.values())
    roc = [*lines("roc", "false_positive", "true_positive"), _guide("Chance", [0, 1], [0, 1])]
    lift = [*lines("lift", "depth", "lift"), _guide("Chance", [0, 1], [1, 1])]
    calibration = lines("calibration", "predicted", "observed", mode="lines+markers")
    calibration.append(_guide("Perfect", [0, top], [0, top]))
    return {
        "roc": figure(roc, "False positive rate", "True positive rate"),
        "lift": figure(lift, "Share of rows, highest scores first", "Lift", "~f"),
        "calibration": figure(calibration, "Predicted probability", "Observed share"),
    }


def confusion(classes: Sequence[str], fit: FitFigures) -> Figure:
    counts = np.array(fit["confusion"])
    sizes = counts.sum(axis=1, keepdims=True)
    kept = np.sort(np.argsort(-sizes[:, 0], kind="stable")[:MOST_CLASSES])
    cells, names = np.ix_(kept, kept), [classes[index] for index in kept]
    labels, few = [_label(name) for name in names], len(kept) <= _CLASSES_WITH_COUNTS
    heatmap = {
        "type": "heatmap",
        "z": _numbers((counts / np.where(sizes > 0, sizes, 1))[cells]),
        "text": [[f"{n:,.0f}" if n >= 100 else f"{n:.3g}" for n in row] for row in counts[cells]],
        "customdata": [[f"{actual}, predicted {other}" for other in labels] for actual in labels],
        "hovertemplate": "%{customdata}: %{text} (%{z:.1%})<extra></extra>",
        "texttemplate": "%{text}<br>%{z:.0%}" if few else "",
        "textfont": {"size": 13},
        "colorscale": [[0, "#f7f9fc"], [0.15, "#cfe0f3"], [0.65, "#86b1e0"], [1, _BLUE]],
        "zmin": 0,
        "zmax": 1,
        "showscale": not few,
        "colorbar": {"tickformat": "~%", "thickness": 10, "outlinewidth": 0},
        "xgap": 1,
        "ygap": 1,
    }
    layout = {
        "height": 150 + (50 if few else 15) * len(kept),
        "xaxis": _axis("Predicted", **_named_axis(names, 18)),
        "yaxis": _axis("Actual", **_named_axis(names, 18)) | {"range": [len(kept) - 0.4, -0.6]},
    }
    return {"data": [heatmap], "layout": layout}


def alpha_path(pruning: Pruning) -> Figure:
    path, rows = pruning["path"], HELD_OUT[pruning["chosen_on"]]
    leaves, errors = path["leaves"], path["average_square_error"]
    best = path["alpha"].index(pruning["alpha"])
    hover = {
        "customdata": path["alpha"],
        "hovertemplate": "α = %{customdata:.3g}<br>%{x:,} leaves<br>%{y:.5g}<extra></extra>",
    }
    ring = {"size": 14, "symbol": "circle-open", "color": "#1b2430", "line": {"width": 2}}
    data = [
        _line(rows, _COLOURS[rows], leaves, errors, mode="lines+markers", **hover),
        _line("Chosen", _GREY, [leaves[best]], [errors[best]], marker=ring, hoverinfo="skip"),
    ]
    x_axis = _axis("Leaves in the forest", tickformat=",d")
    if leaves[0] >= 100 * leaves[-1]:
        x_axis |= {"type": "log", "dtick": 1}
    y_axis = _axis(MEASURES["average_square_error"])
    return {"data": data, "layout": {"xaxis": x_axis, "yaxis": y_axis}}


def dependence(schema: Schema, records: Sequence[Mapping[str, Any]]) -> dict[str, Figure]:
    """A chart under each input's name, all on one scale."""
    if not records:
        return {}
    labels = schema.target.labels or (schema.target.name,)
    chosen = [(record, _outputs_to_show(record["predictions"])) for record in records]
    shown = np.concatenate([np.take(r["predictions"], outputs, 1).ravel() for r, outputs in chosen])
    margin = 0.08 * (np.ptp(shown) or abs(shown.max()) or 1)
    y_axis: dict[str, Any] = {"range": [shown.min() - margin, shown.max() + margin]}
    y_axis |= {"tickformat": "~%", "hoverformat": ".3~%"} if schema.target.labels else {}
    columns = dict(zip(schema.names, schema.inputs, strict=True))
    charts = {}
    for record, outputs in chosen:
        series = {output: _label(labels[output], 18) for output in outputs}
        charts[record["name"]] = _dependence(columns[record["name"]], record, series, y_axis)
    return charts


def _outputs_to_show(predictions: list[list[float]]) -> list[int]:
    """The event of two classes, all of a few, and of many those that the input moves most."""
    swings = np.ptp(predictions, axis=0)
    if len(swings) > len(CLASS_COLOURS):
        return [int(output) for output in np.argsort(-swings, kind="stable")[:_MOVING_CLASSES]]
    return [1] if len(swings) == 2 else list(range(len(swings)))


def _dependence(
    column: Input, record: Mapping[str, Any], series: Mapping[int, str], y_axis: dict[str, Any]
) -> Figure:
    values = [value for value in record["values"] if value is not None]
    places, x_axis, texts = _dependence_axis(column, values)
    mode = "markers" if "range" in x_axis else "lines+markers"
    layout = {"xaxis": x_axis, "yaxis": y_axis, "showlegend": len(series) > 1}
    data, predictions = [], np.array(record["predictions"])
    for (output, name), colour in zip(series.items(), CLASS_COLOURS, strict=False):
        means = predictions[:, output]
        style = {
            "legendgroup": str(output),
            "marker": {"size": 9 if mode == "markers" else 5},
            "hovertemplate": "%{customdata}: %{y}"
            + ("<extra></extra>" if len(series) == 1 else ""),
        }
        present = {"mode": mode, "customdata": [_label(text) for text in texts]}
        data.append(_line(name, colour, places, means[: len(values)], **style | present))
        if len(means) > len(values):
            apart = {"xaxis": "x2", "showlegend": False, "customdata": ["missing"]}
            style["marker"] = {"size": 8, "symbol": "diamond"}
            data.append(_line(name, colour, [0], means[-1:], **style | apart))
            x_axis["domain"] = [0, 0.82]
            layout["xaxis2"] = _named_axis(["missing"]) | {"domain": [0.88, 1], "anchor": "y"}
    return {"data": data, "layout": layout}


def _dependence_axis(column: Input, values: list[Any]) -> tuple[Any, dict[str, Any], list[str]]:
    """The places of the values, their axis, and their spellings."""
    if not isinstance(column, NumericInput):
        return range(len(values)), _named_axis(values, 14), values
    if len(column.edges) < 2:  # The model knows only which side of its one edge a value is on.
        edges = [value_text(column.kind, edge) for edge in column.edges]
        texts = [f"{sign} {edge}" for edge in edges for sign in "≤>"] or ["present"] * len(values)
        return range(len(values)), _named_axis(texts[: len(values)]), texts
    if column.kind == Kind.NUMBER:
        return values, {"zeroline": False}, [f"{value:.6g}" for value in values]
    shares = [0.2, 0.8] if column.kind == Kind.TIMESTAMP else [0.1, 0.5, 0.9]
    ticks = np.quantile([values[0], values[-1]], shares).round().tolist()
    axis = {"tickvals": ticks, "ticktext": [value_text(column.kind, tick) for tick in ticks]}
    return values, axis | {"zeroline": False}, [value_text(column.kind, v) for v in values]


def fit_by_segment(table: pd.DataFrame) -> dict[str, Figure]:
    """Of an evaluation: under its title, a chart of each leading measure and of the differences."""
    table = table[table["Segment"] != ""]
    segments = table["Segment"].unique().tolist()
    x_axis = _named_axis(segments) | {"showticklabels": len(segments) <= MOST_CLASSES}
    titles = {str(key): MEASURES[key] for key in ("auc", "rmse", "average_square_error")}
    titles["difference"] = "Average square error less the first model's, ± 2 standard errors"
    charts = {}
    for key in (key for key in titles if key in table and table[key].notna().any()):
        data = []
        for place, (name, own) in enumerate(table.groupby("Model", sort=False)):
            colour, hover = CLASS_COLOURS[place % len(CLASS_COLOURS)], list(map(_label, segments))
            line = _line(_label(name, 40), colour, range(len(own)), own[key], mode="markers")
            line |= {"customdata": hover, "hovertemplate": "%{customdata}: %{y:.4g}<extra></extra>"}
            if key == "difference":
                line["error_y"] = {"array": _numbers(2 * own["difference_se"]), "thickness": 1}
            if own[key].notna().any():
                data.append(line | {"marker": {"size": 8, "color": colour}})
        charts[titles[key]] = {"data": data, "layout": {"xaxis": x_axis, "showlegend": True}}
    return charts
