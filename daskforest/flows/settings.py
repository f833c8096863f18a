"""Prefect's settings, as far as they are needed before Prefect is imported."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from daskforest.config import Options
from daskforest.errors import InputError, RunError
from daskforest.monitor import Monitor
from daskforest.urls import is_url, redacted

# The server's refusal of a request quotes the whole of it.
_LONGEST_CAUSE = 400


class Fault(NamedTuple):
    cause: str
    remedy: str


def runs_as_flow(asked: bool | None, monitor: Monitor) -> bool:
    """Unless a flow was asked for, a server that is away does not hold up the work."""
    if asked is False:
        return False
    # Prefect reads these when it is imported. The terminal has the monitor, so Prefect's own log
    # goes only to the server. Fewer retries end a command sooner if that server never returns.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", "3")
    if not server_is_configured():
        return bool(asked)
    if (fault := server_fault()) is None:
        return True
    if asked:
        raise RunError(f"{fault.cause} {fault.remedy}")
    monitor.warn(f"{fault.cause} This run goes on without it. {fault.remedy}")
    return False


def server_fault() -> Fault | None:
    """Why the configured server cannot be used just now."""
    silence_telemetry()
    from httpx import HTTPStatusError
    from prefect import get_client

    with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
        server = f"The Prefect server at {redacted(str(client.api_url))}"
        try:
            client.hello()  # Unlike the health check, this needs the login.
        except Exception as error:
            if isinstance(error, HTTPStatusError) and error.response.status_code == 401:
                return Fault(
                    f"{server} needs a valid login.",
                    "Set PREFECT_API_AUTH_STRING or PREFECT_API_KEY, or unset PREFECT_API_URL.",
                )
            return Fault(
                f"{server} does not answer ({first_line(error)}).",
                "Start it, or unset PREFECT_API_URL.",
            )
    return None


def check_parameter_size(error: Exception) -> None:
    """Only the server knows its limit, so its refusal is put into words that help."""
    if limit := re.search(r"parameters must be less than ([0-9,]+) bytes", str(error)):
        raise InputError(
            f"The options are over the Prefect server's limit of {limit[1]} bytes. Shorten the "
            "longest list, as with drop in place of features, or set "
            "PREFECT_SERVER_API_MAX_PARAMETER_SIZE=0 on the server. A single run can also go "
            "without it: pass --no-prefect."
        ) from None


def first_line(error: BaseException) -> str:
    """A failed request's cause, without credentials. That of a timeout has only a name."""
    return str(redacted(str(error).partition("\n")[0] or type(error).__name__))[:_LONGEST_CAUSE]


def refuse_credentials(options: Options) -> None:
    """A flow's parameters are stored on the server as plain text."""
    listed = [(name, v) for name, value in options for v in (value if name == "runs" else [value])]
    for name, value in listed:
        if isinstance(value, str) and is_url(value) and redacted(value) != value:
            remedy = (
                "in the environment, as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
                if name == "mlflow"
                else "and the workers in the environment (as AWS_ACCESS_KEY_ID) or in fsspec's "
                "configuration"
            )
            raise InputError(
                f"Option {name} = {redacted(value)} holds credentials, which Prefect would store "
                f"and show. Take them out of the URL, and give them to the driver {remedy}."
            )


def server_is_configured() -> bool:
    """Importing Prefect takes seconds, so it is asked only if some file could name a server."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))
    hints = {
        profiles: b"PREFECT_API_URL",
        Path(".env"): b"PREFECT_API_URL",
        Path("prefect.toml"): b"url",
        Path("pyproject.toml"): b"[tool.prefect",
    }
    if not os.environ.get("PREFECT_PROFILE") and not any(
        path.is_file() and hint in path.read_bytes() for path, hint in hints.items()
    ):
        return False
    silence_telemetry()
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def silence_telemetry() -> None:
    """Call before importing Prefect."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
