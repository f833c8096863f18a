"""How a schedule meets faults. It runs in this process, on a real server."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from daskforest.config import split_schedule
from daskforest.monitor import Monitor
from tests.flows.prefect_api import configured


class Listener(Monitor):
    def __init__(self):
        self.heard = []

    def note(self, message):
        self.heard.append(message)
        assert len(self.heard) < 3, "it keeps on trying"

    warn = note


@pytest.fixture
def schedule(api, tmp_path, monkeypatch):
    """A service that has started, with one training run due. Closing `stack` stops it."""
    from daskforest.flows import serving
    from daskforest.flows.deployments import deployments

    name, monitor = tmp_path.name, Listener()
    values = {"name": name, "data": str(tmp_path / "data"), "out": str(tmp_path / "out")}
    wanted = deployments(*split_schedule(values | {"target": "y"}))
    monkeypatch.setattr(serving, "_POLL_SECONDS", 0)
    with configured(api.url), ExitStack() as stack:
        service = serving.Service(0, monitor)
        stack.enter_context(service.started(wanted))
        service.run_now(1)
        training, scoring = (api.deployment(flow, name) for flow in ("retrain", "score"))
        [run] = api.runs(training, waiting=True)

        def take_turns(*turns):
            """Each function stands in for the start of a run, and Ctrl-C follows the last."""
            left, real = list(turns), serving._run_once

            def turn(runner):
                left.pop(0)(lambda: real(runner))
                if not left:
                    raise KeyboardInterrupt

            monkeypatch.setattr(serving, "_run_once", turn)
            service.run_for_ever()

        yield SimpleNamespace(**locals())


@pytest.mark.parametrize("bug", [RuntimeError("a bug"), ExceptionGroup("tasks", [KeyError()])])
def test_a_bug_is_not_taken_for_an_absent_server(schedule, bug):
    def fail(_start):
        raise bug

    with pytest.raises(type(bug)) as raised:
        schedule.take_turns(fail, lambda _: pytest.fail("it was tried again"))
    assert raised.value is bug
    assert schedule.monitor.heard == []


def test_an_outage_just_as_a_run_starts_is_ridden_out(api, schedule):
    def while_away(start):
        # It refuses at once, as a proxy does. Prefect would knock at a closed port for seconds.
        with configured(f"{api.url}/away"):
            start()

    def when_back(start):
        # With nothing due, the runner asks the server and starts no process.
        api.request("DELETE", f"flow_runs/{schedule.run['id']}").raise_for_status()
        start()

    with pytest.raises(KeyboardInterrupt):
        schedule.take_turns(while_away, when_back)
    warning, note = schedule.monitor.heard
    assert warning.startswith("A request to the Prefect server failed")
    assert warning.endswith("Trying again.")
    assert note == "The Prefect server is back."


def test_a_failed_pause_is_told(schedule, absent):
    with absent():
        schedule.stack.close()
    [warning] = schedule.monitor.heard
    assert "could not be paused" in warning
    assert "hunter2" not in warning


def test_a_deleted_deployment_does_not_keep_the_other_from_pausing(api, schedule):
    api.request("DELETE", f"deployments/{schedule.training['id']}").raise_for_status()
    schedule.stack.close()
    assert api.get(f"deployments/{schedule.scoring['id']}")["paused"]
    assert schedule.monitor.heard == []


def test_a_run_that_ctrl_c_ends_as_it_starts_shows_as_cancelled(api, schedule):
    """Prefect takes a process for crashed that is stopped before it can hear why."""
    with pytest.raises(KeyboardInterrupt):
        schedule.take_turns(lambda _: api.set_state(schedule.run, "CRASHED", "Crashed"))
    assert api.ended(schedule.run)["state_type"] == "CANCELLED"
