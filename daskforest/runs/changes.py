"""One run against another: what moved."""

from collections.abc import Iterable, Iterator, Mapping
from statistics import NormalDist
from types import MappingProxyType
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from daskforest.config import Shapes, TrainOptions
from daskforest.evaluation.fit.curves import Measure
from daskforest.evaluation.fit.skill import SkillSums
from daskforest.evaluation.held_out import ROW_NAMES, HeldOut
from daskforest.runs.summary import Changes, Move, Summary, leading_rows
from daskforest.text import counted, listed

# The options that decide which rows judge a model, and so what its figures stand for.
_JUDGED_BY: dict[HeldOut, tuple[str, ...]] = {
    "validation": ("group", "time"),
    "backtest": ("group", "time"),
    "oob": ("group",),
}
# How far below its recorded error, as a share, a model's error is a sign that it knows the rows.
_NARROWEST_MARGIN = 0.1
_WIDEST_MARGIN = 0.5


class Rescored(NamedTuple):
    """An earlier model on a later run's validation rows, or else on its training rows."""

    unfit: str | None  # why the figures cannot be compared with the later run's
    figures: Mapping[str, float] = MappingProxyType({})
    classes: int = 0  # of both models, over which the average square error is a mean
    skill: SkillSums | None = None


def changes_since(
    name: str,
    old: Summary,
    old_importance: pd.DataFrame,
    new: Summary,
    importance: pd.DataFrame,
    rescored: Rescored,
) -> Changes:
    """What has moved since the run `name`."""
    fit, rows = _compared_fit(old, new, rescored)
    if old["event"] != new["event"]:
        fit.pop("average_precision", None)
    if fit and new.get("calibrated_on"):
        rows += " The new model's calibration was fitted on its rows, which flatters it slightly."
    changes = Changes(
        previous=name,
        rows=[old["rows_used"], new["rows_used"]],
        fit=fit,
        fit_rows=rows,
        same_rows=rescored.unfit is None,
        importance=[],
    )
    if rescored.skill is not None:
        changes["correlation"] = rescored.skill.figures()["correlation"]
        changes["reversed"] = rescored.skill.is_reversed
    alike = predict_the_same(old, new) and old.get("unbiased_formula") == new["unbiased_formula"]
    if alike and all(table["Unbiased"].notna().any() for table in (old_importance, importance)):
        changes["importance"], changes["importance_rule"] = moved_inputs(old_importance, importance)
    return changes


def judging_rows(summary: Summary) -> HeldOut:
    """The rows by which the gate judges a run: those that lead its report, unless they are few."""
    if "validation_shortfall" in summary and summary["oob"]:
        return "backtest" if summary["backtest"] else "oob"
    return leading_rows(summary)


def comparable_rows(
    old: Summary, new: Summary, kinds: Iterable[HeldOut] = ("validation", "backtest", "oob")
) -> HeldOut | None:
    """The first kind of held-out rows on which the old run's recorded figures are a fair bar."""
    if not predict_the_same(old, new) or _is_flattered(old, new):
        return None
    for kind in kinds:
        alike = all(old["options"][name] == new["options"][name] for name in _JUDGED_BY[kind])
        judged = kind == "oob" or judging_rows(old) == judging_rows(new) == kind
        copied = kind == "oob" and old["copied_share"] and not new["copied_share"]
        if old[kind] and new[kind] and alike and judged and not copied:
            return kind
    return None


def _is_flattered(old: Summary, new: Summary) -> bool:
    """Whether the old run's figures came from a leak: of its rows, or into an input now gone."""
    inputs = {column["name"] for column in new["inputs"]}
    gone = not inputs.issuperset(old["lone_predictors"])
    return bool(old.get("validation_overlap")) or gone


def is_far_below_recorded(figures: Mapping[str, float], old: Summary) -> bool:
    """Whether a model fits some rows so much better than its held-out ones that it knows them."""
    rows = judging_rows(old)
    recorded = (old[rows] or {}).get("average_square_error", 0)
    skill = old["skill"].get(rows)
    margin = _WIDEST_MARGIN
    if skill and "relative_errors" in skill:
        noise = 2 * skill["relative_errors"]["average_square_error"]
        margin = min(max(noise, _NARROWEST_MARGIN), _WIDEST_MARGIN)
    return figures["average_square_error"] < (1 - margin) * recorded


def changed_options(old: Summary, new: Summary) -> dict[str, tuple[Any, Any]]:
    """Before and now, of those that shape a run's files."""
    before, now = old["options"], new["options"]
    names = TrainOptions.shaping(Shapes.TREES, Shapes.FILES)
    return {name: (before[name], now[name]) for name in names if before[name] != now[name]}


def predict_the_same(old: Summary, new: Summary) -> bool:
    return (old["target"], old["task"]) == (new["target"], new["task"])


def _compared_fit(
    old: Summary, new: Summary, rescored: Rescored
) -> tuple[dict[Measure, list[float | None]], str]:
    """Each measure before and now, and a sentence on their rows."""
    before: Mapping[str, Any]
    if rescored.unfit is None:
        before = rescored.figures
        now = new["validation"] or {}
        classes = rescored.classes
        count = counted(new["validation_rows"], "validation row")
        rows = f"Both models are scored on the same {count}."
    elif kind := comparable_rows(old, new):
        before = old[kind] or {}
        now = new[kind] or {}
        classes = len(old["classes"] or ())
        rows = (
            f"Each model has the error that it recorded on its own {ROW_NAMES[kind]} rows, since "
            f"{rescored.unfit}. So the rows differ too."
        )
    elif predict_the_same(old, new) and _is_flattered(old, new):
        return {}, "The errors are not compared, since a leak flattered the earlier model's."
    else:
        return {}, "The two runs have another target or task, or other kinds of held-out rows."
    measures: tuple[Measure, ...] = get_args(Measure)
    pairs = {key: [before.get(key), now.get(key)] for key in measures}
    fit = {key: pair for key, pair in pairs.items() if not pd.isna(pair).any()}
    if new["classes"]:
        # It is a mean over classes, so one row of a new class would otherwise lower it.
        scale = classes / len(new["classes"])
        fit["average_square_error"][0] = before["average_square_error"] * scale
    return fit, rows


def changed_classes(old: Summary, new: Summary) -> Iterator[str]:
    """A warning, if the same target now holds other classes."""
    if old["target"] == new["target"] and old["classes"] != new["classes"]:
        before, now = (listed(s["classes"]) if s["classes"] else "numbers" for s in (old, new))
        yield (
            f'The target "{new["target"]}" held {before} and now holds {now}. That changes the '
            "scored columns, and the scale of the average square error."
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
