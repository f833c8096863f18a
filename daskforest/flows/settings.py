"""Prefect's settings, as far as they are needed before Prefect is imported."""

import os
from pathlib import Path

from daskforest.config import Options
from daskforest.errors import InputError, RunError
from daskforest.monitor import Monitor
from daskforest.urls import is_url, redacted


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
        raise RunError(f"{fault} Start it, or unset PREFECT_API_URL.")
    monitor.warn(f"{fault} This run goes on without it.")
    return False


def server_fault() -> str | None:
    """Why the configured server cannot be used just now."""
    silence_telemetry()
    from prefect import get_client

    with get_client(sync_client=True, httpx_settings={"timeout": 10}) as client:
        error = client.api_healthcheck()
        if error is None:
            return None
        url = redacted(str(client.api_url))
        return f"The Prefect server at {url} does not answer ({first_line(error)})."


def first_line(error: BaseException) -> str:
    """A failed request's cause, without credentials. That of a timeout has only a name."""
    return str(redacted(str(error).partition("\n")[0] or type(error).__name__))


def refuse_credentials(options: Options) -> None:
    """A flow's parameters are stored on the server as plain text."""
    listed = [(name, v) for name, value in options for v in (value if name == "runs" else [value])]
    for name, value in listed:
        if isinstance(value, str) and is_url(value) and redacted(value) != value:
            raise InputError(
                f"Option {name} = {redacted(value)} holds credentials, which Prefect would store "
                "and show. Take them out of the URL, and give them to the driver and the workers "
                "in the environment (as AWS_ACCESS_KEY_ID) or in fsspec's configuration."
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
