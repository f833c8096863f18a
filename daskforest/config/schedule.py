"""The options of a schedule and its gate."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    field_validator,
)

from daskforest.config.base import Location, Options
from daskforest.config.scoring import MaxDrift
from daskforest.config.training import TrainOptions
from daskforest.errors import InputError
from daskforest.text import suggest


class PromotionOptions(Options):
    """Which scheduled runs become the current model, and which are kept."""

    gate_measure: Literal["average_square_error", "misclassification", "log_loss", "rmse"] = Field(
        default="average_square_error",
        description="The error that the gate bounds: on validation rows if any, else out of bag.",
    )
    max_error: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = Field(
        default=None, description="Reject a run whose error is above this."
    )
    max_error_increase: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = Field(
        default=None,
        description="Reject a run whose error is above the current model's by more than this "
        "share of it: 0.05 allows 5%. Both are scored on the validation rows if those are new to "
        "both, and otherwise the rise must also be beyond chance.",
    )
    promote: Literal["auto", "never", "force"] = Field(
        default="auto",
        description="Whether the run becomes the current model: auto if it passes the gate, "
        "never, or force, which also promotes a custom run.",
    )
    keep_runs: int | None = Field(
        default=None,
        ge=1,
        description="Keep only this many runs, the current model and the one before it.",
    )


class ScheduleOptions(PromotionOptions):
    """When `daskforest serve` trains and scores. `daskforest train` ignores these."""

    name: str | None = Field(
        default=None,
        pattern=r"^[\w -]+$",
        description="Name of the Prefect deployments; by default that of the config file.",
    )
    cron: str | None = Field(default=None, description='When to train, as "0 2 * * *" for 02:00.')
    interval: Annotated[float, Field(ge=1, le=1e9)] | None = Field(
        default=None, description="Time between runs, in place of cron: seconds, or 30m, 6h, 1d."
    )
    timezone: str = Field(default="UTC", description="Time zone of the schedule, as Europe/Paris.")
    score_data: Location | None = Field(
        default=None, description="Rows to score with the current model after each training."
    )
    score_out: Location | None = Field(
        default=None, description="The folder for their scored parts, which each run replaces."
    )
    max_drift: MaxDrift = None

    @field_validator("interval", mode="before")
    @classmethod
    def _seconds(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", value)):
            raise ValueError("should be a number of seconds, or a time such as 30m, 6h or 1d")
        return float(match[1]) * {"m": 60, "h": 3600, "d": 86400}.get(match[2], 1)


def split_schedule(values: Mapping[str, Any]) -> tuple[TrainOptions, ScheduleOptions]:
    """The two groups of options that a config file may hold."""
    known = [*TrainOptions.model_fields, *ScheduleOptions.model_fields]
    for name in values:
        if name not in known:
            raise InputError(f'There is no option "{name}".{suggest(name, known)}')
    timing = {name: values[name] for name in values if name in ScheduleOptions.model_fields}
    training = {name: values[name] for name in values if name not in timing}
    return TrainOptions.parse(training), ScheduleOptions.parse(timing)
