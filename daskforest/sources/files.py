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

from fsspec.implementations.local import LocalFileSystem

from daskforest.errors import InputError, RunError
from daskforest.place import cause, locate, store_errors
from daskforest.sources import web
from daskforest.sources.streams import download, open_url
from daskforest.sources.tables.logs import ICEBERG_CATALOG, check_plain
from daskforest.urls import is_url, redacted, redacting, url_of, without_cache

PARQUET_SUFFIXES = ("parquet", "parq", "pq")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# What stores call a file's tag or time. Schedules compare stamps, so add new names at the end.
_VERSIONS = ["ETag", "mtime", "LastModified"]  # S3, local disks, Google, SFTP, SMB, HDFS
_VERSIONS += ["last_modified", "Last-Modified", "modificationTime", "modify"]  # Azure, web, FTP
_VERSIONS += ["Content-MD5", "Digest", "sha", "CRC"]  # web, GitHub, zip
_QUICK_DOWNLOAD_BYTES = 64 << 20


@dataclass(frozen=True)
class File:
    url: str
    name: str  # as messages show it
    size: int
    stamp: str  # changes when the file does
    keys: tuple[tuple[str, str | None], ...] = ()
    # About its whole table. Schedules compare the repr, which these must not change.
    warnings: tuple[str, ...] = field(default=(), repr=False)
    has_ranges: bool = field(default=True, repr=False)  # whether its store serves parts of it

    @property
    def remote(self) -> bool:
        return is_url(self.url)

    def open(self, in_order: bool = True) -> IO[bytes]:
        """A store reads far ahead, which is waste unless the file is read `in_order`."""
        if self.remote:
            return open_url(self.url, in_order, self.has_ranges)
        return Path(self.url).open("rb")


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
    system, path = locate(url)
    with store_errors():
        return dict(system.info(path))


def check_unchanged(file: File) -> None:
    try:
        unchanged = stamp_of(_info(file.url)) == file.stamp
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"{file.name} is gone, or a worker cannot see it at {file.url}. "
            "Every worker must be able to read the data."
        ) from error
    except OSError as error:
        raise RunError(
            f"A worker cannot reach {file.url}: {cause(error)}. Run again once it can."
        ) from error
    if not unchanged:
        raise InputError(f"{file.name} changed during the run. Run again once it is complete.")


@contextmanager
def portable_errors() -> Iterator[None]:
    """Readies errors to leave a worker, which logs them.

    Dask sends an error as a plain Exception if a cause, such as aiohttp's, does not pickle.
    """
    with redacting():
        try:
            yield
        except (InputError, RunError) as error:
            try:
                pickle.loads(pickle.dumps(_causes(error)))
            except Exception:
                text = "".join(format_exception(error.__cause__ or error.__context__))
                error.__cause__, error.__context__ = Exception(redacted(text)), None
            raise


def _causes(error: BaseException) -> list[BaseException]:
    direct = filter(None, (error.__cause__, error.__context__))
    return [found for nearest in direct for found in (nearest, *_causes(nearest))]


def list_files(location: str) -> list[File]:
    """The data files of a file, folder, glob or URL, in natural order."""
    with _listing(location):
        return _files(without_cache(location))


@contextmanager
def _listing(location: str) -> Iterator[None]:
    with redacting():
        try:
            with store_errors():
                yield
        except OSError as error:
            raise InputError(f"{location} cannot be listed: {error}") from error


def _files(location: str) -> list[File]:
    system, path = locate(location)
    root, found, warnings = _search(system, path, location)
    # A listing has the time of a link itself, not that of its file.
    found |= {name: _info(name) for name, info in found.items() if _is_link(system, info)}
    if not all(map(_version, found.values())):
        warnings += (
            f"{redacted(location)}: the store gives no time or tag for some files, so a rewrite "
            "of the same size goes unnoticed. Leave the files unchanged during the run.",
        )
    urls = {name: _url(system, location, name, info) for name, info in found.items()}
    sizes = {name: _size(system, info) for name, info in found.items()}
    largest = max(sizes, key=sizes.__getitem__)
    has_ranges = not web.is_web(location) or web.serves_ranges(system, urls[largest])
    if not has_ranges and sizes[largest] > _QUICK_DOWNLOAD_BYTES:
        warnings += (
            f"{redacted(location)}: the server takes no range requests, so every task downloads "
            "a whole file. It is faster to copy the data first.",
        )
    # The top of an archive has no name but the archive's.
    top = root or location.partition("::")[2]
    folder = (redacted(top) if is_url(top) else top).rstrip("/").rpartition("/")[2]
    files = []
    for name in sorted(found, key=natural_key):
        below, stamp = name.removeprefix(root).lstrip("/"), stamp_of(found[name])
        shown, keys = f"{folder}/{below}", _keys(below)
        files.append(File(urls[name], shown, sizes[name], stamp, keys, warnings, has_ranges))
    return files


def _url(system: Any, location: str, name: str, info: dict[str, Any]) -> str:
    if web.is_web(location):
        return str(info["name"])
    return url_of(system, name, location) if is_url(location) else name


def _size(system: Any, info: dict[str, Any]) -> int:
    if info["size"] is not None:
        return int(info["size"])
    with download(system, info["name"]) as copy:  # A server may tell none.
        return copy.seek(0, os.SEEK_END)


def check_apart(data: str, out: str) -> None:
    """What is written into a folder of data would be read as more of it."""
    if data.startswith(ICEBERG_CATALOG):
        return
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
        found = (system._strip_protocol(file.url) for file in files if file.remote)
    return [name.rpartition("/")[2] for name in found if name.rpartition("/")[0] == path]


def _resolved(location: str) -> tuple[Any, str]:
    with _listing(location):
        system, path = locate(without_cache(location))
    local = isinstance(system, LocalFileSystem)
    return system, (os.path.realpath(path) if local else path).rstrip("/")


def _search(system: Any, path: str, location: str) -> tuple[str, dict[str, Any], tuple[str, ...]]:
    """The folder from which names and keys count, the files below it, and warnings."""
    root, found, single = (web.search if web.is_web(location) else _matches)(system, path)
    if single:
        return root, found, ()
    if not found and root != path:
        raise InputError(f"{location}: no such file or folder.")
    warnings = check_plain(system, root, found, location)
    if not (found := _visible(found, root)):
        raise InputError(f"{location}: the folder holds no data files.")
    return root, found, warnings


def _matches(system: Any, path: str) -> tuple[str, dict[str, Any], bool]:
    """The folder from which names count, the files below it, and whether the path is a file."""
    if system.isfile(path):
        return path.rpartition("/")[0], {path: system.info(path)}, True
    if system.isdir(path):
        return path, _below(system, path), False
    found: dict[str, Any] = {}
    for match, info in system.glob(path, detail=True).items():
        found |= {match: info} if info["type"] == "file" else _below(system, match)
    return re.split(r"[*?[]", path)[0].rpartition("/")[0], found, False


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
