"""The calibrate stage: one pass that counts held-out votes, and the map that is fitted to them."""

from dataclasses import replace

from daskforest.bags import has_unseen_rows
from daskforest.cluster.pool import Pool
from daskforest.config import TrainOptions
from daskforest.errors import InputError, counted
from daskforest.evaluation.calibration import VoteCounts, fit_calibration, levelled
from daskforest.evaluation.held_out import CALIBRATING
from daskforest.model.decision_options import check_task
from daskforest.model.packed_trees import PackedTrees
from daskforest.monitor import Monitor
from daskforest.resident.prepared import ForestConfig, Prepared, shared_forest

_FEW_ROWS = 25  # of a class, whose share is then uncertain by a fifth


def check_decision(options: TrainOptions, validation: object) -> None:
    """The faults that show without any data."""
    check_task(options, options.task)
    if options.calibrate and not has_unseen_rows(options, validation):
        raise InputError(
            "Option calibrate needs rows that the trees do not see, and max_samples = 1 leaves "
            "none. Pass --holdout or --validation, or lower max_samples."
        )


def check_calibration_rows(prepared: Prepared, options: TrainOptions, monitor: Monitor) -> None:
    """Refuse rows that cannot fit a calibration, before any tree is grown."""
    if not options.calibrate:
        return
    held_out = prepared.held_out(options)
    held_out.require(CALIBRATING, "calibrate")
    rows = held_out.counts.label_rows
    label = min(prepared.schema.target.labels or (), key=rows.__getitem__)
    which = f"the rows of option {held_out.option}" if held_out.option else "the training rows"
    if rows[label] < _FEW_ROWS:
        monitor.warn(
            f'The calibration rests on only {counted(rows[label], "row")} of the class "{label}" '
            f"among {which}, so its probabilities are rough."
        )


def calibrate(
    pool: Pool, prepared: Prepared, config: ForestConfig, trees: PackedTrees, monitor: Monitor
) -> ForestConfig:
    held_out = prepared.held_out(config.options)
    votes = VoteCounts(config.ensemble, held_out.counts)
    thinned = config.options.balanced_bags and held_out.kind == "oob"
    fuller = [replace(votes, all_lacking=True)] if thinned else []
    with shared_forest(pool, prepared, config, trees) as forest:
        found = forest.passes(held_out).measure(
            dict.fromkeys([votes, *fuller], range(len(trees))), monitor.reporter("Calibrating")
        )
    if not found[votes].has_both_classes:
        raise InputError(
            "Option calibrate needs out-of-bag rows of both classes, and one class was in every "
            "bag. Raise n_estimators, lower max_samples, or pass --validation."
        )
    line = fit_calibration(found[votes], votes.row_weight)
    if fuller:
        line = levelled(line, found[fuller[0]], found[votes].event_share)
    return replace(config, calibration=line)
