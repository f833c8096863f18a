"""What changed between two runs' summaries, and whether the gate lets the new one pass."""

import json
import math

import pandas as pd
import pytest

from daskforest.config import split_schedule
from daskforest.runs.changes import changes, moved_inputs
from daskforest.runs.gate import rejection


def fitted(oob, validation=None, target="y"):
    figures = [error and {"average_square_error": error} for error in (oob, validation)]
    kind = {
        "target": target,
        "task": "regression",
        "classes": None,
        "rows_used": 1,
        "unbiased_formula": 2,
    }
    return kind | {"oob": figures[0], "validation": figures[1]}


@pytest.mark.parametrize(
    ("gate", "new", "current", "cause"),
    [
        ({}, fitted(9), fitted(1), None),
        ({"max_error": 2}, fitted(2), None, None),
        ({"max_error": 2}, fitted(2.5), None, "out of bag is 2.5, above max_error = 2"),
        ({"max_error": 2}, fitted(1, 3), None, "on validation rows is 3"),
        ({"max_error": 2}, fitted(math.nan), None, "is nan"),
        ({"max_error": 2, "gate_measure": "log_loss"}, fitted(1), None, "has no log_loss"),
        ({"max_error_increase": 0.25}, fitted(9), None, None),
        ({"max_error_increase": 0.25}, fitted(5), fitted(4), None),
        ({"max_error_increase": 0.25}, fitted(5.1), fitted(4), "rose from 4 to 5.1"),
        ({"max_error_increase": 0}, fitted(5, 1), fitted(4), "rose from 4 to 5"),
        ({"max_error_increase": 0}, fitted(5, 1), fitted(4, 2), None),
        ({"max_error_increase": 0}, fitted(5), fitted(4, target="other"), None),
    ],
)
def test_the_gate(gate, new, current, cause):
    empty = pd.DataFrame({"Unbiased": []})
    since = current and changes("old", current, empty, new, empty, "there are none")
    found = rejection(split_schedule(gate)[1], new, current, since)
    assert found is None if cause is None else cause in found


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
