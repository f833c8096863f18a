"""Progress, warnings and errors as a terminal or a log shows them."""

import pickle

import pytest

import daskforest
from daskforest.monitor import Progress
from daskforest.report.console import ConsoleMonitor, Pace
from tests.helpers import make_table

NAME = "a\x1b[2J\nError: b\u2028"
SHOWN = r"a\x1b[2J\nError: b\u2028"


def details(*moments):
    """What is said at each (second, stage, fraction), and whether a log would have it."""
    now = 0
    pace, said = Pace(lambda: now), []
    for moment in moments:
        now = moment[0]
        said.append((pace.detail(Progress(*moment[1:])), pace.line_is_due()))
    return said


def test_a_slow_start_does_not_enter_the_time_left():
    steady = [(60 + step, "Growing", step / 100) for step in range(1, 101)]
    said = [text for text, _ in details((0, "Growing", 0), *steady)]
    assert said[:5] == [""] * 5
    assert (said[20], said[70], said[100]) == ("0:01:20 left", "0:00:30 left", "")


def test_every_stage_logs_a_line_and_a_long_one_some_more():
    moments = [(0, "a", 0), (1, "a", 1), (2, "b", 0), (11, "b", 0.5), (12, "b", 0.6)]
    assert [due for _, due in details(*moments)] == [True, False, True, False, True]


@pytest.mark.filterwarnings("ignore:.*constant or empty")
def test_a_name_stays_text_in_warnings(capsys):
    with pytest.warns(UserWarning) as caught:
        daskforest.train(make_table().rename(columns={"constant": NAME}), "y", n_estimators=1)
    assert any(f'Column "{SHOWN}" is constant' in str(found.message) for found in caught)
    ConsoleMonitor().warn(NAME)
    assert capsys.readouterr().err == f"Warning: {SHOWN}\n"


def test_a_name_stays_text_in_errors():
    with pytest.raises(daskforest.InputError) as raised:
        daskforest.train(make_table().rename(columns={"x": NAME}), "absent")
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert f"The columns are: {SHOWN}, gappy" in str(error)


@pytest.mark.filterwarnings("ignore:.*training never saw")
def test_a_name_stays_text_in_the_warnings_of_predict():
    frame = make_table().rename(columns={"colour": NAME})
    forest = daskforest.train(frame, "y", n_estimators=1).forest
    with pytest.warns(UserWarning) as caught:
        forest.predict(frame.assign(**{NAME: "new"}))
    assert str(caught[0].message).startswith(f'Column "{SHOWN}" has categories')
