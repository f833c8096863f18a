"""The time stage: whether the trees see the time's own value, as decided on later rows.

The value lets them follow a trend up to its last level. It also lets them learn the accidents of
the last few days, which every later row then gets. Rows out of bag cannot tell the two apart.
"""

from dataclasses import replace

from daskforest.binning.schema import NumericInput
from daskforest.cluster.pool import Pool
from daskforest.evaluation.held_out import JUDGING
from daskforest.monitor import Monitor
from daskforest.resident.narrowing import blank_raw
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.resident.sample import sampled
from daskforest.runs.summary import RawTime
from daskforest.stages.defaults import candidate_inputs, small_trial


def try_raw_time(
    pool: Pool, prepared: Prepared, config: ForestConfig, monitor: Monitor
) -> RawTime | None:
    """The choice and its errors; None if there is nothing to choose, or no rows to choose by."""
    options = config.options
    schema = prepared.schema
    rows = prepared.held_out_for(JUDGING, options)
    time = next((column for column in schema.inputs if column.name == options.time), None)
    if rows is None or rows.are_out_of_bag:
        return None
    if not isinstance(time, NumericInput) or len(schema.columns) == 1:
        return None
    if options.max_features == "auto":
        # With few inputs at a node, many splits are forced on the time, whatever it is worth.
        *_, most = candidate_inputs(schema, prepared.counts.rows_used)
        config = replace(config, options=options.model_copy(update={"max_features": most}))
    progress = monitor.reporter("Planning", "trying the time as an input")
    progress(0)
    with sampled(pool, prepared, rows, growing=True) as sample:
        with_it = small_trial(pool, sample, config, rows)
        progress(0.5)
        for part in sample.parts_for(rows):
            blank_raw(part, time.name)
        without_it = small_trial(pool, sample, config, rows)
    progress(1)
    if with_it is None or without_it is None:
        return None
    return RawTime(
        choice="keep" if with_it.error <= without_it.error else "drop",
        chosen_on=rows.kind,
        error_with=float(with_it.error),
        error_without=float(without_it.error),
    )
