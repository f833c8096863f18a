"""Options cluster_class and cluster_options reach a flow in its environment.

They run code and may hold secrets, and parameters are stored as plain text and open to a form.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from daskforest.config import ClusterOptions
from daskforest.errors import InputError

RunOptions = TypeVar("RunOptions", bound=ClusterOptions)
_CLASS, _OPTIONS = "DASKFOREST_CLUSTER_CLASS", "DASKFOREST_CLUSTER_OPTIONS"
_VARIABLES = {"cluster_class": _CLASS, "cluster_options": _OPTIONS}


@contextmanager
def in_environment(options: RunOptions) -> Iterator[RunOptions]:
    """For a command that starts flows. Yields the options that may be their parameter."""
    before = {name: os.environ.get(name) for name in (_CLASS, _OPTIONS)}
    if options.names_cluster:  # What the command is given overrides what it inherits.
        keywords = options.cluster_options and json.dumps(options.cluster_options, default=str)
        _set({_CLASS: options.cluster_class, _OPTIONS: keywords or None})
    try:
        yield options.model_copy(update=dict.fromkeys(_VARIABLES))
    finally:
        _set(before)


def _set(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def from_environment(options: RunOptions) -> RunOptions:
    """For a flow: its parameter, with the cluster class that it is to start."""
    for name, variable in _VARIABLES.items():
        if getattr(options, name) is not None:
            raise InputError(f"Option {name} cannot be a flow's parameter. Set {variable} instead.")
    given = {name: os.environ.get(variable) or None for name, variable in _VARIABLES.items()}
    try:
        found = ClusterOptions.parse(dict(options.only(ClusterOptions)) | given)
    except InputError as error:
        raise InputError(f"{error} A flow takes them from {_CLASS} and {_OPTIONS}.") from None
    return options.model_copy(update={name: getattr(found, name) for name in _VARIABLES})
