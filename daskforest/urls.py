"""The spelling of URLs, and keeping their credentials out of what is shown or saved."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import format_exception
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from daskforest.errors import InputError, RunError

_SECRETS = [
    # A password may hold a slash, as AWS's keys do, or else spaces. A port or a chain is none.
    re.compile(r"(?<=://)[^\s/:@]*:(?![0-9]+/|:(\w+:[:/]|/))(\S*|(?![0-9]*\W)[^/\n]*)(?=@)"),
    # urllib takes a password up to its slash for a port.
    re.compile(r"(?<=Port could not be cast to integer value as ).*"),
    # A token alone. Azure's URLs have the container's name in that place.
    re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?<!az://)[^\s/:@]+(?=@)"),
    # The names of files lack the scheme.
    re.compile(r"(?<!\S)[^\s/:@]+:[^\s/@]+(?=@[\w.:\[\]-]+/)"),
]
_QUERY = re.compile(r"(/[^\s?/]*\?)[\w.%-]+=[^\s'\"]*[^\s'\".,:]")


def is_url(location: str) -> bool:
    """Also a chain, such as zip::data.zip."""
    return "://" in location or bool(re.match("[a-z]+::", location))


def without_cache(location: str) -> str:
    """fsspec's caches never look at a file again, so a worker would read an earlier run's copy."""
    return re.sub("^((simplecache|filecache|blockcache|cached)(://)?::)+", "", location)


def url_of(system: Any, path: str, location: str) -> str:
    """The URL of a path that `system` found at the location, with its host, user and chain."""
    first, *inner = location.split("::")
    if inner and not is_url(inner[-1]):  # Workers have working folders of their own.
        inner[-1] = os.fspath(Path(inner[-1]).expanduser().absolute())
    if not system._get_kwargs_from_urls(first):
        return "::".join([system.unstrip_protocol(path), *inner])
    parts = urlsplit(first)
    # Azure's paths start with the container, which its URLs have before the account.
    for below in (path, path.partition("/")[2]):
        if system._strip_protocol(url := urlunsplit(parts._replace(path=below))) == path:
            return "::".join([url, *inner])
    raise InputError(f"{location} holds {path}, which a URL cannot name. Rename the file.")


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
