"""The calibrate stage: one pass that counts held-out votes, and the map that is fitted to them."""

from dataclasses import replace

import numpy as np

from daskforest.bags import has_unseen_rows
from daskforest.cluster.pool import Pool, Reporter
from daskforest.config import TrainOptions
from daskforest.errors import InputError
from daskforest.evaluation.calibration import VoteCounts, fit_calibration, with_mean
from daskforest.evaluation.class_calibration import RowVotes, fit_class_calibration, unweighted
from daskforest.evaluation.held_out import CALIBRATING, HeldOut
from daskforest.model.decision import Calibration
from daskforest.model.decision_options import check_task
from daskforest.monitor import Monitor
from daskforest.resident.prepared import ForestConfig, Prepared
from daskforest.stages.trials import Trial, Voters
from daskforest.text import counted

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
    if not options.calibrate:  # Calibrating by default refuses nothing.
        return
    held_out = prepared.held_out(options, CALIBRATING)
    held_out.require(CALIBRATING, "calibrate")
    rows = held_out.counts.label_rows
    label = min(prepared.schema.target.labels or (), key=rows.__getitem__)
    which = f"the rows of option {held_out.option}" if held_out.option else "the training rows"
    if rows[label] < _FEW_ROWS and len(prepared.schema.target.labels or ()) == 2:
        monitor.warn(
            f'The calibration rests on only {counted(rows[label], "row")} of the class "{label}" '
            f"among {which}, so its probabilities are rough."
        )


def calibrate(
    pool: Pool, prepared: Prepared, config: ForestConfig, voters: Voters, monitor: Monitor
) -> tuple[Calibration, HeldOut | None]:
    """The calibration, and the rows that it was fitted on, if there were any."""
    options = config.options
    rows = prepared.held_out(options, CALIBRATING)
    if options.calibrate is None:
        rows = prepared.held_out_for(CALIBRATING, options) or prepared.out_of_bag_rows(options)
    if rows.voting_share:
        fit = _of_two_classes if config.ensemble.outputs == 2 else _of_many_classes
        trial = voters.trial(pool, prepared, config, rows)
        if calibration := fit(trial, monitor.reporter("Calibrating")):
            return calibration, rows.kind
    if options.calibrate:
        raise InputError(
            "Option calibrate needs out-of-bag rows of two classes, and the others were in every "
            "bag. Raise n_estimators, lower max_samples, or pass --validation."
        )
    return unweighted(config.evaluation(rows).class_weights), None


def _of_two_classes(trial: Trial, progress: Reporter) -> Calibration | None:
    config = trial.config
    votes = VoteCounts(config.ensemble, trial.rows.counts)
    fuller_votes = replace(votes, by_all_who_lack=True)
    thinned = config.options.balanced_bags and trial.rows.are_out_of_bag
    counts = trial.measure([votes, fuller_votes] if thinned else [votes], progress)
    if not counts[votes].has_both_classes:
        return None
    line = fit_calibration(counts[votes], votes.row_weight)
    return with_mean(line, counts[fuller_votes], counts[votes].event_share) if thinned else line


def _of_many_classes(trial: Trial, progress: Reporter) -> Calibration | None:
    config = trial.config
    with trial.on_a_sample() as sample:
        votes = RowVotes(config.ensemble, sample.counts.rows_used)
        row_votes = sample.measure([votes], progress)[votes]
    if len(np.unique(row_votes[:, 0])) < 2:
        return None
    class_weights = config.evaluation(trial.rows).class_weights
    class_sizes = config.class_sizes(trial.rows) / class_weights
    return fit_class_calibration(row_votes, class_sizes, class_weights)
