"""Keeps a scheduled run's state in the UI true of `latest`, whenever the run is cancelled."""

from contextlib import suppress
from uuid import UUID

from httpx import HTTPError
from prefect import get_client
from prefect.exceptions import CancelledRun, ObjectNotFound
from prefect.states import Completed

from daskforest.errors import InputError
from daskforest.runs.history import RunHistory

_PATIENCE_SECONDS = 10  # A server that is away must not keep a model out of service.


def stop_if_cancelled(flow_run: str) -> None:
    """Call just before `latest` moves. Prefect takes some seconds to stop a cancelled run."""
    timeout = {"timeout": _PATIENCE_SECONDS}
    with (
        suppress(HTTPError, OSError, ObjectNotFound),
        get_client(sync_client=True, httpx_settings=timeout) as client,
    ):
        state = client.read_flow_run(UUID(flow_run)).state
        if state and (state.is_cancelling() or state.is_cancelled()):
            raise CancelledRun("The run was cancelled before the gate. The current model stays.")


def complete_promoting_run(out: str | None) -> None:
    """Mark the flow run that moved `latest` as Completed, if it was stopped after doing so."""
    if out is None:
        return
    history = RunHistory(out)
    with suppress(HTTPError, OSError, ObjectNotFound, InputError, ValueError):
        latest = history.latest
        flow_run = history.promotion(latest).flow_run if latest else None
        if flow_run is None:
            return
        with get_client(sync_client=True) as client:
            state = client.read_flow_run(UUID(flow_run)).state
            if state and (state.is_cancelling() or state.is_cancelled() or state.is_crashed()):
                message = (
                    f"The current model is now {latest}. The run was stopped only after that, so "
                    "its artifacts may be missing."
                )
                client.set_flow_run_state(UUID(flow_run), Completed(message=message), force=True)
