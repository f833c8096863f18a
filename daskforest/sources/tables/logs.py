"""Telling a table by its log, and refusing its bare files, which also hold deleted rows."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daskforest.errors import InputError
from daskforest.place import StoragePath
from daskforest.urls import is_url, redacted

# Only a table's log tells which rows count.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
ICEBERG_CATALOG = "iceberg://"
_DELTA_STORES = re.compile(r"(file|s3a?|gs|az|abfss?|hdfs)://")
_EXPORT = "Export the table to plain Parquet, or pass it to daskforest.train as a frame."
_REMEDIES = {
    "a Delta": "Give the table's own folder, on a disk or an object store, and choose rows with "
    "filters.",
    "an Iceberg": "Give the table's metadata file, or iceberg://CATALOG/NAMESPACE.TABLE.",
}


def table_format(location: str) -> str | None:
    """Delta or Iceberg, if the location is such a table as a whole."""
    if location.startswith(ICEBERG_CATALOG) or location.endswith(".metadata.json"):
        return "Iceberg"
    if not is_url(location) or _DELTA_STORES.match(location):
        with suppress(OSError):  # Listing the location says what is wrong.
            return "Delta" if (StoragePath(location) / "_delta_log").is_dir() else None
    return None


def check_plain(system: Any, root: str, found: Iterable[str], location: str) -> tuple[str, ...]:
    """Refuse the files of a table format. Returns a warning if the store will not tell."""
    _refuse_logs(found, location)
    # The location may be a glob in the table, or one of its partitions.
    top = re.sub(r"(/[^/]*=[^/]*)*/?$", "", root, count=1)
    iceberg = f"{top.removesuffix('/data')}/metadata"
    names: list[str] = []
    denied = []
    for folder in [*(f"{top}/{log}" for log in _LOGS), iceberg]:
        try:
            system.info(folder)  # `exists` and `glob` would take any error for absence.
            names += system.ls(folder, detail=False) if folder == iceberg else [f"{folder}/"]
        except FileNotFoundError:
            pass
        except Exception as error:  # Each store's library has errors of its own.
            if not _is_denial(error):
                raise InputError(
                    f"{location} may be in a Delta, Hudi or Iceberg table, but {folder} cannot be "
                    f"checked: {str(error) or type(error).__name__}. Run again once it can."
                ) from error
            denied.append(folder)
    _refuse_logs(names, location)
    if not denied:
        return ()
    # A reader may be limited to one prefix, so this is no error.
    warning = (
        f"{location}: access to {denied[0]} is denied, so the files are read as plain data. In a "
        "Delta, Hudi or Iceberg table they also hold deleted and replaced rows: export it first."
    )
    return (redacted(warning),)


def _is_denial(error: Exception) -> bool:
    """Azure's library gives a status, and Google's a plain OSError."""
    return (
        isinstance(error, PermissionError)
        or getattr(error, "status_code", None) == 403
        or str(error).startswith("Forbidden")
    )


def _refuse_logs(names: Iterable[str], location: str) -> None:
    if kind := next(filter(None, map(_log_kind, names)), None):
        raise InputError(
            f"{location} is in {kind} table, whose files also hold deleted and replaced rows. "
            + _REMEDIES.get(kind, _EXPORT)
        )


def _log_kind(name: str) -> str | None:
    if "/metadata/" in name and name.endswith(".metadata.json"):
        return "an Iceberg"
    return next((kind for log, kind in _LOGS.items() if f"/{log}/" in name), None)
