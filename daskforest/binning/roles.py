"""Which column plays which role."""

from collections.abc import Mapping
from dataclasses import dataclass

from daskforest.bags.by_row import ByRow
from daskforest.bags.choice import bag_scheme
from daskforest.bags.scheme import BagScheme
from daskforest.binning.schema import Schema, Target
from daskforest.config import TrainOptions, required
from daskforest.errors import InputError
from daskforest.kernels.routing import MAX_INPUTS
from daskforest.monitor import Monitor
from daskforest.sources.columns import Column, Kind, find_column
from daskforest.sources.inference import as_id, as_known_category, as_known_number


@dataclass(frozen=True)
class Roles:
    target: Column
    weight: Column | None
    inputs: tuple[Column, ...]
    categorical: tuple[bool, ...]
    ids: tuple[Column, ...]
    bags: BagScheme
    bag_columns: tuple[Column, ...]

    @property
    def outcome(self) -> tuple[Column, ...]:
        """The columns that decide whether a row is used."""
        return (self.target,) if self.weight is None else (self.target, self.weight)

    @property
    def columns(self) -> tuple[Column, ...]:
        """All that are read into blocks."""
        return tuple({c.name: c for c in self.outcome + self.bag_columns + self.inputs}.values())


def is_used(name: str, options: TrainOptions) -> bool:
    """Whether training may read a column of that name."""
    if name in (options.target, options.weight, *options.id, *bag_scheme(options).columns):
        return True
    return name not in options.drop and (name in options.features or not options.features)


def input_columns(
    schema: Schema, columns: Mapping[str, Column], source_name: str
) -> tuple[Column, ...]:
    """The columns of another table that serve as a model's inputs."""
    return tuple(
        wanted.source_column(
            find_column(columns, wanted.name, "an input of the model", source_name), source_name
        )
        for wanted in schema.inputs
    )


def assign_roles(columns: Mapping[str, Column], options: TrainOptions, monitor: Monitor) -> Roles:
    target = find_column(columns, required(options.target, "target"), "option target").checked()
    weight = None
    if options.weight is not None:
        weight = find_column(columns, options.weight, "option weight").checked()
        if weight.kind != Kind.NUMBER or weight == target:
            raise InputError(f'The weight "{weight.name}" must be a numeric column of its own.')
    for option in ("features", "drop", "categorical", "id"):
        for name in getattr(options, option):
            find_column(columns, name, f"option {option}")
    if target.kind not in (Kind.NUMBER, Kind.BOOLEAN, Kind.TEXT, Kind.EMPTY):
        raise InputError(
            f'The target "{target.name}" has type {target.type}. '
            "It must hold numbers, text or booleans."
        )
    reserved = {target.name: "the target", options.weight: "the weight"}
    reserved |= dict.fromkeys(options.id, "an id")
    inputs = []
    for name in dict.fromkeys(options.features or columns):
        if name in reserved and options.features:
            raise InputError(f'Column "{name}" is {reserved[name]}, so it cannot be in features.')
        if name in reserved or name in options.drop:
            continue
        named = name in options.features or name in options.categorical
        if columns[name].index and not named:
            monitor.warn(
                f'Column "{name}" is a stored pandas index and is left out. '
                "List it in features to use it."
            )
        elif columns[name].checked().kind != Kind.UNSUPPORTED:
            inputs.append(columns[name])
        elif named:
            raise InputError(f'Column "{name}" has type {columns[name].type}, which is no input.')
        else:
            monitor.warn(f'Column "{name}" has type {columns[name].type} and is left out.')
    if not inputs:
        raise InputError(f'No column is left as an input to predict "{target.name}" from.')
    if len(inputs) > MAX_INPUTS:
        raise InputError(f"There are {len(inputs):,} inputs, and the limit is {MAX_INPUTS:,}.")
    categorical = tuple(
        column.dictionary
        or column.kind in (Kind.TEXT, Kind.BOOLEAN)
        or column.name in options.categorical
        for column in inputs
    )
    ids = tuple(
        columns[name] if name in (target.name, options.weight) else as_id(columns[name]).checked()
        for name in dict.fromkeys(options.id)
    )
    bags = bag_scheme(options)
    bag_columns = tuple(columns[name] for name in bags.columns)
    return Roles(target, weight, tuple(inputs), categorical, ids, bags, bag_columns)


def validation_roles(
    trained: Roles, schema: Schema, columns: Mapping[str, Column], source_name: str
) -> Roles:
    """Another table's columns in the roles of training."""
    target = find_column(columns, schema.target.name, "the target", source_name)
    target = _as_in_training(target, trained.target, schema.target)
    if schema.target.labels is None and target.kind == Kind.TEXT:
        raise InputError(f'{source_name}: the target "{target.name}" is text here.')
    if weight := trained.weight:
        weight = find_column(columns, weight.name, "the weight", source_name).checked()
        if weight.kind != Kind.NUMBER:
            raise InputError(f'{source_name}: the weight "{weight.name}" is {weight.kind} here.')
    inputs = input_columns(schema, columns, source_name)
    return Roles(target, weight, inputs, trained.categorical, (), ByRow(), ())


def _as_in_training(column: Column, trained: Column, target: Target) -> Column:
    if target.labels is None or column.cell_summary is None or trained.kind != Kind.TEXT:
        return as_known_number(column).checked()
    spelt = trained.cell_format
    return as_known_category(column, target.labels, spelt.missing if spelt else None)
