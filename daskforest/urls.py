"""Telling URLs from paths, and keeping their credentials out of what is shown or saved."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import format_exception
from typing import Any

from daskforest.errors import InputError, RunError

_SECRETS = [
    # A password may hold a slash, as AWS's keys do. Digits before a slash are a port.
    re.compile(r"(?<=://)[^\s/:@]*:(?![0-9]+/)\S*(?=@)"),
    # A token alone. Azure's URLs have the container's name in that place.
    re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?<!az://)[^\s/:@]+(?=@)"),
    # The names of files lack the scheme.
    re.compile(r"(?<!\S)[^\s/:@]+:[^\s/@]+(?=@[\w.:\[\]-]+/)"),
]
_QUERY = re.compile(r"(/[^\s?/]*\?)[\w.%-]+=[^\s'\"]*[^\s'\".,:]")


def is_url(location: str) -> bool:
    return "://" in location


def redacted(value: Any) -> Any:
    """Text, or lists and dicts of it, with *** for the user, password and query of each URL."""
    if isinstance(value, dict):
        return {key: redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redacted(item) for item in value]
    if not isinstance(value, str):
        return value
    for secret in _SECRETS:
        value = secret.sub("***", value)
    return _QUERY.sub(r"\1***", value)


@contextmanager
def redacting() -> Iterator[None]:
    """Take credentials out of the errors that pass through."""
    try:
        yield
    except (InputError, RunError) as error:
        error.args = tuple(map(redacted, error.args))
        # A traceback prints the causes too.
        if error.__cause__ and redacted(text := "".join(format_exception(error.__cause__))) != text:
            raise error from None
        raise
    except Exception as error:
        if (message := redacted(str(error))) == str(error):
            raise
        raise RunError(f"{type(error).__name__}: {message}") from None
