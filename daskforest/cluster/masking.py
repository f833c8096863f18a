"""Keeps the values of cluster_options out of what a cluster's library says.

Any of them may be a secret, and libraries quote them in errors, job scripts and logs.
"""

import functools
import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from traceback import format_exception
from typing import Any

from daskforest.cluster.classes import leaves
from daskforest.urls import redacted

# Errors need these to make sense, so only a login or a query in them is hidden.
_PLACES = re.compile(r"host|interface|protocol|(\w+_)?address")
_ASSIGNED = re.compile(r"""(?:=|(?<!\S)--[\w-]+ +)["']?([^\s"'&;]+)|://[^/:@]*:([^@]+)@""")
_WORDS = re.compile(r"""[^\s=:@"',;&?]{8,}""")
_FLAG_OR_HOST = re.compile(r"--[a-z-]+|[0-9]+(\.[0-9]+){3}(:[0-9]+)?")
_LIBRARIES = re.compile(r"dask(?!forest)|distributed|coiled|tornado|asyncio|aiohttp|httpx|kr8s")
_SHORTEST = 3
_DISTINCT = 8  # So many characters are no part of another word by chance.

_hidden: list[set[str]] = []  # for each run


@contextmanager
def hiding(keywords: Mapping[str, Any]) -> Iterator[None]:
    """After an error they stay hidden, since a failed task is logged only when it is collected."""
    secrets = {
        spelling
        for piece in _pieces(keywords)
        if len(piece) >= _SHORTEST and not _FLAG_OR_HOST.fullmatch(piece)
        for spelling in (piece, repr(piece)[1:-1], json.dumps(piece)[1:-1])
    }
    _mask_logs()
    _hidden.append(secrets)
    yield
    _hidden.remove(secrets)


def masked(text: str) -> str:
    for secret in sorted(set().union(*_hidden), key=len, reverse=True):
        alone = rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(re.escape(secret) if len(secret) >= _DISTINCT else alone, "***", text)
    return str(redacted(text))


def _pieces(keywords: Mapping[str, Any]) -> Iterator[str]:
    """Each value, and the parts of it that a shell or a parser may quote by themselves."""
    for key, value in leaves(keywords):
        if isinstance(value, str | int) and not isinstance(value, bool):
            text = str(value)
            yield from (match[1] or match[2] for match in _ASSIGNED.finditer(text))
            if not _PLACES.fullmatch(key):
                yield from (text, *_WORDS.findall(text))


@functools.cache
def _mask_logs() -> None:
    """A filter would see only one logger's or one handler's records. The factory sees all."""
    make_record = logging.getLogRecordFactory()

    def masked_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if _hidden and _LIBRARIES.match(record.name or ""):
            error = record.exc_info[1] if record.exc_info else None
            lines = [record.getMessage(), *(["\n", *format_exception(error)] if error else [])]
            if (safe := masked(text := "".join(lines))) != text:
                record.msg, record.args, record.exc_info = safe, (), None
        return record

    logging.setLogRecordFactory(masked_record)
