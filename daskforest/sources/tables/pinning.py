"""A run's first look at its data, which fixes the version of a table for the rest of it."""

from importlib import import_module
from typing import Any

from daskforest.errors import InputError, needing_extra
from daskforest.place import store_errors
from daskforest.sources.files import File, list_files
from daskforest.sources.tables.logs import table_format
from daskforest.sources.tables.snapshot import Snapshot, library_cause
from daskforest.urls import redacting, without_cache


@redacting()
def pinned(data: Any, version: str | None = None) -> Any:
    """A table's Snapshot. Any other location, a frame and None stay as they are."""
    if isinstance(data, str) and (format := table_format(location := without_cache(data))):
        with needing_extra(format.lower(), f"The {format} table {data}"):
            log = import_module(f"{__package__}.{format.lower()}")
        try:
            with store_errors():
                return log.snapshot(location, version)
        except OSError as error:
            cause = library_cause(error)
            raise InputError(f"The {format} table {data} cannot be read: {cause}.") from error
    if version is not None and not isinstance(data, Snapshot):
        if isinstance(data, str):
            list_files(data)  # A wrong path is the likelier fault.
        raise InputError(
            f"Option data_version is for a Delta or Iceberg table, and "
            f"{data if isinstance(data, str) else 'a frame'} is neither. Leave it out."
        )
    return data


def files_of(data: str | Snapshot) -> list[File]:
    return list_files(data) if isinstance(data, str) else [listed.file for listed in data.files]
