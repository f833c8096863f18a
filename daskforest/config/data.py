"""Options that say which rows and columns are read."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    field_validator,
)

from daskforest.config.base import Location, Names, Options, Shapes

_MONTHS = {"month": 1, "year": 12}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SECONDS |= {unit[0]: _SECONDS[unit] for unit in ("hour", "day", "week")}


class ReadOptions(Options):
    """How files are read."""

    filters: Names = Field(
        default=[], description='Read only the rows that meet each condition, as "month >= 6".'
    )
    encoding: str | None = Field(
        default=None, description="Encoding of text files, if not UTF-8 or UTF-16."
    )
    missing_values: Names | None = Field(
        default=None, description="The spellings of a missing value in text files."
    )
    # As text, since a browser would round a snapshot id.
    data_version: str | None = Field(
        default=None,
        description="The Delta version or Iceberg snapshot id of data; by default the current one.",
    )

    @field_validator("data_version", mode="before")
    @classmethod
    def _a_whole_number(cls, value: Any) -> Any:
        if value is not None and not re.fullmatch(r"-?[0-9]{1,20}", str(value)):
            raise ValueError("should be a Delta version or an Iceberg snapshot id, as 12")
        return value if value is None else str(int(value))


class DataOptions(ReadOptions):
    """What to learn, and from which columns."""

    data: Location | None = Field(
        default=None, description="Training rows: a file, a folder, a glob, a table or a URL."
    )
    target: str | None = Field(default=None, description="The column to predict.")
    task: Literal["classification", "regression"] | None = Field(
        default=None,
        description="classification or regression; by default inferred from the target. Needed for "
        "one of 11 to 100 different whole numbers.",
    )
    features: Names = Field(default=[], description="Use only these columns as inputs.")
    drop: Names = Field(default=[], description="Leave these columns out.")
    categorical: Names = Field(
        default=[], description="Treat these columns as categories, as text and booleans are."
    )
    id: Names = Field(
        default=[], description="Columns that are no inputs and are copied to scored output."
    )
    weight: str | None = Field(default=None, description="A column of row weights, 0 or more.")
    validation: Location | None = Field(
        default=None, description="Validation rows, for the Valid columns and for pruning."
    )
    group: Annotated[str | None, Shapes.TREES] = Field(
        default=None,
        description="A column whose rows belong together, as a customer or a day. A group is in a "
        "bag or out of it as a whole.",
    )
    time: str | None = Field(
        default=None, description="A column of dates, timestamps or numbers that orders the rows."
    )
    holdout: Annotated[float, Field(gt=0, lt=1)] | str | None = Field(
        default=None,
        description='Set rows aside for validation: a share, as 0.2, or with time a span, as "30 '
        'days". With time they are the latest, and otherwise a choice of groups or rows.',
    )
    backtest: Annotated[int, Field(ge=0, le=24)] | None = Field(
        default=None,
        description="The number of later periods that judge the model, each predicted from all "
        "before it. Without validation rows it is 3 with time, and otherwise one period is checked "
        "by the first input of dates. 0 turns both off.",
    )

    @field_validator("holdout", mode="before")
    @classmethod
    def _share_or_span(cls, value: Any) -> Any:
        if value is None or (isinstance(value, str) and time_span(value)):
            return value
        with suppress(ValueError, TypeError):
            percent = isinstance(value, str) and value.endswith("%")
            if 0 < (share := float(value[:-1]) / 100 if percent else float(value)) < 1:
                return share
        raise ValueError('should be a share between 0 and 1, or a span such as "30 days"')


def time_span(text: str) -> tuple[int, float] | None:
    """Its calendar months and its seconds."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]+?)s?", text.strip().lower())
    if not match or not (count := float(match[1])):
        return None
    if match[2] in _MONTHS and count.is_integer():
        return int(count) * _MONTHS[match[2]], 0
    return (0, count * _SECONDS[match[2]]) if match[2] in _SECONDS else None
