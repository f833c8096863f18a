"""Every option, defined once for Python, TOML, the command line and Prefect's form."""

import json
import os
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    field_validator,
)
from pydantic.json_schema import SkipJsonSchema

from daskforest.errors import InputError, suggest
from daskforest.urls import is_url

PATH_OPTIONS = ("data", "validation", "out", "run", "scratch", "score_data", "score_out")
_MONTHS = {"month": 1, "year": 12}
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_SECONDS |= {unit[0]: _SECONDS[unit] for unit in ("hour", "day", "week")}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _spelt(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[list[str], BeforeValidator(_listed)]
# A Prefect server checks its form against this before it stores anything.
_NO_CREDENTIALS: dict[str, Any] = {
    "not": {"pattern": r"://[^/:@]*:(?![0-9]+/).*@|https?://[^/]*@|://.*\?[\w.%-]+="}
}
Location = Annotated[str, BeforeValidator(_spelt), Field(json_schema_extra=_NO_CREDENTIALS)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_AS_GIVEN = PlainSerializer(lambda value: value, return_type=Any)  # so that 1 is not written 1.0
MaxDrift = Annotated[
    Annotated[float, Field(ge=0, allow_inf_nan=False)] | None,
    Field(
        description="Write no scores if an input's population stability index (PSI) is above "
        "this, as 0.25, and beyond chance. Dates and the time column are exempt."
    ),
]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate, with an InputError that names the option."""
        for name in values:
            if name not in cls.model_fields:
                raise InputError(f'There is no option "{name}".{suggest(name, cls.model_fields)}')
        try:
            return cls(**values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            causes = [e["msg"] for e in error.errors() if e["loc"][0] == name]
            cause = ", or ".join(dict.fromkeys(map(_plain_cause, causes)))
            shown = f" = {values.get(name)!r}" if cls.model_fields[name].repr else ""
            raise InputError(f"Option {name}{shown}: {cause}.") from None

    def only(self, group: "type[Group]") -> "Group":
        """The options of one group."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})


Group = TypeVar("Group", bound=Options)


def _plain_cause(message: str) -> str:
    return message.removeprefix("Value error, ").removeprefix("Input ")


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
        description="classification or regression; by default inferred from the target.",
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
    group: str | None = Field(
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


class ModelOptions(Options):
    """How trees are grown."""

    n_estimators: int = Field(default=100, ge=1, le=100_000, description="Number of trees.")
    criterion: Literal["gini", "entropy", "margin", "squared_error"] | None = Field(
        default=None,
        description="gini (the default), entropy or margin for classes; squared_error for numbers.",
    )
    max_features: Annotated[Literal["sqrt", "all"] | Positive, _AS_GIVEN] = Field(
        default="sqrt",
        description="Inputs tried at a node: sqrt, all, a count, or a fraction below 1.",
    )
    max_samples: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None, description="A row's chance to be in a bag: 0.6, or 1.0 with bootstrap."
    )
    bootstrap: bool = Field(default=False, description="Draw bags with replacement (Poisson).")
    balanced_bags: bool = Field(
        default=False,
        description="For rare events: lower each class's chance of a bag until it expects as many "
        "rows there as the rarest class.",
    )
    max_depth: Annotated[int, Field(ge=0, le=2**30)] | Literal["none"] = Field(
        default=20, description="Greatest depth, with the root at 0; none for no limit."
    )
    min_samples_leaf: int = Field(
        default=1, ge=1, le=2**60, description="Fewest distinct in-bag rows in a leaf."
    )
    min_weight_fraction_leaf: float = Field(
        default=0.00001, ge=0, le=0.5, description="Least share of the bag's weight in a leaf."
    )
    min_level_rows: Annotated[int, Field(ge=1, le=2**60)] | None = Field(
        default=None,
        description="Fewest distinct in-bag rows for a level to stand alone in a node; rarer ones "
        "travel together. By default that happens only in inputs of 32 levels or more.",
    )
    max_bins: int = Field(default=255, ge=2, le=255, description="Most bins of a numeric input.")
    class_weight: Literal["balanced"] | dict[str, Positive] | None = Field(
        default=None, description="balanced, or a weight for each class, as yes=5,no=1."
    )
    ccp_alpha: Annotated[float, Field(ge=0, allow_inf_nan=False)] | Literal["auto"] = Field(
        default=0.0, description="Cost-complexity pruning: the price of a leaf, or auto."
    )
    random_state: int = Field(default=0, ge=0, lt=2**63, description="Seed of bags and splits.")
    tune: bool = Field(
        default=False,
        description="Choose those of max_features, min_samples_leaf, max_depth, criterion, "
        "max_samples and min_level_rows that are at their defaults, by held-out error.",
    )
    select: bool = Field(
        default=False,
        description="Drop the inputs that do not help. The model needs only the rest.",
    )

    @field_validator("max_features", mode="wrap")
    @classmethod
    def _count_or_fraction(cls, given: Any, check: Callable[[Any], str | float]) -> str | float:
        value = check(given)
        if isinstance(value, float) and value > 1 and not value.is_integer():
            raise ValueError("should be a whole number or a fraction below 1")
        # 1 stays apart from 1.0, which means all inputs to scikit-learn and so draws a warning.
        return 1 if value == 1 and "." not in str(given) else value

    @field_validator("max_depth", mode="before")
    @classmethod
    def _no_limit(cls, value: Any) -> Any:
        return "none" if value is None or value == "None" else value

    @field_validator("class_weight", mode="before")
    @classmethod
    def _weights_by_label(cls, value: Any) -> Any:
        if value == "none":
            return None
        if isinstance(value, str) and value.startswith("{"):
            value = json.loads(value)
        elif isinstance(value, str) and "=" in value:
            value = dict(pair.rpartition("=")[::2] for pair in value.split(","))
        if isinstance(value, Mapping):
            return {_label(key): weight for key, weight in value.items()}
        return value


def _label(key: Any) -> str:
    if isinstance(key, str):
        return key
    return str(key).lower().removesuffix(".0")


class DecisionOptions(Options):
    """How votes become probabilities and classes. These never change the trees."""

    event: str | None = Field(
        default=None,
        description="The class that curves, effects and the threshold are about; by default the "
        "second of two.",
    )
    calibrate: bool = Field(
        default=False,
        description="For two classes: map the forest's vote to a probability, by the validation "
        "rows if there are any, else out of bag.",
    )
    threshold: Annotated[float, Field(gt=0, le=1)] | None = Field(
        default=None, description="For two classes: predict the event from this probability up."
    )

    @field_validator("event", mode="before")
    @classmethod
    def _a_label(cls, value: Any) -> Any:
        return None if value is None else _label(value)


class ReportOptions(Options):
    """What a run writes."""

    out: Location | None = Field(default=None, description="The run folder to write.")
    overwrite: bool = Field(default=False, description="Replace a finished run in that folder.")
    warm_start: bool = Field(
        default=False, description="Keep the trees of the finished run there, and add the rest."
    )
    extra_importance: Annotated[
        list[Literal["permutation", "rba", "significance", "shap"]], BeforeValidator(_listed)
    ] = Field(
        default=[],
        description="Further importances: permutation, rba, significance (p-values), or shap.",
    )
    oob_predictions: bool = Field(
        default=False, description="Write each row's out-of-bag prediction to the run folder."
    )


class TrackingOptions(Options):
    """Where a run is logged. These never change the forest."""

    mlflow: Location | None = Field(
        default=None,
        description="An MLflow tracking URI to log the run to, as http://host:5000 or "
        "sqlite:///mlflow.db.",
    )
    mlflow_model: str | None = Field(
        default=None,
        description="A name to register the model under. In a schedule, its alias champion follows "
        "the current model.",
    )


class ClusterOptions(Options):
    """Where the work runs. These never change the forest."""

    scheduler: str | None = Field(
        default=None, description="Address of a Dask scheduler. Without it a local cluster starts."
    )
    # These two run code and may hold secrets, so no form shows them and no dump holds them.
    cluster_class: SkipJsonSchema[str | None] = Field(
        default=None,
        exclude=True,
        description="A Dask cluster class to start for the run, as dask_jobqueue.SLURMCluster.",
    )
    cluster_options: SkipJsonSchema[dict[str, Any] | None] = Field(
        default=None,
        exclude=True,
        repr=False,
        description="Its keywords: a table in TOML, and JSON on the command line.",
    )
    workers: int | None = Field(
        default=None, ge=1, description="Worker processes of a cluster that the run starts."
    )
    threads: int | None = Field(default=None, ge=1, description="Threads of each local worker.")
    memory_limit: str | None = Field(default=None, description="Memory of each worker, as 4GB.")
    partition_rows: int | None = Field(
        default=None, ge=1, description="Rows in a partition; chosen from memory and workers."
    )
    scratch: Location | None = Field(
        default=None, description="Folder on each worker for data that does not fit in memory."
    )
    cluster_timeout: Positive = Field(
        default=120, description="Seconds to wait for a scheduler or for any worker."
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        options = super().parse(values)
        keywords = options.cluster_options or {}
        if options.cluster_class and options.scheduler is not None:
            raise InputError("Options scheduler and cluster_class exclude each other: set one.")
        if keywords and not options.cluster_class:
            raise InputError("Option cluster_options needs cluster_class, whose keywords they are.")
        if options.workers and keywords.get("n_workers", options.workers) != options.workers:
            raise InputError("Option workers and n_workers in cluster_options differ: set one.")
        return options

    @field_validator("cluster_class", mode="before")
    @classmethod
    def _import_path(cls, value: Any) -> Any:
        path = f"{value.__module__}.{value.__qualname__}" if isinstance(value, type) else value
        if path is None or (isinstance(path, str) and re.fullmatch(r"(\w+\.)+\w+", path)):
            return path
        raise ValueError("should be the import path of a class, as dask_jobqueue.SLURMCluster")

    @field_validator("cluster_options", mode="before")
    @classmethod
    def _keywords(cls, value: Any) -> Any:
        try:
            return json.loads(value) if isinstance(value, str) else value
        except json.JSONDecodeError as error:
            raise ValueError(f'should be JSON, as {{"cores": 8}} ({error})') from None

    @property
    def names_cluster(self) -> bool:
        return self.scheduler is not None or self.cluster_class is not None

    @field_validator("memory_limit", mode="before")
    @classmethod
    def _a_size(cls, value: Any) -> Any:
        try:
            return value if value is None or _bytes(value) is None else str(value)
        except ValidationError:
            raise ValueError("should be a size, as 4GB") from None

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory_limit is None else _bytes(self.memory_limit)


def _bytes(size: Any) -> int:
    return int(TypeAdapter(ByteSize).validate_python(size))


class GrowthOptions(ClusterOptions):
    """How growth is spread over the cluster. These never change the forest."""

    local_rows: int | None = Field(
        default=None,
        ge=0,
        description="Nodes of at most this many in-bag rows are finished on one worker: 65,536 "
        "to 2,097,152 if memory allows. 0 grows every level from reduced histograms.",
    )
    batch_trees: int | None = Field(
        default=None, ge=1, description="Trees grown together, and so between two checkpoints."
    )


class TrainOptions(
    GrowthOptions, TrackingOptions, ReportOptions, DecisionOptions, ModelOptions, DataOptions
):
    """The options of a training run."""


class _ScoreFiles(ReadOptions):
    """What to score."""

    run: Location | None = Field(default=None, description="A run folder or its model file.")
    data: Location | None = Field(
        default=None, description="Rows to score: a file, a folder, a glob, a table or a URL."
    )
    out: Location | None = Field(default=None, description="The folder for the scored parts.")
    id: Names = Field(
        default=[], description="Columns to copy to the output; by default those of training."
    )
    overwrite: bool = Field(default=False, description="Replace scored parts in that folder.")
    max_drift: MaxDrift = None
    explain: Literal["shap", "path"] | None = Field(
        default=None,
        description="Add each input's effect on each row: shap for exact SHAP values, or path, "
        "which is far quicker.",
    )
    reasons: Annotated[int, Field(ge=1, le=100)] | None = Field(
        default=None,
        description="Add the inputs that pushed each row most, up to this many, with their values. "
        "By path, unless explain says otherwise.",
    )
    quantiles: list[Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]] = Field(
        default=[],
        description="For a numeric target: add these quantiles, as 0.05,0.95 for a 90% interval.",
    )

    @field_validator("quantiles", mode="before")
    @classmethod
    def _between_commas(cls, value: Any) -> Any:
        given = [value] if isinstance(value, str | int | float) else value
        return [
            q for one in given or () for q in (one.split(",") if isinstance(one, str) else [one])
        ]


class ScoreOptions(ClusterOptions, _ScoreFiles):
    """The options of a scoring run."""


class _EvaluateFiles(ReadOptions):
    """What to evaluate."""

    runs: Annotated[list[Location], BeforeValidator(_listed)] = Field(
        default=[], description="Run folders or model files. Each is compared with the first."
    )
    data: Location | None = Field(
        default=None,
        description="Rows with the target: a file, a folder, a glob, a table or a URL.",
    )
    by: str | None = Field(
        default=None, description="Also give the figures for each value of this column, or month."
    )
    out: Location | None = Field(
        default=None, description="A folder for evaluation.csv and report.html."
    )
    overwrite: bool = Field(default=False, description="Replace an evaluation in that folder.")


class EvaluateOptions(ClusterOptions, _EvaluateFiles):
    """The options of an evaluation."""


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
        "share of it: 0.05 allows 5%. Both are scored on the validation rows, if there are any.",
    )
    promote: Literal["auto", "never", "force"] = Field(
        default="auto",
        description="Whether the run becomes the current model: auto if it passes the gate, "
        "never, or force.",
    )
    keep_runs: int | None = Field(
        default=None, ge=1, description="Keep only this many run folders, and the current model's."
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


def stored_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The training options of a stored run. One that it lacks counts as its default."""
    return {name: field.default for name, field in TrainOptions.model_fields.items()} | {**options}


def required(value: str | None, name: str) -> str:
    if value is None:
        raise InputError(f'Option {name} is required: pass --{name} or set "{name}".')
    return value


def absolute(location: str, base: Path) -> str:
    """Workers and scheduled runs have working folders of their own, so paths are made whole."""
    if is_url(location):
        return location
    return os.path.normpath(base.absolute() / Path(location).expanduser())


def with_absolute_paths(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    whole = {
        name: absolute(os.fspath(value), base)
        if name in PATH_OPTIONS and isinstance(value, str | os.PathLike)
        else value
        for name, value in values.items()
    }
    if database := re.fullmatch("(sqlite:///)([^/:].*)", str(values.get("mlflow"))):
        whole["mlflow"] = database[1] + absolute(database[2], base)
    return whole


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a TOML file, with its paths taken from the file's folder."""
    if path.is_dir():
        raise InputError(f"{path} is no config file. If it holds the data, pass it with --data.")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot read the config file: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        hint = "" if path.suffix == ".toml" else " If it holds the data, pass it with --data."
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error
    if isinstance(runs := _listed(values.get("runs")), list):
        values["runs"] = [absolute(str(run), path.parent) for run in runs]
    return with_absolute_paths(values, path.parent)
