"""Waiting for workers that have been asked for."""

import time
from collections.abc import Callable

from daskforest.cluster.members import Members
from daskforest.monitor import Monitor, Progress
from daskforest.text import counted

# Workers that join later are used too, so those that are there do not idle for longer.
MOST_PATIENCE = 30.0
_POLL_SECONDS = 0.25


def show_waiting(monitor: Monitor, present: int, wanted: int, since: float) -> None:
    detail = f"{present} of {counted(wanted, 'worker')} after {time.monotonic() - since:.0f} s"
    monitor.progress(Progress("Waiting", present / wanted, detail))


def wait_for_workers(
    members: Members,
    wanted: int,
    monitor: Monitor,
    patience: Callable[[int], float],
    check: Callable[[], object] = lambda: None,
) -> int:
    """Until all are there, or none has joined for `patience(present)` seconds. Returns how many."""
    since = joined = time.monotonic()
    most = 0
    while (present := len(members.current(fresh=True))) < wanted:
        check()
        if present > most:
            most, joined = present, time.monotonic()
        if time.monotonic() > joined + patience(present):
            break
        show_waiting(monitor, present, wanted, since)
        time.sleep(_POLL_SECONDS)
    return present
