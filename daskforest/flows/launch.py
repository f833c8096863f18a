"""Running a flow from the command line, on the configured server or on a temporary one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any
from uuid import UUID

from daskforest.config import EvaluateOptions, ScoreOptions, TrainOptions
from daskforest.errors import RunError
from daskforest.flows.cluster_variables import in_environment
from daskforest.flows.server import local_server
from daskforest.flows.settings import (
    check_parameter_size,
    first_line,
    refuse_credentials,
    server_is_configured,
    silence_telemetry,
)
from daskforest.monitor import Monitor

if TYPE_CHECKING:
    from daskforest.jobs.evaluate import EvaluateJob


def run_training_flow(options: TrainOptions, monitor: Monitor) -> None:
    refuse_credentials(options)
    with _prefect(monitor), in_environment(options) as options:
        from daskforest.flows.pipelines import train_flow

        train_flow(options)


def run_scoring_flow(options: ScoreOptions, monitor: Monitor) -> int:
    refuse_credentials(options)
    with _prefect(monitor) as results, in_environment(options) as options:
        from daskforest.flows.pipelines import score_flow

        score_flow(options)
    return int(results[0])


def run_evaluating_flow(options: EvaluateOptions, monitor: Monitor) -> "EvaluateJob":
    refuse_credentials(options)
    with _prefect(monitor) as results, in_environment(options) as options:
        from daskforest.flows.pipelines import evaluate_flow

        evaluate_flow(options)
    evaluating: EvaluateJob = results[0]
    return evaluating


@contextmanager
def using_server(url: str) -> Iterator[None]:
    """Point Prefect at a server that stops when this context has ended."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogHandler
    from prefect.settings import PREFECT_API_URL, PREFECT_UI_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: url, PREFECT_UI_URL: url.removesuffix("/api")}):
        try:
            yield
        finally:
            # Logs and task records are sent in the background, and must arrive before it stops.
            EventsWorker.drain_all(timeout=30)  # Prefect has no public way to wait for events.
            APILogHandler().flush()


@contextmanager
def _prefect(monitor: Monitor) -> Iterator[list[Any]]:
    """Yield the list to which the flow adds its result, once its files are written."""
    silence_telemetry()
    with ExitStack() as stack:
        if not server_is_configured():
            monitor.note("Starting a temporary Prefect server.")
            stack.enter_context(using_server(stack.enter_context(local_server())))

        from httpx import HTTPError

        from daskforest.flows.watching import called_from

        caller = stack.enter_context(called_from(monitor))
        try:
            yield caller.results
        except HTTPError as error:
            check_parameter_size(error)
            cause = first_line(error)
            if not caller.results:
                # The error quotes the server's URL, which may hold a password.
                raise caller.error or RunError(
                    f"The run has no result, since a request to the Prefect server failed "
                    f"({cause}). Pass --no-prefect to work without it."
                ) from None
            monitor.warn(
                f"The Prefect server did not record this run ({cause}). Its files are complete."
            )
        finally:
            if caller.cancelled:
                with suppress(HTTPError):
                    _record_as_cancelled(caller.cancelled)


def _record_as_cancelled(run: UUID) -> None:
    """Prefect takes a run that was interrupted for crashed."""
    from prefect import get_client
    from prefect.states import Cancelled

    with get_client(sync_client=True) as client:
        client.set_flow_run_state(run, Cancelled(), force=True)
