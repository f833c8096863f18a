"""Reading a file at a URL as a local one is read: from any place, and with OSError for a fault."""

import io
import tempfile
from contextlib import ExitStack
from typing import IO, Any, cast

from fsspec.archive import AbstractArchiveFileSystem

from daskforest.errors import if_disk_is_full
from daskforest.place import locate, store_errors

_FTP_BLOCK_BYTES = 5 << 20


def open_url(url: str, in_order: bool, has_ranges: bool) -> IO[bytes]:
    system, path = locate(url)
    # An archive unpacks a file from its start for every step back.
    if not has_ranges or (isinstance(system, AbstractArchiveFileSystem) and not in_order):
        return download(system, path)
    settings: dict[str, Any] = {} if in_order else {"cache_type": "none"}
    if in_order and system.protocol == "ftp":  # It would connect anew for every 64 KB.
        settings["block_size"] = _FTP_BLOCK_BYTES
    with store_errors():
        return cast(IO[bytes], _Stream(system, system.open(path, "rb", **settings)))


def download(system: Any, path: str) -> IO[bytes]:
    """A temporary copy, which goes when it is closed."""
    full = (
        f"The temporary folder {tempfile.gettempdir()} has no room for a copy of {path}, "
        "which cannot be read in parts. Set TMPDIR for the driver and the workers."
    )
    with if_disk_is_full(full), store_errors(), ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        system.get_file(path, copy)
        copy.seek(0)
        on_failure.pop_all()
    return copy


class _Stream(io.RawIOBase):
    def __init__(self, system: Any, stream: Any) -> None:
        self._system, self._stream = system, stream  # An archive closes once nothing holds it.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        with store_errors():
            return bytes(self._stream.read(size))

    def readinto(self, buffer: Any) -> int:
        with store_errors():
            return int(self._stream.readinto(buffer))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with store_errors():
            self._stream.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._stream.tell())

    def close(self) -> None:
        super().close()
        self._stream.close()
