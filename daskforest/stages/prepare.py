"""The prepare stage: three passes that count the rows, fix the bins and bin the partitions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

import pyarrow as pa

from daskforest.arrays import Array
from daskforest.bags import bag_scheme
from daskforest.binning import data_warnings, repeats
from daskforest.binning.blocks import row_bytes
from daskforest.binning.profile import can_join_copies, check_groups, lone_predictors, many_copies
from daskforest.binning.repeats import estimate_collision_rate
from daskforest.binning.roles import (
    Roles,
    assign_roles,
    check_input_count,
    is_used,
    validation_roles,
)
from daskforest.binning.row_counts import check_rows, decide_target
from daskforest.binning.sample import Rate, Sample, fix_inputs, merge_samples, take_sample
from daskforest.binning.schema import CategoricalInput, Input, NumericInput, Schema, Target
from daskforest.binning.stored_bins import with_stored_bins
from daskforest.binning.used_rows import UsedRows
from daskforest.cluster.memory import size_text
from daskforest.cluster.pool import Local, Pool
from daskforest.cluster.store import Store
from daskforest.config import ReadOptions, TrainOptions
from daskforest.errors import InputError, one_line
from daskforest.evaluation.held_out import JUDGING, HeldOutRows
from daskforest.growth.settings import check_options, features_tried, growth_settings
from daskforest.kernels.routing.tiles import MAX_INPUTS
from daskforest.model.decision_options import check_target
from daskforest.monitor import Harm, Monitor, Progress
from daskforest.prediction.outputs import check_names, prediction_fields
from daskforest.resident.blocks import BinnedTable, SourceBlocks
from daskforest.resident.budget import Budget
from daskforest.resident.counting import CountedTable
from daskforest.resident.demand import useful_threads
from daskforest.resident.holdout import hold_out, without_new_classes
from daskforest.resident.level_means import with_earlier_means, with_level_means
from daskforest.resident.periods import ordering_column, with_periods
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.resident.source import PartitionedTable, Piece, is_partitioned, open_source
from daskforest.runs.warm_start import EarlierRun
from daskforest.sources.columns import INSTANTS, Column, Kind
from daskforest.sources.formats.sas import as_sas_number
from daskforest.sources.projection import table_columns
from daskforest.sources.source import Source


def prepare(
    pool: Pool,
    data: Any,
    validation: Any,
    options: TrainOptions,
    monitor: Monitor,
    earlier: EarlierRun | None = None,
) -> tuple[Prepared, ForestConfig]:
    """The binned rows. A run that adds trees to an `earlier` one has its bins and its holdout."""
    stored = earlier.model.schema if earlier else None
    training = _count_training(pool, data, options, monitor, stored)
    training = training.with_inputs(_needed_inputs(training.roles, options))
    if earlier is not None:
        earlier.check_columns(training.roles.target.name, [c.name for c in training.roles.inputs])
    other = None
    if options.holdout is not None:
        split = earlier.summary.get("holdout") if earlier else None
        by = split["by"] if split else None
        training, other = hold_out(pool, training, options.holdout, monitor, by)
    training = _with_backtest(pool, training, options, validation, monitor)

    def count_validation(config: ForestConfig) -> CountedTable | None:
        rows = other
        if validation is not None:
            rows = _count_validation(pool, validation, config, training, monitor)
        return rows and without_new_classes(pool, rows, config.schema.target, monitor)

    prepared, config = _bin(pool, training, count_validation, options, monitor, earlier)
    if earlier or not (options.select or options.tries_raw_time):
        release_frames(prepared, options)
    return prepared, config


def _with_backtest(
    pool: Pool, training: CountedTable, options: TrainOptions, validation: Any, monitor: Monitor
) -> CountedTable:
    time = ordering_column(training.roles)
    wanted = options.backtest_periods(validation)
    if time is None or not wanted:
        return training
    target = _target(training, options)
    training = with_periods(pool, training, time, wanted, target, options)
    if training.periods is None and options.time is not None:
        unchecked = (
            f'There is no backtest, since "{time.name}" gives no later period that has enough rows '
            "both in it and before it. So no figure shows how the model does on later rows."
        )
        monitor.warn_all([unchecked], Harm.NO_LATER_ROWS)
    return training


def _target(training: CountedTable, options: TrainOptions) -> Target:
    as_category = training.roles.target.name in options.categorical
    return decide_target(training.counts, training.roles, options.task, as_category)


def _needed_inputs(roles: Roles, options: TrainOptions) -> list[int]:
    """The places of the inputs that are in any features, less a time of which nothing is used."""
    named = options.features or [column.name for column in roles.inputs]
    places = {column.name: place for place, column in enumerate(roles.inputs)}
    needed = [places[name] for name in dict.fromkeys(named) if name in places]
    time = roles.time
    if time is None or options.raw_time != "drop" or (options.calendar and time.kind in INSTANTS):
        return needed
    others = [place for place in needed if place != places.get(time.name)]
    return others if others and features_tried(options, len(others)) <= len(others) else needed


def prepare_again(
    pool: Pool, prepared: Prepared, options: TrainOptions, monitor: Monitor
) -> tuple[Prepared, ForestConfig]:
    """The same rows, binned again once options features or raw_time have narrowed their inputs.

    Fewer inputs are binned from a larger sample, as they would be if the user had named them.
    """
    places = _needed_inputs(prepared.training.counted.roles, options)
    tables = [table for table in (prepared.training, prepared.validation) if table]
    for table in tables:
        pool.drop("dropping inputs", table.keys)
    training = prepared.training.counted.with_inputs(places).joining_copies(False)
    other = prepared.validation.counted.with_inputs(places) if prepared.validation else None
    return _bin(pool, training, lambda _: other, options, monitor)


def release_frames(prepared: Prepared, options: TrainOptions) -> None:
    """Free the workers of any Dask frames, once their rows are binned for good."""
    if not options.oob_predictions:
        prepared.training.counted.table.release_frames()
    if prepared.validation is not None and prepared.validation.counted.side is None:
        prepared.validation.counted.table.release_frames()


def _bin(
    pool: Pool,
    training: CountedTable,
    count_validation: Callable[[ForestConfig], CountedTable | None],
    options: TrainOptions,
    monitor: Monitor,
    earlier: EarlierRun | None = None,
) -> tuple[Prepared, ForestConfig]:
    stored = earlier.model.schema if earlier else None
    schema, typical, deviation, collision_rate = _fix_schema(
        pool, training, options, monitor, stored
    )
    training = with_earlier_means(pool, training, schema, deviation, monitor)
    check_names(options.id, prediction_fields(schema.target))
    growth = growth_settings(options, schema, training.roles, training.counts, deviation)
    config = ForestConfig(options, schema, growth, training.counts.mean, training.roles.spellings)
    other = count_validation(config)
    marks = training.periods.row_bytes if training.periods else 0
    budget = replace(
        training.table.budget,
        row_bytes=_row_bytes(training.roles, options, len(schema.columns)) + marks,
        rows=training.counts.rows_used,
        validation_rows=other.counts.rows_used if other else 0,
    )
    config.plan(budget, training)  # It refuses workers that are too small.
    monitor.note(_task_line(schema))
    _check_scratch(pool, budget.scratch_bytes)

    validation = SourceBlocks(pool, other, schema, budget, validation=True) if other else None
    sought = validation.profile if validation else None
    progress = monitor.reporter("Reading", "binning", 0.5, 1)
    table = SourceBlocks(pool, training, schema, budget, False, progress, sought)
    if _joins_copies(table, collision_rate, earlier):
        pool.drop("joining copies", table.keys)
        training = training.joining_copies(True)
        width = _row_bytes(training.roles, options, len(schema.columns)) + marks
        budget = replace(budget, row_bytes=width)
        table = SourceBlocks(pool, training, schema, budget, False, progress, sought)
    validation_rows = None
    if validation is not None:
        validation_rows = _validation_rows(table, validation, schema.target, collision_rate)
    prepared = Prepared(
        schema, typical, deviation, collision_rate, budget, table, validation, validation_rows
    )
    _advise(prepared, options, monitor)
    return prepared, config


def _joins_copies(table: BinnedTable, collision_rate: float, earlier: EarlierRun | None) -> bool:
    """Whether the copies of a row are to share their bags."""
    if earlier is not None:  # The bags of its trees are drawn again as they were.
        return earlier.summary["copies_share_bags"]
    bags = table.counted.roles.bags
    drawn_by_row = bags.group is None and bags.leaves_rows_out
    return drawn_by_row and can_join_copies(table.profile, collision_rate)


def _validation_rows(
    training: BinnedTable, validation: BinnedTable, target: Target, collision_rate: float
) -> HeldOutRows:
    trained = training.profile.repeats
    by_chance = repeats.chance_of_collision(trained.rows, collision_rate)
    return HeldOutRows(
        "validation",
        validation.counted.counts.for_target(target),
        groups=len(validation.profile.groups.hashes) or None,
        overlap=repeats.seen_share(validation.profile.repeats.rows, trained.seen, by_chance),
        option="holdout" if validation.counted.side else "validation",
    )


def _most_columns(roles: Roles, options: TrainOptions) -> int:
    """The most columns of bins, before the sample shows which calendar parts there are."""
    parts = {Kind.DATE: 2, Kind.TIMESTAMP: 3} if options.calendar else {}
    return sum(1 + parts.get(column.kind, 0) for column in roles.inputs)


def _row_bytes(roles: Roles, options: TrainOptions, columns: int) -> int:
    classes = roles.target.kind != Kind.NUMBER or options.task == "classification"
    numbers = len(roles.outcome[1:] + roles.bag_columns[:1]) + roles.bags.joins_copies
    return row_bytes(columns, classes, numbers)


def _advise(prepared: Prepared, options: TrainOptions, monitor: Monitor) -> None:
    """What the binned rows show."""
    schema = prepared.schema
    profile = prepared.training.profile
    collision_rate = prepared.collision_rate
    monitor.warn_all(
        data_warnings.pooling_warnings(schema, profile.bin_counts, options.level_means)
    )
    monitor.warn_all(data_warnings.constant_warnings(schema, profile.bin_counts))
    leaks = data_warnings.leak_warnings(lone_predictors(schema, profile), schema.target.name)
    monitor.warn_all(leaks, Harm.LEAKED_TARGET)
    if prepared.validation is not None and prepared.validation_rows is not None:
        side = prepared.validation.counted.side
        # Rows that were drawn from the training table are spelt as its own, and have rare levels.
        if side is None or side.by == "time":
            unseen = prepared.validation.profile.unseen
            monitor.warn_all(data_warnings.unseen_warnings(unseen, "validation rows"))
        overlap = data_warnings.overlap_warnings(prepared.validation_rows.overlap)
        monitor.warn_all(overlap, Harm.SEEN_VALIDATION)
        if shortfall := prepared.validation_rows.shortfall(JUDGING):
            thin = f"The validation figures are mostly chance, since {shortfall}."
            monitor.warn_all([thin], Harm.FEW_GROUPS)
    if options.balanced_bags:
        monitor.warn_all(
            data_warnings.tiny_bag_warnings(prepared.training.counted.counts.label_rows)
        )
    if bag_scheme(options).leaves_rows_out and options.group is None:
        joined = prepared.training.counted.roles.bags.joins_copies
        copies = data_warnings.copy_warnings(many_copies(profile, collision_rate), joined)
        monitor.warn_all(copies, Harm.COPIED_ROWS)
    elif bag_scheme(options).leaves_rows_out and options.group is not None:
        check_groups(options.group, profile)
        monitor.warn_all(data_warnings.few_group_warnings(options.group, profile), Harm.FEW_GROUPS)


def _count_training(
    pool: Pool, data: Any, options: TrainOptions, monitor: Monitor, stored: Schema | None
) -> CountedTable:
    monitor.progress(Progress("Reading", 0, "footers"))
    reading = options.only(ReadOptions)
    used, check = partial(is_used, options=options), partial(check_input_count, options)
    source = open_source(pool, data, reading, "The frame", used, check)
    if source.version is not None:
        monitor.note(f"Reading version {source.version} of the table.")
    roles = assign_roles(_training_columns(source, options, stored), options, monitor, source.name)
    monitor.warn_all(data_warnings.reading_warnings(source.fragments, roles.columns))
    # Out-of-bag predictions read a Dask frame again, so it stays. A value takes about 8 bytes.
    kept = len(roles.columns + roles.ids) if options.oob_predictions and is_partitioned(data) else 0
    width = _row_bytes(roles, options, _most_columns(roles, options))
    pool.ask_for(useful_threads(source.rows, options.n_estimators, growing=True))
    budget = Budget(tuple(pool.workers), width, source.rows, frame_bytes=8 * kept * source.rows)
    table = PartitionedTable.of(source, budget, options, len(roles.inputs))
    found = CountedTable.of(pool, table, roles)
    check_rows(found.counts, roles, source.name)
    if dropped := found.counts.missing_targets:
        monitor.warn(f"{dropped:,} rows have no target and are dropped.")
    return found


def _training_columns(
    source: Source, options: TrainOptions, stored: Schema | None
) -> dict[str, Column]:
    """To take more trees, a model must get each column as the kind that it was trained on."""
    as_text = list(options.categorical)
    numbers = set()
    if stored is not None:
        for column in stored.inputs:
            if isinstance(column, CategoricalInput):
                as_text.append(column.name)
            elif column.kind == Kind.NUMBER:
                numbers.add(column.name)
        if stored.target.labels is None:
            numbers.add(stored.target.name)
    columns = table_columns(source.fragments, as_text)
    for name in numbers & columns.keys():
        columns[name] = replace(as_sas_number(columns[name]), dictionary=False)
    return columns


def _count_validation(
    pool: Pool, data: Any, config: ForestConfig, training: CountedTable, monitor: Monitor
) -> CountedTable:
    options, schema = config.options, config.schema
    # Filters choose the training rows. Validation rows are usually those that they leave out.
    reading = config.remembered.reading(options).model_copy(update={"filters": []})
    trained = training.roles
    used = {column.name for column in trained.outcome + trained.inputs + trained.bag_columns}
    source = open_source(pool, data, reading, "The validation frame", used.__contains__)
    columns = table_columns(source.fragments, options.categorical)
    roles = validation_roles(training.roles, schema, columns, source.name)
    monitor.warn_all(data_warnings.reading_warnings(source.fragments, roles.columns))
    table = PartitionedTable.of(source, training.table.budget, options, len(roles.inputs))
    found = CountedTable.of(pool, table, roles)
    check_rows(found.counts, roles, source.name)
    if dropped := found.counts.missing_targets:
        monitor.warn(f"{dropped:,} validation rows have no target and are dropped.")
    return found


@dataclass(frozen=True)
class _Sampling:
    rows: UsedRows
    rate: Rate
    mean: float | None  # None for classes
    total_weight: float
    rows_read: int
    rows_used: int
    max_bins: int
    calendar: bool
    stored: Schema | None  # whose bins take the place of the sample's

    def chunk(self, pieces: Iterable[Piece]) -> Sample:
        ((partition, frame),) = pieces
        streams, first = self.rows.streams(partition, frame), self.rows.first_rows[partition.index]
        return take_sample(streams, self.rows.roles, first, self.rate, self.mean, self.total_weight)

    def finish(
        self, samples: Sequence[Sample]
    ) -> tuple[tuple[Input, ...], dict[str, Array], Fraction, float, list[str]]:
        sample, roles = merge_samples(samples), self.rows.roles
        inputs, typical = fix_inputs(
            sample, roles, self.rate, self.max_bins, self.mean is None, self.calendar
        )
        if self.stored is not None:
            inputs, typical = with_stored_bins(inputs, typical, sample, self.stored)
        collision_rate = estimate_collision_rate(
            (pa.concat_arrays(c.drawn) for c in sample.columns), self.rows_used
        )
        return (
            inputs,
            typical,
            sample.deviation,
            collision_rate,
            data_warnings.id_like(sample, roles, self.rows_read),
        )


def _fix_schema(
    pool: Pool,
    training: CountedTable,
    options: TrainOptions,
    monitor: Monitor,
    stored: Schema | None,
) -> tuple[Schema, dict[str, Array], Fraction, float]:
    """What Prepared has from a sample of the rows."""
    table, roles, counts = training.table, training.roles, training.counts
    target = _target(training, options)
    check_options(options, target, _most_columns(roles, options), monitor)
    check_target(options, target)
    rate, mean = Rate.for_table(counts.rows_used, roles), None if target.labels else counts.mean
    how = _Sampling(
        training.used_rows(),
        rate,
        mean,
        float(counts.weight),
        counts.rows_read,
        counts.rows_used,
        options.max_bins,
        options.calendar,
        stored,
    )
    filled = replace(table, partitions=[table.partitions[index] for index in counts.first_rows])
    progress = monitor.reporter("Reading", "choosing bins", 0, 0.4)
    inputs, typical, deviation, collision_rate, ids = pool.map_reduce(
        "choosing bins", filled, how.chunk, merge_samples, how.finish, progress
    )
    schema = Schema(inputs, target)
    if len(schema.columns) > MAX_INPUTS:
        raise InputError(
            f"With the parts of their dates there are {len(schema.columns):,} inputs, and the "
            f"limit is {MAX_INPUTS:,}. Pass --no-calendar, or choose among them with --drop."
        )
    numbers = [column.name for column in inputs if isinstance(column, NumericInput)]
    if options.raw_time == "drop" and options.time in numbers:
        schema = schema.without_raw(options.time)
    if options.level_means and stored is None:
        schema = with_level_means(pool, training, schema, deviation, collision_rate, monitor)
    monitor.warn_all(data_warnings.id_warnings(ids, schema))
    monitor.warn_all(data_warnings.near_spelling_warnings(schema.unordered))
    monitor.warn_all(data_warnings.serial_warnings(schema, typical))
    if options.task is None and target.name not in options.categorical:
        monitor.warn_all(data_warnings.text_target_warnings(target))
    if target.labels is None and len(counts.labels or ()) == 1:
        monitor.warn(f'The target "{target.name}" is constant, so there is nothing to learn.')
    return schema, typical, deviation, collision_rate


def _check_scratch(pool: Pool, size: int) -> None:
    if not size:
        return
    needed = size // len(pool.workers)
    for folder, free in pool.on_every_worker(
        "checking scratch space", Store.free_disk, Local.STORE
    ):
        if free < needed:
            raise InputError(
                f"The scratch folder {folder} has {size_text(free)} free, and each worker needs "
                f"{size_text(needed)}. Free some space, or pass --scratch."
            )


def _task_line(schema: Schema) -> str:
    target = schema.target
    classes = f" ({len(target.labels)} classes)" if target.labels else ""
    return (
        f'Task: {target.task} of "{one_line(target.name)}"{classes} '
        f"from {len(schema.inputs):,} inputs."
    )
