"""Finding the files of a table, and the columns that their folders' names carry."""

import os
import pickle
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from traceback import format_exception
from typing import IO, Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from daskforest.errors import InputError
from daskforest.urls import is_url, redacted

PARQUET_SUFFIXES = ("parquet", "parq", "pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# Table formats keep deleted and replaced rows in their files, and only their logs tell which.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
# What stores call a file's tag or time. Schedules compare stamps, so add new names at the end.
_VERSIONS = ["ETag", "mtime", "LastModified"]  # S3, local disks, Google, SFTP, SMB, HDFS
_VERSIONS += ["last_modified", "Last-Modified", "modificationTime", "modify"]  # Azure, web, FTP
_VERSIONS += ["Content-MD5", "Digest", "sha", "CRC"]  # web, GitHub, zip


@dataclass(frozen=True)
class File:
    url: str
    name: str  # as messages show it
    size: int
    stamp: str  # changes when the file does
    keys: tuple[tuple[str, str | None], ...] = ()
    # About its whole table. Schedules compare the repr, which a warning must not change.
    warnings: tuple[str, ...] = field(default=(), repr=False)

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


def _version(info: dict[str, Any]) -> Any:
    return next(filter(None, map(info.get, _VERSIONS)), None)


def stamp_of(info: dict[str, Any]) -> str:
    return f"{info['size']}:{_version(info)}"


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
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"{file.name} is gone, or a worker cannot see it at {file.url}. "
            "Every worker must be able to read the data."
        ) from error
    if not unchanged:
        raise InputError(f"{file.name} changed during the run. Run again once it is complete.")


@contextmanager
def portable_errors() -> Iterator[None]:
    """Dask sends an error as a plain Exception if a cause, such as aiohttp's, does not pickle."""
    try:
        yield
    except InputError as error:
        try:
            pickle.loads(pickle.dumps(_causes(error)))
        except Exception:
            text = "".join(format_exception(error.__cause__ or error.__context__))
            error.__cause__, error.__context__ = Exception(text), None
        raise


def _causes(error: BaseException) -> list[BaseException]:
    direct = filter(None, (error.__cause__, error.__context__))
    return [found for cause in direct for found in (cause, *_causes(cause))]


def list_files(location: str) -> list[File]:
    """The data files of a file, folder, glob or URL, in natural order."""
    system, path = _opened(location)
    try:
        system.invalidate_cache()  # A scheduled job lists the same folder again every night.
        root, found, warnings = _search(system, path, location)
        # A listing has the time of a link itself, not that of its file.
        found |= {name: _info(name) for name, info in found.items() if _is_link(system, info)}
    except OSError as error:
        raise InputError(f"{location} cannot be listed: {error}") from error
    if not all(map(_version, found.values())):
        warnings += (
            f"{redacted(location)}: the store gives no time or tag for some files, so a rewrite "
            "of the same size goes unnoticed. Leave the files unchanged during the run.",
        )
    folder = root.rstrip("/").rpartition("/")[2]
    files = []
    for name in sorted(found, key=natural_key):
        below = name.removeprefix(root).lstrip("/")
        url = system.unstrip_protocol(name) if is_url(location) else name
        size, stamp = found[name]["size"], stamp_of(found[name])
        files.append(File(url, f"{folder}/{below}", size, stamp, _keys(below), warnings))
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
        raise InputError(f"{location}: {error}") from error
    return system, path


def _resolved(location: str) -> tuple[Any, str]:
    system, path = _opened(location)
    local = isinstance(system, LocalFileSystem)
    return system, (os.path.realpath(path) if local else path).rstrip("/")


def _search(system: Any, path: str, location: str) -> tuple[str, dict[str, Any], tuple[str, ...]]:
    """The folder from which names and keys count, the files below it, and warnings."""
    if system.isfile(path):
        return path.rpartition("/")[0], {path: system.info(path)}, ()
    if system.isdir(path):
        root, found = path, _below(system, path)
    else:
        root, found = re.split(r"[*?[]", path)[0].rpartition("/")[0], {}
        for match, info in system.glob(path, detail=True).items():
            found |= {match: info} if info["type"] == "file" else _below(system, match)
        if not found:
            raise InputError(f"{location}: no such file or folder.")
    warnings = _check_plain(system, root, found, location)
    if not (found := _visible(found, root)):
        raise InputError(f"{location}: the folder holds no data files.")
    return root, found, warnings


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


def _check_plain(system: Any, root: str, found: Iterable[str], location: str) -> tuple[str, ...]:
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
    if kind := next(filter(None, map(_table_format, names)), None):
        raise InputError(
            f"{location} is in {kind} table, whose files also hold deleted and replaced rows. "
            "Export the table to plain Parquet, or pass it to daskforest.train as a frame."
        )


def _table_format(name: str) -> str | None:
    if "/metadata/" in name and name.endswith(".metadata.json"):
        return "an Iceberg"
    return next((kind for log, kind in _LOGS.items() if f"/{log}/" in name), None)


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
