"""What changed between two runs' summaries, and whether the gate lets the new one pass."""

import json
import math

import pandas as pd
import pytest

from daskforest.config import split_schedule
from daskforest.runs.changes import Rescored, changes_since, moved_inputs
from daskforest.runs.gate import rejection


def fitted(oob, validation=None, noise=0.0, baseline=20, target="y", backtest=None, **options):
    """A run with these errors. `noise` is the standard error of each, and of its skill's root."""
    errors = {"oob": oob, "validation": validation, "backtest": backtest}
    skill = {"standard_error": noise, "z": 9, "relative_errors": {"average_square_error": noise}}
    return {
        "target": target,
        "task": "regression",
        "classes": None,
        "event": None,
        "rows_used": 1,
        "unbiased_formula": 2,
        "options": {"group": None, "time": None} | options,
        "origin": {"data": str(oob)},
        "inputs": [],
        "copied_share": 0,
        "lone_predictors": [],
        "baseline": {"average_square_error": baseline},
        "validation_baseline": {"average_square_error": baseline},
        "backtest_baseline": {"average_square_error": baseline},
        "skill": {rows: skill | {"correlation": 0} for rows, error in errors.items() if error},
        **{rows: error and {"average_square_error": error} for rows, error in errors.items()},
    }


@pytest.mark.parametrize(
    ("gate", "new", "current", "cause"),
    [
        ({}, fitted(11.9), fitted(4), None),
        ({}, fitted(12.1), fitted(4), "explains 39.5% of the baseline's error, where that model"),
        ({}, fitted(13, noise=0.05), fitted(4), None),
        ({}, fitted(1, 13), fitted(4, 4), "lost over half"),
        ({}, fitted(13, 4), fitted(4, 4), None),
        ({}, fitted(13, group="shop"), fitted(4), None),
        ({}, fitted(3, baseline=4), fitted(4), "lost over half"),
        ({}, fitted(1, backtest=13, time="t"), fitted(4, backtest=4, time="t"), "in the backtest"),
        ({}, fitted(4, backtest=13, time="t"), fitted(4, time="t"), None),
        ({}, fitted(4, 4, backtest=13, time="t"), fitted(4, 4, backtest=4, time="t"), None),
        ({"max_error": 2}, fitted(1, backtest=3, time="t"), None, "in the backtest is 3"),
        ({"max_error": 2}, fitted(1, backtest=3), None, None),
        ({"max_error": 2}, fitted(2), None, None),
        ({"max_error": 2}, fitted(2.5), None, "out of bag is 2.5, above max_error = 2"),
        ({"max_error": 2}, fitted(1, 3), None, "on validation rows is 3"),
        ({"max_error": 2}, fitted(math.nan), None, "is nan"),
        ({"max_error": 2, "gate_measure": "log_loss"}, fitted(1), None, "has no log_loss"),
        ({"max_error_increase": 0.25}, fitted(9), None, None),
        ({"max_error_increase": 0.25}, fitted(5), fitted(4), None),
        ({"max_error_increase": 0.25}, fitted(5.1), fitted(4), "rose from 4 to 5.1"),
        ({"max_error_increase": 0.25}, fitted(5.1, noise=0.1), fitted(4, noise=0.1), None),
        ({"max_error_increase": 0}, fitted(5, 1), fitted(4), "rose from 4 to 5"),
        ({"max_error_increase": 0}, fitted(5, 1), fitted(4, 2), None),
        ({"max_error_increase": 0}, fitted(5), fitted(4, target="other"), None),
    ],
)
def test_the_gate(gate, new, current, cause):
    empty = pd.DataFrame({"Unbiased": []})
    unfit = Rescored("there are none")
    since = current and changes_since("old", current, empty, new, empty, unfit)
    reason = rejection(split_schedule(gate)[1], new, current, since)
    assert reason is None if cause is None else cause in reason


def test_inputs_move_when_they_leave_the_noise():
    def table(**rows):
        cells = [(name, *pair) for name, pair in rows.items()]
        return pd.DataFrame(cells, columns=["Variable", "Unbiased", "UnbiasedSE"])

    # Standard errors of 3 and 4 give the difference one of 5.
    before = table(still=(20, 3), fell=(20, 3), gone=(30, 1))
    now = table(still=(29, 4), fell=(9, 4), new=(40, 1))
    assert json.loads(json.dumps(moved_inputs(before, now)[0])) == [
        {"name": "new", "before": 0, "now": 40},
        {"name": "gone", "before": 30, "now": 0},
        {"name": "fell", "before": 20, "now": 9},
    ]
