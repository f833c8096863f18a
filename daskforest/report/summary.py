"""The content of summary.json. docs/outputs.md explains it."""

from typing import Any, Literal, TypedDict

from daskforest.binning.profile import InputRecord
from daskforest.evaluation.curves import FitFigures, Measure
from daskforest.evaluation.dependence import Dependence

HeldOut = Literal["oob", "validation"]


class Origin(TypedDict):
    """All that decides the trees, apart from their number."""

    options: dict[str, Any]
    target: str
    inputs: list[str]
    data: str
    rows: int


class Pruning(TypedDict):
    alpha: float
    chosen_on: HeldOut
    path: dict[str, list[float]]


class Move(TypedDict):
    name: str
    before: float
    now: float


class Changes(TypedDict):
    previous: str
    rows: list[int]
    fit: dict[Measure, list[float | None]]
    importance: list[Move]


class Findings(TypedDict, total=False):
    """What the stages add as they go."""

    seconds: dict[str, float]
    warnings: list[str]
    validation_rows: int
    trees_kept: int
    splits: dict[str, int]
    pruning: Pruning
    # Of a scheduled run.
    sources: dict[str, object]
    changes: Changes


class Summary(Findings):
    version: str
    fingerprint: str
    task: str
    target: str
    classes: list[str] | None
    criterion: str
    inputs_tried: int
    rows_read: int
    rows_used: int
    trees: int
    leaves: int
    baseline: FitFigures
    validation_baseline: FitFigures | None
    oob: FitFigures | None
    validation: FitFigures | None
    options: dict[str, Any]
    origin: Origin
    inputs: list[InputRecord]
    partial_dependence: list[Dependence]
