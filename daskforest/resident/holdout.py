"""Option holdout: where a table is divided, and the refusal of a division that was not meant."""

from collections.abc import Iterable, Sequence
from functools import partial

from daskforest.binning import holdout
from daskforest.binning.holdout import HoldoutRule, Side, TimeCounts, merge_time_counts
from daskforest.binning.repeats import Sketch, merge_sketches
from daskforest.binning.roles import Roles
from daskforest.binning.row_counts import check_classes, row_times, used_rows
from daskforest.binning.schema import Target
from daskforest.cluster.pool import Pool
from daskforest.errors import InputError
from daskforest.monitor import Monitor
from daskforest.report.values import value_text
from daskforest.resident.counting import CountedTable
from daskforest.resident.source import Piece
from daskforest.sources.columns import Column, Kind
from daskforest.sources.source import Reader
from daskforest.text import counted, one_line

# A holdout is far from what was asked with this many times more rows, or fewer. Among few groups,
# chance alone often holds out a third of the share.
_FAR_MORE = 4
_FAR_FEWER = 8
_CENTURY = 100 * 365 * 86_400
# A few repeated or missing ids must not make tonight's split another kind than last night's.
_SPOILT_IDS = 0.01
# More rows of classes that training lacks are no accident.
_STRAY_CLASS_SHARE = 0.02


def hold_out(
    pool: Pool,
    whole: CountedTable,
    amount: float | str,
    monitor: Monitor,
    stored: HoldoutRule | None = None,
) -> tuple[CountedTable, CountedTable]:
    """The training rows and the validation rows. A warm start keeps the `stored` rule."""
    time = whole.roles.time
    limit = _time_limit(pool, whole, time, amount) if time else float(amount)
    side = Side(whole.roles, whole.counts.first_rows, _rule(pool, whole, stored), limit)
    training, validation = whole.divided(pool, side)
    if stored is not None and training.counts.rows_used and validation.counts.rows_used:
        return training, validation  # Its trees exist, so it is too late to ask for another split.
    if isinstance(amount, str):
        _check_span(pool, training, validation, amount)
    else:
        _check_share(training, validation, amount, side.by)
    if time is not None and whole.counts.timeless:
        monitor.warn(
            f'Rows with no "{time.name}" are training rows: {whole.counts.timeless:,} of them.'
        )
    return training, validation


def without_new_classes(
    pool: Pool, validation: CountedTable, target: Target, monitor: Monitor
) -> CountedTable:
    """The validation rows, less the odd one of a class that no training row has."""
    counts = validation.counts
    if target.labels is None:
        return validation
    strays = counts.rows_used - sum(counts.label_rows[label] for label in target.labels)
    if not strays:
        return validation
    allowed = min(max(1, _STRAY_CLASS_SHARE * counts.rows_used), counts.rows_used - 1)
    if counts.labels is None or strays > allowed:
        place = "The rows of option holdout" if validation.side else validation.table.source.name
        check_classes(counts, target, place)
    label = min(set(counts.label_rows) - set(target.labels))
    monitor.warn(
        f"The validation figures leave out {counted(strays, 'row')} of a class that the training "
        f'rows lack, such as "{one_line(label)}". The model cannot predict it.'
    )
    return validation.only_of(pool, target.labels)


def _rule(pool: Pool, whole: CountedTable, stored: HoldoutRule | None) -> HoldoutRule:
    if whole.roles.time is not None:
        return "time"
    if whole.roles.bag_columns:
        return "group"
    return "id" if stored != "row" and _has_unique_ids(pool, whole) else "row"


def _has_unique_ids(pool: Pool, whole: CountedTable) -> bool:
    """Judged on a sample by value, in which a repeated id comes with all of its rows."""
    roles = whole.roles
    if not roles.ids or any(column.kind == Kind.UNSUPPORTED for column in roles.ids):
        return False
    sample = partial(_sample_ids, whole.table.reader((*roles.ids, *roles.outcome)), roles)
    ids, missing = pool.map_reduce("holding rows out", whole.table, sample, _merge_ids, _merge_ids)
    repeated = 1 - len(ids.hashes) / max(ids.counts.sum(), 1)
    return bool(repeated + missing / whole.counts.rows_used <= _SPOILT_IDS)


