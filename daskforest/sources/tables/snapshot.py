"""One version of a table, as its log describes it: the columns, the files and what is deleted."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from daskforest.errors import InputError
from daskforest.place import locate, store_errors
from daskforest.sources.files import File, natural_key, stamp_of
from daskforest.sources.tables.deletes import Deletes
from daskforest.urls import redacted

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class TableSchema:
    """The table's columns, and which of them each column of a file is."""

    arrow: pa.Schema
    by_id: dict[int, str]
    by_name: dict[str, str]  # for a stored column without a field id, or if ids do not count
    any_case: bool = False  # Then those stored names are in lower case.
    defaults: dict[str, Any] = field(default_factory=dict)  # for files from before a column

    def name_of(self, stored: pa.Field) -> str | None:
        """None for a column that the table has dropped."""
        if self.by_id and (id := field_id(stored)) is not None:
            return self.by_id.get(id)
        return self.by_name.get(stored.name.lower() if self.any_case else stored.name)


def field_id(stored: pa.Field) -> int | None:
    id = (stored.metadata or {}).get(b"PARQUET:field_id")
    return None if id is None else int(id)


@dataclass(frozen=True)
class DataFile:
    file: File
    rows: int | None  # with the deleted ones, if the log tells
    values: dict[str, Any]  # of the columns that the table is partitioned by
    deletes: tuple[Deletes, ...]
    path: str  # as delete files spell it


@dataclass(frozen=True)
class Snapshot:
    location: str
    version: str
    schema: TableSchema
    files: list[DataFile]  # in the order of their rows
    warnings: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        """Equal for two snapshots only if they have the same columns and rows."""
        schema, digest = self.schema, hashlib.sha256()
        columns = [(column.name, str(column.type)) for column in schema.arrow]
        for part in (columns, schema.by_id, schema.by_name, schema.defaults, *self.files):
            digest.update(repr(part).encode())
        return digest.hexdigest()


def library_cause(error: Exception) -> str:
    """On one line, and without the colours that deltalake gives its causes."""
    return " ".join(re.sub(r"\x1b\[[0-9;]*m", "", str(error)).split()).rstrip(".")


def row_order(partition: Iterable[Any], written: int, path: str) -> tuple[Any, ...]:
    """Sorts files as hive folders are, and then by age.

    Names are random, so by name each commit would move the old rows into other bags and holdouts.
    """
    values = [(v is None, natural_key(v) if isinstance(v, str) else v) for v in partition]
    return values, written, natural_key(path)


def find_files(urls: Iterable[str], table: str) -> Mapping[str, File]:
    """The files that a log names, by those names. `table` says which version, for messages."""
    folders: dict[str, list[str]] = {}
    for url in dict.fromkeys(urls):
        folders.setdefault(url.rpartition("/")[0], []).append(url)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        listed = threads.map(_in_folder, folders, folders.values())
        found = {url: file for files in listed for url, file in files.items()}
    if lost := sorted(url for named in folders.values() for url in named if url not in found):
        raise InputError(
            f"{table} has lost {len(lost):,} of its files, such as {lost[0]}. They were vacuumed, "
            "expired or moved. Read a later version, or restore them."
        )
    return found


def _in_folder(folder: str, urls: Sequence[str]) -> dict[str, File]:
    system, path = locate(folder)
    by_name, shown = {url.rpartition("/")[2]: url for url in urls}, path.rpartition("/")[2]
    if local := isinstance(system, LocalFileSystem):
        stats = {name: file.stat() for name in by_name if (file := Path(path, name)).exists()}
        infos = {name: {"size": s.st_size, "mtime": s.st_mtime} for name, s in stats.items()}
    else:
        try:
            with store_errors():  # One request tells of a thousand files.
                infos = {i["name"].rpartition("/")[2]: i for i in system.ls(path, detail=True)}
        except FileNotFoundError:
            return {}
    return {
        url: File(
            f"{path}/{name}" if local else url,
            redacted(f"{shown}/{name}"),
            int(infos[name]["size"]),
            stamp_of(infos[name]),
        )
        for name, url in by_name.items()
        if name in infos
    }
