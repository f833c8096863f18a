"""Config files, and the paths in options."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from daskforest.config.base import listed
from daskforest.errors import InputError
from daskforest.urls import is_url

PATH_OPTIONS = ("data", "validation", "out", "run", "scratch", "score_data", "score_out")


def absolute(location: str, base: Path) -> str:
    """Workers and scheduled runs have working folders of their own, so paths are made whole."""
    if is_url(location):
        return location
    return os.path.normpath(base.absolute() / Path(location).expanduser())


def with_absolute_paths(values: Mapping[str, Any], base: Path) -> dict[str, Any]:
    whole = {
        name: absolute(os.fspath(value), base)
        if name in PATH_OPTIONS and isinstance(value, str | os.PathLike)
        else value
        for name, value in values.items()
    }
    if database := re.fullmatch("(sqlite:///)([^/:].*)", str(values.get("mlflow"))):
        whole["mlflow"] = database[1] + absolute(database[2], base)
    return whole


def read_config(path: Path) -> dict[str, Any]:
    """The keys of a TOML file, with its paths taken from the file's folder."""
    if path.is_dir():
        raise InputError(f"{path} is no config file. If it holds the data, pass it with --data.")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: cannot read the config file: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        hint = "" if path.suffix == ".toml" else " If it holds the data, pass it with --data."
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error
    if isinstance(runs := listed(values.get("runs")), list):
        values["runs"] = [absolute(str(run), path.parent) for run in runs]
    return with_absolute_paths(values, path.parent)
