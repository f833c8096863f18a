"""The quality gate: whether a scheduled run may become the current model."""

import base64

import numpy as np

from daskforest.bags import has_unseen_rows
from daskforest.binning import repeats
from daskforest.binning.profile import Profile
from daskforest.config import PromotionOptions, TrainOptions
from daskforest.errors import InputError
from daskforest.evaluation.held_out import HeldOut
from daskforest.runs.summary import Changes, RowSample, Summary

_TASKS = {"rmse": "regression", "misclassification": "classification", "log_loss": "classification"}
_ROWS = {"oob": "out of bag", "validation": "on validation rows"}
_SAMPLED_ROWS = 1024


def check_gate(gate: PromotionOptions, options: TrainOptions) -> None:
    if gate.max_error is None and gate.max_error_increase is None:
        return
    if not has_unseen_rows(options, options.validation or None):
        raise InputError(
            "The quality gate needs rows that the trees do not see. Set holdout or validation, or "
            "lower max_samples."
        )
    if options.task not in (None, _TASKS.get(gate.gate_measure, options.task)):
        raise InputError(f"A {options.task} has no {gate.gate_measure}. Set another gate_measure.")


def foreign_target(
    new: Summary, options: TrainOptions, deployed: TrainOptions | None, current: Summary | None
) -> str | None:
    """What a custom run predicts, if that is not what its deployment does."""
    if deployed is None or dict(deployed) == dict(options):
        return None
    target = deployed.target or (current["target"] if current else new["target"])
    if new["target"] != target:
        return f'its target is "{new["target"]}", and the deployment\'s is "{target}"'
    task = deployed.task or (current["task"] if current and current["target"] == target else None)
    if new["task"] != task if task else options.task is not None:
        return f"it is a {new['task']}, which the deployment does not ask for"
    return None


def rejection(
    gate: PromotionOptions, new: Summary, current: Summary | None, changes: Changes | None
) -> str | None:
    """Why a run may not become the current model. `changes` are those since that model."""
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
    before, now = changes["fit"].get(measure, (None, None)) if changes else (None, None)
    if gate.max_error_increase is None or before is None or now is None:
        return None
    if now <= before * (1 + gate.max_error_increase):
        return None
    return (
        f"{measure} rose from {before:.6g} to {now:.6g}, by more than "
        f"max_error_increase = {gate.max_error_increase:g} allows"
    )


def row_sample(training: Profile, collision_rate: float) -> RowSample:
    rows, limit = training.repeats.rows, repeats.hash_limit(int(training.bin_counts[0].sum()))
    hashes = rows.hashes[:_SAMPLED_ROWS]
    return {
        "hashes": base64.b64encode(hashes.astype("<i8").tobytes()).decode(),
        "up_to": int(hashes[-1]) if len(hashes) == _SAMPLED_ROWS else limit,
        "chance_of_a_twin": repeats.chance_of_collision(rows, collision_rate),
    }


def has_trained_on(old: Summary, new: Summary, validation: repeats.Sketch) -> bool:
    """Whether the old model is known to have seen the new run's validation rows."""
    first = new["times"].get("first_held_out") if "times" in new else None
    if first is not None and "times" in old and old["options"]["time"] == new["options"]["time"]:
        return old["times"]["last_trained"] >= first
    if sample := old.get("training_sample"):
        seen = np.frombuffer(base64.b64decode(sample["hashes"]), "<i8")
        covered = validation.hashes <= sample["up_to"]
        rows = repeats.Sketch(validation.hashes[covered], validation.counts[covered])
        return repeats.seen_share(rows, seen, sample["chance_of_a_twin"]) > 0
    # A run without a sample knew no holdout, so it took all the rows that its data then had.
    if "holdout" in new:
        return new["holdout"]["by"] != "time" or old["rows_used"] > new["rows_used"]
    return bool(old["options"]["data"] == new["options"]["validation"])
