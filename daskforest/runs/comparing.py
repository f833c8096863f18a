"""One run against another: whether its sources are the same, what moved, and the quality gate."""

import hashlib

import fsspec
import numpy as np
import pandas as pd

from daskforest.bags.choice import bag_scheme
from daskforest.binning.advice import listed
from daskforest.config import DataOptions, PromotionOptions, TrainOptions, stored_options
from daskforest.errors import InputError
from daskforest.evaluation.curves import FitFigures
from daskforest.monitor import Monitor
from daskforest.report.summary import Changes, HeldOut, Move, Origin, Summary
from daskforest.report.tables import MEASURES
from daskforest.runs.checkpoint import differences
from daskforest.sources.files import list_files

_SETTINGS = (*DataOptions.model_fields, "n_estimators", "extra_importance", "oob_predictions")
_MOST_BYTES_READ = 1 << 28
_TASKS = {"rmse": "regression", "misclassification": "classification", "log_loss": "classification"}
_ROWS = {"oob": "out of bag", "validation": "on validation rows"}


def sources(options: TrainOptions) -> dict[str, object]:
    """What shapes a run's files besides its origin, which covers the trees and their rows."""
    found = {name: getattr(options, name) for name in _SETTINGS}
    # Out-of-bag predictions copy id columns, which the checksum of the binned rows leaves out.
    found["data"] = _digest(options.data if options.oob_predictions else None)
    found["validation"] = _digest(options.validation)
    return found


def _digest(location: str | None) -> str | None:
    """Of the files' content. Large tables are judged by their files' sizes and times."""
    if location is None:
        return None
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
    changed, before = differences(old["origin"], origin), stored_options(old.get("sources", {}))
    if old["version"] != origin["options"]["version"]:  # Its report may be another.
        changed.append(f"version was {old['version']} and is {origin['options']['version']}")
    for name, value in now.items():
        # The data has a digest only with oob_predictions, which is a change of its own.
        if before.get(name) != value and (name != "data" or (value and before.get(name))):
            files = name in ("data", "validation")
            words = f"{name} was {before.get(name)} and is {value}"
            changed.append(f"the {name} files changed" if files else words)
    return changed


def changes(
    name: str, old: Summary, old_importance: pd.DataFrame, new: Summary, importance: pd.DataFrame
) -> Changes:
    rows = _shared_rows(old, new, ("oob", "validation"))
    before, now = ((summary[rows] if rows else None) or FitFigures() for summary in (old, new))
    measures = [key for key in MEASURES if None not in (before.get(key), now.get(key))]
    return {
        "previous": name,
        "rows": [old["rows_used"], new["rows_used"]],
        "fit": {key: [before[key], now[key]] for key in measures},
        "importance": moved_inputs(old_importance, importance),
    }


def changed_classes(old: Summary, new: Summary) -> str | None:
    if old["target"] != new["target"] or old["classes"] == new["classes"]:
        return None
    before, now = (listed(s["classes"]) if s["classes"] else "numbers" for s in (old, new))
    return (
        f'The target "{new["target"]}" held {before} and now holds {now}. That changes the scored '
        "columns, and the scale of the average square error."
    )


def moved_inputs(before: pd.DataFrame, now: pd.DataFrame) -> list[Move]:
    """Those whose Unbiased moved by more than two standard errors. An absent input has 0."""
    columns = ["Variable", "Unbiased", "UnbiasedSE"]
    if before["Unbiased"].isna().all() or now["Unbiased"].isna().all():
        return []
    both = before[columns].merge(now[columns], "outer", "Variable").set_index("Variable").fillna(0)
    move = (both["Unbiased_y"] - both["Unbiased_x"]).abs()
    noise = 2 * np.hypot(both["UnbiasedSE_x"], both["UnbiasedSE_y"])
    order = move[move > noise].sort_values(ascending=False, kind="stable").index
    return [
        {"name": name, "before": float(old), "now": float(new)}
        for name, old, new in both.loc[order, ["Unbiased_x", "Unbiased_y"]].itertuples()
    ]


def _shared_rows(old: Summary, new: Summary, kinds: tuple[HeldOut, ...]) -> HeldOut | None:
    """The first kind of held-out rows on which the two runs measured the same thing."""
    if (old["target"], old["task"]) != (new["target"], new["task"]):
        return None
    return next((kind for kind in kinds if old[kind] and new[kind]), None)


def check_gate(gate: PromotionOptions, options: TrainOptions) -> None:
    bounded = gate.max_error is not None or gate.max_error_increase is not None
    if bounded and not bag_scheme(options).leaves_rows_out and not options.validation:
        raise InputError(
            "The quality gate needs rows that the trees do not see. Set validation, or lower "
            "max_samples."
        )
    if bounded and options.task not in (None, _TASKS.get(gate.gate_measure, options.task)):
        raise InputError(f"A {options.task} has no {gate.gate_measure}. Set another gate_measure.")


def rejection(
    gate: PromotionOptions, new: Summary, current: Summary | None, monitor: Monitor
) -> str | None:
    """Why a run may not become the current model."""
    if gate.max_error is None and gate.max_error_increase is None:
        return None
    # One stray value in the target can do this, and the errors could not be compared.
    flipped = current and current["target"] == new["target"] and current["task"] != new["task"]
    if flipped and not new["options"]["task"]:
        return f"the data now makes it a {new['task']}; set task if that is meant"
    measure = gate.gate_measure
    rows: HeldOut = "validation" if new["validation"] else "oob"
    error = (new[rows] or {}).get(measure)
    if error is None:
        return f"this {new['task']} run has no {measure} {_ROWS[rows]}; set another gate_measure"
    if gate.max_error is not None and not error <= gate.max_error:
        return f"{measure} {_ROWS[rows]} is {error:.6g}, above max_error = {gate.max_error:g}"
    if gate.max_error_increase is None or current is None:
        return None
    shared = _shared_rows(current, new, ("validation", "oob"))
    if shared is None:
        monitor.warn(
            "max_error_increase does not apply: the current model has another target or task, or "
            "was measured on other kinds of rows."
        )
        return None
    before, error = ((summary[shared] or {})[measure] for summary in (current, new))
    if measure == "average_square_error" and new["classes"]:
        # It is a mean over classes, so one row of a new class would otherwise lower it.
        before *= len(current["classes"] or ()) / len(new["classes"])
    if error <= before * (1 + gate.max_error_increase):
        return None
    return (
        f"{measure} {_ROWS[shared]} rose from {before:.6g} to {error:.6g}, by more than "
        f"max_error_increase = {gate.max_error_increase:g} allows"
    )
