"""The second pass of the prepare stage: a sample of the rows, from which the bins are fixed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import pyarrow as pa

from daskforest.arrays import Array
from daskforest.binning import data_warnings
from daskforest.binning.repeats import estimate_collision_rate
from daskforest.binning.row_counts import decide_target
from daskforest.binning.sample import Rate, Sample, fix_inputs, merge_samples, take_sample
from daskforest.binning.schema import Input, NumericInput, Schema, Target
from daskforest.binning.stored_bins import with_stored_bins
from daskforest.binning.used_rows import UsedRows
from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.errors import InputError
from daskforest.growth.settings import check_options
from daskforest.kernels.routing.tiles import MAX_INPUTS
from daskforest.model.decision_options import check_target
from daskforest.monitor import Monitor
from daskforest.resident.counting import CountedTable
from daskforest.resident.level_means import with_level_means
from daskforest.resident.source import Piece
from daskforest.stages.count import most_columns


def decided_target(training: CountedTable, options: TrainOptions) -> Target:
    as_category = training.roles.target.name in options.categorical
    return decide_target(training.counts, training.roles, options.task, as_category)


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


def fix_schema(
    pool: Pool,
    training: CountedTable,
    options: TrainOptions,
    monitor: Monitor,
    stored: Schema | None,
) -> tuple[Schema, dict[str, Array], Fraction, float]:
    """What Prepared has from a sample of the rows."""
    table, roles, counts = training.table, training.roles, training.counts
    target = decided_target(training, options)
    check_options(options, target, most_columns(roles, options), monitor)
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
