"""One run against another: what moved."""

from statistics import NormalDist
from typing import Any, get_args

import numpy as np
import pandas as pd

from daskforest.config import Shapes, TrainOptions
from daskforest.errors import counted
from daskforest.evaluation.fit.curves import FitFigures, Measure
from daskforest.evaluation.held_out import HeldOut
from daskforest.runs.summary import Changes, Move, Summary, event_of
from daskforest.text import listed


def changes(
    name: str,
    old: Summary,
    old_importance: pd.DataFrame,
    new: Summary,
    importance: pd.DataFrame,
    rescored: FitFigures | str,
) -> Changes:
    """`rescored` is the old model's fit on the new run's validation rows, or why there is none."""
    before, now, rows = _fits(old, new, rescored)
    measures: tuple[Measure, ...] = get_args(Measure)
    fit: dict[Measure, list[float | None]] = {
        key: [before[key], now[key]]
        for key in measures
        if None not in (before.get(key), now.get(key))
    }
    if event_of(old) != event_of(new):
        fit.pop("average_precision", None)
    if fit and new.get("calibrated_on"):
        rows += " The new model's calibration was fitted on its rows, which flatters it slightly."
    if fit and old["classes"] and new["classes"]:
        # It is a mean over classes, so one row of a new class would otherwise lower it.
        scale = len(old["classes"]) / len(new["classes"])
        fit["average_square_error"][0] = before["average_square_error"] * scale
    found = Changes(
        previous=name, rows=[old["rows_used"], new["rows_used"]], fit=fit, importance=[]
    )
    found["fit_rows"], found["same_rows"] = rows, not isinstance(rescored, str)
    alike = predict_the_same(old, new) and old.get("unbiased_formula") == new["unbiased_formula"]
    if alike and all(table["Unbiased"].notna().any() for table in (old_importance, importance)):
        found["importance"], found["importance_rule"] = moved_inputs(old_importance, importance)
    return found


def changed_options(old: Summary, new: Summary) -> dict[str, tuple[Any, Any]]:
    """Before and now, of those that shape a run's files."""
    before, now = old["options"], new["options"]
    names = TrainOptions.shaping(Shapes.TREES, Shapes.FILES)
    return {name: (before[name], now[name]) for name in names if before[name] != now[name]}


def predict_the_same(old: Summary, new: Summary) -> bool:
    return (old["target"], old["task"]) == (new["target"], new["task"])


def _fits(
    old: Summary, new: Summary, rescored: FitFigures | str
) -> tuple[FitFigures, FitFigures, str]:
    """The figures to compare, and a sentence on their rows."""
    if not isinstance(rescored, str):
        rows = counted(new["validation_rows"], "validation row")
        return rescored, new["validation"] or {}, f"Both models are scored on the same {rows}."
    kinds: dict[HeldOut, str] = {"validation": "validation", "oob": "out-of-bag"}
    for kind, words in kinds.items():
        if (before := old[kind]) and (now := new[kind]) and predict_the_same(old, new):
            own = f"Each model has the error that it recorded on its own {words} rows"
            return before, now, f"{own}, since {rescored}. So the rows differ too."
    return {}, {}, "The two runs have another target or task, or other kinds of held-out rows."


def changed_classes(old: Summary, new: Summary) -> str | None:
    if old["target"] != new["target"] or old["classes"] == new["classes"]:
        return None
    before, now = (listed(s["classes"]) if s["classes"] else "numbers" for s in (old, new))
    return (
        f'The target "{new["target"]}" held {before} and now holds {now}. That changes the scored '
        "columns, and the scale of the average square error."
    )


def moved_inputs(before: pd.DataFrame, now: pd.DataFrame) -> tuple[list[Move], str]:
    """Those whose Unbiased moved by more than chance, and the rule. An absent input has 0."""
    old, new = _errors(before).align(_errors(now), "outer", axis=0, fill_value=0)
    noise = 2 * np.hypot(old["trees"], new["trees"])
    rule = "by more than two standard errors over trees, which leave out the error of sampling"
    if known := [table["sampling"] for table in (old, new) if "sampling" in table]:
        # With all inputs together, chance passes this in 1 comparison of 20.
        errors = NormalDist().inv_cdf(1 - 0.025 / len(old))
        noise = np.maximum(noise, errors * np.hypot(known[0], known[-1]))
        rule = "beyond both the error over trees and the error of sampling"
    move = (new["value"] - old["value"]).abs()
    order = move[move > noise].sort_values(ascending=False, kind="stable").index
    pairs = zip(order, old["value"][order].tolist(), new["value"][order].tolist(), strict=True)
    return [{"name": name, "before": first, "now": last} for name, first, last in pairs], rule


def _errors(importance: pd.DataFrame) -> pd.DataFrame:
    table = importance.set_index("Variable")
    errors = pd.DataFrame({"value": table["Unbiased"], "trees": table["UnbiasedSE"]})
    if "UnbiasedZ" in table:
        errors["sampling"] = table["Unbiased"] / table["UnbiasedZ"].replace(0, np.nan)
    return errors.fillna(0)
