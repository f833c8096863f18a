"""Finding the files of a table, and the columns that their folders' names carry."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskforest.errors import InputError
from daskforest.urls import is_url

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Table formats keep deleted and replaced rows in their files, and only their logs tell which.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}


@dataclass(frozen=True)
class File:
    url: str
    name: str  # as messages show it
    size: int
    stamp: str  # changes when the file does
    keys: tuple[tuple[str, str | None], ...] = ()

    @property
    def remote(self) -> bool:
        return is_url(self.url)

    def open(self, in_order: bool = True) -> IO[bytes]:
        """A store reads far ahead, which is waste unless the file is read `in_order`."""
        system, path = fsspec.core.url_to_fs(self.url)
        stream: IO[bytes] = system.open(path, "rb", **{} if in_order else {"cache_type": "none"})
        return stream


def natural_key(name: str) -> list[Any]:
    """Sorts part.2 before part.10."""
    parts = re.split(r"([0-9]+)", name)
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]


def stamp_of(info: dict[str, Any]) -> str:
    version = info.get("ETag") or info.get("mtime") or info.get("LastModified")
    return f"{info['size']}:{version}"


def _info(url: str) -> dict[str, Any]:
    if not is_url(url):
        status = os.stat(url)  # noqa: PTH116 (called for every file in every pass)
        return {"size": status.st_size, "mtime": status.st_mtime}
    system, path = fsspec.core.url_to_fs(url)
    system.invalidate_cache(path)
    return dict(system.info(path))


def check_unchanged(file: File) -> None:
    try:
        unchanged = stamp_of(_info(file.url)) == file.stamp
    except FileNotFoundError:
        raise InputError(
            f"{file.name} is gone, or a worker cannot see it at {file.url}. "
            "Every worker must be able to read the data."
        ) from None
    if not unchanged:
        raise InputError(f"{file.name} changed during the run. Run again once it is complete.")


def list_files(location: str) -> list[File]:
    """The data files of a file, folder, glob or URL, in natural order."""
    system, path = _opened(location)
    try:
        system.invalidate_cache()  # A scheduled job lists the same folder again every night.
        root, found = _search(system, path, location)
        # A listing has the time of a link itself, not that of its file.
        found |= {name: _info(name) for name, info in found.items() if _is_link(system, info)}
    except OSError as error:
        raise InputError(f"{location} cannot be listed: {error}") from None
    folder = root.rstrip("/").rpartition("/")[2]
    files = []
    for name in sorted(found, key=natural_key):
        below = name.removeprefix(root).lstrip("/")
        url = system.unstrip_protocol(name) if is_url(location) else name
        info = found[name]
        files.append(File(url, f"{folder}/{below}", info["size"], stamp_of(info), _keys(below)))
    return files


def check_apart(data: str, out: str) -> None:
    """What is written into a folder of data would be read as more of it."""
    system, folder = _resolved(data)
    other, written = _resolved(out)
    inside = type(system) is type(other) and f"{written}/".startswith(f"{folder}/")
    if inside and _visible({f"{written}/file": {}}, folder):
        raise InputError(
            f"{out} is within the data {data}, so the next run would read the output as rows. "
            "Choose a folder outside it."
        )


def files_in(files: Iterable[File], folder: str) -> list[str]:
    """The names of those that are directly in the folder."""
    system, path = _resolved(folder)
    if isinstance(system, LocalFileSystem):
        found = (os.path.realpath(file.url) for file in files if not file.remote)
    else:
        found, path = (file.url for file in files), system.unstrip_protocol(path)
    return [url.rpartition("/")[2] for url in found if url.rpartition("/")[0] == path]


def _opened(location: str) -> tuple[Any, str]:
    try:
        system, path = fsspec.core.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise InputError(f"{location}: {error}") from None
    return system, path


def _resolved(location: str) -> tuple[Any, str]:
    system, path = _opened(location)
    local = isinstance(system, LocalFileSystem)
    return system, (os.path.realpath(path) if local else path).rstrip("/")


def _search(system: Any, path: str, location: str) -> tuple[str, dict[str, Any]]:
    """The folder from which names and keys count, and the files below it."""
    if system.isfile(path):
        return path.rpartition("/")[0], {path: system.info(path)}
    if system.isdir(path):
        root, found = path, _below(system, path)
    else:
        root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], {}
        for match, info in system.glob(path, detail=True).items():
            found |= {match: info} if info["type"] == "file" else _below(system, match)
        if not found:
            raise InputError(f"{location}: no such file or folder.")
    if kind := _table_format(system, root, found):
        raise InputError(
            f"{location} is in {kind} table, whose files also hold deleted and replaced rows. "
            "Export the table to plain Parquet, or pass it to daskforest.train as a frame."
        )
    if not (found := _visible(found, root)):
        raise InputError(f"{location}: the folder holds no data files.")
    return root, found


def _is_link(system: Any, info: dict[str, Any]) -> bool:
    return isinstance(system, LocalFileSystem) and bool(info.get("islink"))


def _below(system: Any, folder: str) -> dict[str, Any]:
    found = {}
    # A local folder that may not be read would be passed over. Object stores reject this setting.
    strict = {"on_error": "raise"} if isinstance(system, LocalFileSystem) else {}
    for name, info in system.find(folder, detail=True, **strict).items():
        if name == folder or not (_is_link(system, info) and system.isdir(name)):
            found[name] = info
        elif any(parent.samefile(name) for parent in Path(name).parents):
            raise InputError(f"{name} links to a folder above itself. Remove the link.")
        else:
            found |= _below(system, name)  # `find` does not follow links.
    return found


def _table_format(system: Any, root: str, found: dict[str, Any]) -> str | None:
    for name in found:
        if "/metadata/" in name and name.endswith(".metadata.json"):
            return "an Iceberg"
        for log, kind in _LOGS.items():
            if f"/{log}/" in name:
                return kind
    # The location may be a glob in the table, or one of its partitions.
    top = re.sub(r"(/[^/]*=[^/]*)*/?$", "", root, count=1)
    with suppress(OSError):
        for log, kind in _LOGS.items():
            if system.exists(f"{top}/{log}"):
                return kind
        if system.glob(f"{top.removesuffix('/data')}/metadata/*.metadata.json"):
            return "an Iceberg"
    return None


def _visible(found: dict[str, Any], root: str) -> dict[str, Any]:
    """Writers hide markers, checksums and unfinished work behind a leading _ or dot."""
    return {
        name: info
        for name, info in found.items()
        if not name.endswith(("/", "_$folder$"))  # Object stores' stand-ins for folders.
        and not any(
            part.startswith(".") or (part.startswith("_") and "=" not in part)
            for part in name.removeprefix(root).split("/")
        )
    }


def _keys(path: str) -> tuple[tuple[str, str | None], ...]:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return tuple(
        (unquote(key), None if value in (_HIVE_NULL, "") else unquote(value))
        for key, value in pairs
    )
