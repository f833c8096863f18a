"""Flags made from the one definition of the options."""

import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

import click

from daskforest.config import PATH_OPTIONS, Options, read_config, with_absolute_paths

Command = TypeVar("Command", bound=Callable[..., Any])
_FIRST = ("data", "target", "out")  # in the help, since a run needs them


def flags(model: type[Options], without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Values reach the model as text, so that it alone validates them."""

    def decorate(command: Command) -> Command:
        fields = sorted(model.model_fields.items(), key=lambda item: item[0] not in _FIRST)
        for name, field in reversed(fields):
            if name in without:
                continue
            flag, text = "--" + name.replace("_", "-"), field.description or ""
            if field.annotation in (bool, bool | None):
                option = click.option(f"{flag}/--no-{flag[2:]}", default=None, help=text)
            else:
                many = _is_list(field.annotation)
                if many:
                    text += " Repeat for several."
                if field.default not in (None, []):
                    text += f" [default: {field.default}]"
                kind = "PATH" if name in PATH_OPTIONS else "VALUE"
                option = click.option(flag, multiple=many, metavar=kind, help=text)
            command = option(command)
        return command

    return decorate


def _is_list(annotation: Any) -> bool:
    return typing.get_origin(annotation) is list or any(map(_is_list, typing.get_args(annotation)))


def given(values: dict[str, Any], config: Path | None = None) -> dict[str, Any]:
    """The options of a config file, overridden by the flags that were given."""
    passed = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in values.items()
        if value not in (None, ())
    }
    return (read_config(config) if config else {}) | with_absolute_paths(passed, Path.cwd())


prefect_flag = click.option(
    "--prefect/--no-prefect",
    default=None,
    help="Run as a Prefect flow. By default, only if a Prefect server is configured.",
)