def _sample_ids(reader: Reader, roles: Roles, pieces: Iterable[Piece]) -> tuple[Sketch, int]:
    ((partition, frame),) = pieces
    (stream,) = reader.streams(partition, frame)
    ids = Sketch()
    missing_rows = 0
    for table in used_rows(stream, roles):
        hashes, missing = holdout.id_hashes(table, roles.ids)
        ids = ids.added(hashes[~missing])
        missing_rows += int(missing.sum())
    return ids, missing_rows


def _merge_ids(parts: Sequence[tuple[Sketch, int]]) -> tuple[Sketch, int]:
    return merge_sketches([ids for ids, _ in parts]), sum(missing for _, missing in parts)


def _time_limit(pool: Pool, whole: CountedTable, time: Column, amount: float | str) -> float:
    """The time after which rows are held out."""
    counts = whole.counts
    if counts.timeless == counts.rows_used:
        raise InputError(f'The time column "{time.name}" is missing in every row that is used.')
    if isinstance(amount, str):
        return holdout.before_span(counts.latest, amount)
    return holdout.before_share(counts, amount, partial(count_times, pool, whole))


def count_times(pool: Pool, rows: CountedTable, low: float, high: float) -> TimeCounts:
    """The times from low to high, on both sides of any holdout."""
    assert rows.roles.time is not None
    reader = rows.table.reader((*rows.roles.outcome, rows.roles.time))
    count = partial(_count_times_of_piece, reader, rows.roles, low, high)
    return pool.map_reduce(
        "holding rows out", rows.table, count, merge_time_counts, merge_time_counts
    )


def _count_times_of_piece(
    reader: Reader, roles: Roles, low: float, high: float, pieces: Iterable[Piece]
) -> TimeCounts:
    ((partition, frame),) = pieces
    (stream,) = reader.streams(partition, frame)
    time = roles.time
    assert time is not None
    times = (row_times(table, time) for table in used_rows(stream, roles))
    return holdout.count_times(times, low, high)


def _check_share(
    training: CountedTable, validation: CountedTable, share: float, by: HoldoutRule
) -> None:
    kept = training.counts.rows_used
    held = validation.counts.rows_used
    if kept and 1 / _FAR_FEWER <= (held / kept) / (share / (1 - share)) <= _FAR_MORE:
        return
    roles = training.roles
    if roles.time is not None:
        cause = f'many rows share a value of "{roles.time.name}", and such rows stay together'
    elif by == "group":
        cause = f'the groups of "{roles.bag_columns[0].name}" are few, or one has most of the rows'
    else:
        cause = "there are too few rows"
    outcome = f"would set aside {held:,} of {kept + held:,} rows"
    if not kept or not held:
        outcome = "sets no row aside" if kept else "leaves no row to train on"
    raise InputError(
        f"Option holdout = {share!r} {outcome}, since {cause}. Choose another share, or pass "
        "--validation."
    )


def _check_span(pool: Pool, training: CountedTable, validation: CountedTable, span: str) -> None:
    """A span counts back from the latest time, so one mistyped date can leave it nearly empty."""
    time = training.roles.time
    assert time is not None
    kept = training.counts
    held = validation.counts
    if kept.timeless == kept.rows_used:
        raise InputError(
            f'Option holdout = {span!r} leaves no row to train on, since "{time.name}" spans too '
            "little."
        )
    start = holdout.before_span(kept.latest, span)
    rows_before = int(count_times(pool, training, start, kept.latest).rows.sum())
    # A placeholder such as 9999-12-31 may stand in many rows, but it lies far beyond the others.
    far_beyond = held.earliest - kept.latest > _CENTURY
    if far_beyond or _FAR_FEWER * held.rows_used < rows_before:
        raise InputError(
            f"Option holdout = {span!r} would set aside {counted(held.rows_used, 'row')}, where "
            f'the span before has {rows_before:,}. The latest "{time.name}" is '
            f"{value_text(time.kind, held.latest)}, and the last before the span is "
            f"{value_text(time.kind, kept.latest)}. Correct a stray date, leave it out with "
            "--filters, or give holdout as a share."
        )
