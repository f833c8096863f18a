"""One run against another: whether its sources are the same, and what moved."""

import hashlib
from statistics import NormalDist
from typing import Any, get_args

import fsspec
import numpy as np
import pandas as pd

from daskforest.config import (
    DataOptions,
    DecisionOptions,
    GrowthOptions,
    TrackingOptions,
    TrainOptions,
    stored_options,
)
from daskforest.errors import counted
from daskforest.evaluation.fit.curves import FitFigures, Measure
from daskforest.evaluation.held_out import HeldOut
from daskforest.runs.checkpoint import differences
from daskforest.runs.summary import Changes, Move, Origin, Summary, event_of
from daskforest.sources.files import list_files
from daskforest.sources.source import read_filters
from daskforest.sources.tables.snapshot import Snapshot
from daskforest.text import listed
from daskforest.version import __version__

_SETTINGS = (
    *DataOptions.model_fields,
    *DecisionOptions.model_fields,
    "n_estimators",
    "extra_importance",
    "oob_predictions",
)
_SETTINGS += ("tune", "select")
_CHANGED = {name: f"the {name} files changed" for name in ("data", "validation")}
_CHANGED["held_out"] = "the held-out rows changed"
_MOST_BYTES_READ = 1 << 28
_WITHOUT_EFFECT = {"out", "overwrite", *GrowthOptions.model_fields, *TrackingOptions.model_fields}


def sources(
    options: TrainOptions, data: str | Snapshot, validation: str | Snapshot | None
) -> dict[str, object]:
    """What shapes a run's files besides its origin, which covers the trees and their rows."""
    found = {name: getattr(options, name) for name in _SETTINGS}
    # Out-of-bag predictions copy id columns, which the checksum of the binned rows leaves out.
    found["data"] = _digest(data if options.oob_predictions else None)
    found["validation"] = _digest(validation)
    return found


def table_state(options: TrainOptions, data: object, found: dict[str, object]) -> str | None:
    """A digest of all that shapes a run, if the data has a log, which tells that without its rows.

    `found` are the run's `sources`.
    """
    if not isinstance(data, Snapshot):
        return None
    filters = [(f.name, f.operator, f.values) for f in read_filters(options)]  # with today's date
    settings = options.model_dump_json(exclude=_WITHOUT_EFFECT)
    state = __version__, data.digest, found["validation"], filters, settings
    return hashlib.sha256(repr(state).encode()).hexdigest()


def _digest(location: str | Snapshot | None) -> str | None:
    """Of the files' content. Large tables are judged by their files' sizes and times."""
    if location is None:
        return None
    if isinstance(location, Snapshot):
        return location.digest
    files, digest = list_files(location), hashlib.sha256()
    small = sum(file.size for file in files) <= _MOST_BYTES_READ
    for file in files:
        digest.update(repr((file.keys, file.size) if small else file).encode())
        if small:
            system, path = fsspec.core.url_to_fs(file.url)
            digest.update(system.cat_file(path))
    return digest.hexdigest()


def reasons_to_train(old: Summary, origin: Origin, now: dict[str, object]) -> list[str]:
    """What differs from a finished run, in words."""
    changed = differences(old.get("origin_before_search", old["origin"]), origin)
    before = stored_options(old.get("sources", {}))
    if old["version"] != origin["options"]["version"]:  # Its report may be another.
        changed.append(f"version was {old['version']} and is {origin['options']['version']}")
    for name, value in now.items():
        # The data has a digest only with oob_predictions, which is a change of its own.
        if before.get(name) != value and (name != "data" or (value and before.get(name))):
            changed.append(_CHANGED.get(name) or f"{name} was {before.get(name)} and is {value}")
    return changed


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
    before, now = stored_options(old["options"]), stored_options(new["options"])
    names = [name for name in TrainOptions.model_fields if name not in _WITHOUT_EFFECT]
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
