"""What a report shows of a backtest."""

import pandas as pd

from daskforest.evaluation.fit.curves import Measure
from daskforest.report.plotting import GREY, Figure, axis, colour, line, named_axis, plain
from daskforest.report.tables import MEASURES, aligned
from daskforest.runs.summary import Backtest, PeriodRecord


def _baseline(period: PeriodRecord) -> dict[str, float]:
    figures = {
        name: value for name, value in period["baseline"].items() if isinstance(value, float)
    }
    if "rmse" in period["fit"]:
        figures["rmse"] = figures["average_square_error"] ** 0.5
    return figures


def backtest_file(backtest: Backtest) -> pd.DataFrame:
    """backtest.csv"""
    return pd.DataFrame(
        {"period": number, "first": period["first"], "last": period["last"], "rows": period["rows"]}
        | period["fit"]
        | {f"baseline_{name}": value for name, value in _baseline(period).items()}
        for number, period in enumerate(backtest["periods"], 1)
    )


def _span(period: PeriodRecord) -> str:
    return " to ".join(dict.fromkeys([period["first"], period["last"]]))


def _error(backtest: Backtest) -> Measure:
    return "rmse" if "rmse" in backtest["periods"][0]["fit"] else "average_square_error"


def periods_table(backtest: Backtest) -> pd.DataFrame:
    error = _error(backtest)
    titles = {"period": "Period", "rows": "Rows", error: MEASURES[error]}
    titles |= {f"baseline_{error}": "Baseline", "auc": MEASURES["auc"], "r2": MEASURES["r2"]}
    table = backtest_file(backtest).assign(period=list(map(_span, backtest["periods"])))
    return aligned(table[[name for name in titles if name in table]].rename(columns=titles))


def error_by_period(backtest: Backtest) -> Figure:
    error = _error(backtest)
    periods = backtest["periods"]
    places = range(len(periods))
    style = {
        "mode": "lines+markers",
        "marker": {"size": 8},
        "customdata": [plain(_span(period)) for period in periods],
        "hovertemplate": "%{customdata}: %{y:.4g}<extra></extra>",
    }
    forest = line(
        "Forest", colour(2), places, [period["fit"][error] for period in periods], **style
    )
    baseline = line("Baseline", GREY, places, [_baseline(p)[error] for p in periods], **style)
    starts = named_axis([period["first"] for period in periods])
    layout = {
        "xaxis": starts | axis("Start of the period"),
        "yaxis": axis(MEASURES[error], rangemode="tozero"),
    }
    return {"data": [forest, baseline], "layout": layout}
