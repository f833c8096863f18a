"""The prepare stage: three passes that count the rows, fix the bins and bin the partitions."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

from daskforest.arrays import Array
from daskforest.binning import advice
from daskforest.binning.blocks import row_bytes
from daskforest.binning.profile import Profile, lone_predictors, merge_profiles, profile_blocks
from daskforest.binning.roles import Roles, assign_roles, find_column, input_columns
from daskforest.binning.row_counts import (
    RowCounts,
    check_rows,
    count_partition,
    decide_target,
    merge_row_counts,
)
from daskforest.binning.sample import Rate, Sample, fix_inputs, merge_samples, take_sample
from daskforest.binning.schema import Input, Schema, Target
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Key, Store
from daskforest.config import ReadOptions, TrainOptions
from daskforest.errors import InputError
from daskforest.growth.settings import check_options
from daskforest.monitor import Monitor, Progress
from daskforest.sources.columns import Column, Kind
from daskforest.sources.inference import as_id, as_known_category, as_known_number
from daskforest.sources.partitions import Partition
from daskforest.sources.selection import table_columns
from daskforest.stages.shared.blocks import BinnedTable, Binning, used_streams
from daskforest.stages.shared.plan import Budget, size_text
from daskforest.stages.shared.tables import PartitionedTable, Reader, Source, open_source


@dataclass(frozen=True)
class CountedTable:
    """A table whose used rows are known."""

    table: PartitionedTable
    roles: Roles
    counts: RowCounts

    @property
    def first_rows(self) -> dict[int, int]:
        filled = {index: rows for index, rows in sorted(self.counts.rows.items()) if rows}
        return dict(zip(filled, itertools.accumulate(filled.values(), initial=0), strict=False))

    def binned(self, kind: str, schema: Schema) -> BinnedTable:
        budget, roles = self.table.budget, self.roles
        reader = self.table.reader(roles.outcome, roles.inputs)
        block_rows = budget.block_rows(schema.target.outputs)
        binning = Binning(reader, roles, schema, block_rows, budget.block_limit)
        return BinnedTable(kind, self.table, binning, self.first_rows)


def _warn(monitor: Monitor, messages: Iterable[str]) -> None:
    for message in messages:
        monitor.warn(message)


def count_training(pool: Pool, data: Any, options: TrainOptions, monitor: Monitor) -> CountedTable:
    monitor.progress(Progress("Reading", 0, "footers"))
    source = open_source(pool, data, options.only(ReadOptions), "The frame")
    columns = table_columns(source.fragments, options.categorical)
    roles = assign_roles(columns, options, monitor)
    _warn(monitor, advice.reading_warnings(source.fragments, roles.outcome + roles.inputs))
    classes = roles.target.kind != Kind.NUMBER or options.task == "classification"
    width = row_bytes(len(roles.inputs), classes, roles.weight is not None)
    budget = Budget.of(pool.workers, width, source.rows)
    return count_rows(pool, PartitionedTable.of(source, budget, options, len(roles.inputs)), roles)


def _as_in_training(column: Column, trained: Column, target: Target) -> Column:
    if target.labels is None or column.cell_summary is None or trained.kind != Kind.TEXT:
        return as_known_number(column).checked()
    spelt = trained.cell_format
    return as_known_category(column, target.labels, spelt.missing if spelt else None)


def count_validation(
    pool: Pool,
    data: Any,
    options: TrainOptions,
    training: CountedTable,
    schema: Schema,
    monitor: Monitor,
) -> CountedTable:
    # Filters choose the training rows. Validation rows are usually those that they leave out.
    reading = options.only(ReadOptions).model_copy(update={"filters": []})
    source = open_source(pool, data, reading, "The validation frame")
    columns = table_columns(source.fragments, options.categorical)
    target = find_column(columns, schema.target.name, "the target", source.name)
    if weight := training.roles.weight:
        weight = find_column(columns, weight.name, "the weight", source.name).checked()
        if weight.kind != Kind.NUMBER:
            raise InputError(f'{source.name}: the weight "{weight.name}" is {weight.kind} here.')
    roles = replace(
        training.roles,
        target=_as_in_training(target, training.roles.target, schema.target),
        weight=weight,
        inputs=input_columns(schema, columns, source.name),
    )
    if schema.target.labels is None and roles.target.kind == Kind.TEXT:
        raise InputError(f'{source.name}: the target "{roles.target.name}" is text here.')
    used = roles.outcome + roles.inputs
    _warn(monitor, advice.reading_warnings(source.fragments, used))
    budget = replace(training.table.budget, rows=source.rows)
    counted = count_rows(
        pool, PartitionedTable.of(source, budget, options, len(roles.inputs)), roles
    )
    if dropped := counted.counts.missing_targets:
        monitor.warn(f"{dropped:,} validation rows have no target and are dropped.")
    if schema.target.labels is not None:
        labels = counted.counts.labels
        unknown = sorted(set(labels or ["…"]) - set(schema.target.labels))
        if unknown:
            raise InputError(
                f'{source.name}: the target "{roles.target.name}" has the class "{unknown[0]}", '
                "which the training rows lack. Remove its rows, or add some to the training data."
            )
    return counted


def scoring_columns(
    source: Source, schema: Schema, asked: Sequence[str], usual: Sequence[str], monitor: Monitor
) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """The inputs, and the ids: all that are `asked` for, or else the `usual` that are there."""
    columns = table_columns(source.fragments)
    inputs = input_columns(schema, columns, source.name)
    known = {column.name: column for column in inputs}
    ids = tuple(
        known.get(name) or as_id(find_column(columns, name, "option id")).checked()
        for name in dict.fromkeys(asked or [name for name in usual if name in columns])
    )
    _warn(monitor, advice.reading_warnings(source.fragments, inputs + ids))
    return inputs, ids


def _census(partition: Partition, frame: Any, reader: Reader, roles: Roles) -> RowCounts:
    (stream,) = reader.streams(partition, frame)
    return count_partition(stream, roles, partition.index)


def count_rows(pool: Pool, table: PartitionedTable, roles: Roles) -> CountedTable:
    reader, outcome = table.reader(roles.outcome), replace(roles, inputs=(), categorical=())

    def step() -> RowCounts:
        tasks = [
            (worker, table.submit(pool, worker, _census, partition, reader, outcome))
            for worker, partition in table.spread(pool)
        ]
        counts: RowCounts = pool.reduce(tasks, merge_row_counts) if tasks else RowCounts()
        return counts

    counts = pool.attempt("counting rows", step)
    check_rows(counts, roles, table.source.name)
    return CountedTable(table, roles, counts)


@dataclass(frozen=True)
class _Sampling:
    reader: Reader
    roles: Roles
    rate: Rate
    mean: float | None
    total_weight: float


def _sample(partition: Partition, frame: Any, how: _Sampling, first_row: int) -> Sample:
    streams = used_streams(how.reader, how.roles, partition, frame)
    return take_sample(streams, how.roles, first_row, how.rate, how.mean, how.total_weight)


def _fix(
    samples: list[Sample], how: _Sampling, bins: int, rows: int
) -> tuple[tuple[Input, ...], dict[str, Array], Fraction, list[str]]:
    sample = merge_samples(samples)
    return (
        *fix_inputs(sample, how.roles, how.rate, bins, classes=how.mean is None),
        sample.deviation,
        advice.id_like(sample, how.roles, rows),
    )


def fix_schema(
    pool: Pool, counted: CountedTable, options: TrainOptions, monitor: Monitor
) -> tuple[Schema, dict[str, Array], Fraction]:
    """The schema, its bins' typical values, and a numeric target's deviation from its mean."""
    table, roles, counts = counted.table, counted.roles, counted.counts
    target = decide_target(counts, roles, options.task, roles.target.name in options.categorical)
    check_options(options, target, len(roles.inputs), monitor)
    first_rows = counted.first_rows
    sampling = _Sampling(
        table.reader(roles.outcome, roles.inputs),
        roles,
        Rate.of(counts.rows_used, roles),
        counts.mean if target.labels is None else None,
        float(counts.weight),
    )

    def step() -> Any:
        how = pool.broadcast(sampling)
        tasks = [
            (worker, table.submit(pool, worker, _sample, p, how, first_rows[p.index]))
            for worker, p in table.spread(pool)
            if p.index in first_rows
        ]
        pool.wait(tasks, monitor.reporter("Reading", "choosing bins", 0, 0.4))
        return pool.reduce(tasks, merge_samples, _fix, how, options.max_bins, counts.rows_read)

    inputs, typical, deviation, ids = pool.attempt("choosing bins", step)
    schema = Schema(inputs, target)
    _warn(monitor, [*advice.id_warnings(ids), *advice.twin_warnings(schema)])
    if target.labels is None and len(counts.labels or ()) == 1:
        monitor.warn(f'The target "{target.name}" is constant, so there is nothing to learn.')
    return schema, typical, deviation


def check_scratch(pool: Pool, size: int) -> None:
    if not size:
        return

    def step() -> list[tuple[str, int]]:
        return pool.gather(
            [pool.submit(w.name, Store.free_disk, Local.STORE) for w in pool.workers]
        )

    needed = size // len(pool.workers)
    for folder, free in pool.attempt("checking scratch space", step):
        if free < needed:
            raise InputError(
                f"The scratch folder {folder} has {size_text(free)} free, and each worker needs "
                f"{size_text(needed)}. Free some space, or pass --scratch."
            )


def _profile(store: Store, keys: list[Key], schema: Schema, rows: int, mean: float) -> Profile:
    return profile_blocks(store.get(keys), schema, rows, mean)


def load(pool: Pool, binned: BinnedTable, counts: RowCounts, monitor: Monitor) -> Profile:
    schema = binned.binning.schema

    def step() -> Profile:
        shares = binned.shares(pool, monitor.reporter("Reading", "binning", 0.4, 1))
        arguments = (pool.broadcast(schema), counts.rows_used, counts.mean)
        tasks = [(w, pool.submit(w, _profile, Local.STORE, keys, *arguments)) for w, keys in shares]
        profile: Profile = pool.reduce(tasks, merge_profiles)
        return profile

    profile = pool.attempt("binning", step)
    if profile.bin_counts[0].sum() != counts.rows_used:
        raise InputError(f"{binned.table.source.name} changed during the run. Run it again.")
    _warn(monitor, advice.bin_warnings(schema, profile.bin_counts))
    _warn(monitor, advice.leak_warnings(lone_predictors(schema, profile), schema.target.name))
    return profile
