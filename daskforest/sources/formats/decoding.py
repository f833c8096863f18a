"""A text file as a stream of UTF-8, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from daskforest.errors import InputError
from daskforest.sources.files import File, check_unchanged

_STEP = 1 << 20
# UTF-32 comes first, because its mark begins like that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(
            f'Option encoding: "{encoding}" is not known. Examples are cp1252, cp932 and utf-16.'
        ) from None


def _encoding(head: bytes, chosen: str | None) -> str:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    name = codecs.lookup(chosen or "utf-8").name.removesuffix("-sig")
    if name == "utf-16" or (chosen is None and max(even, odd) > len(head) / 8 > min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return name


class Text:
    """Reads forwards only. Positions count the bytes of the UTF-8."""

    def __init__(self, stream: Any, chosen: str | None) -> None:
        self.encoding = _encoding(stream.read(1024), chosen)
        stream.seek(0)
        self._stream, self._position, self._pending = stream, 0, b""
        self._decoder = codecs.getincrementaldecoder(self.encoding)()

    def read(self, size: int) -> bytes:
        """Fewer bytes than `size` only at the end."""
        if self.encoding == "utf-8":
            data: bytes = self._stream.read(size)
        else:
            while len(self._pending) < size:
                raw = self._stream.read(_STEP)
                self._pending += self._decoder.decode(raw, final=not raw).encode()
                if not raw:
                    break
            data, self._pending = self._pending[:size], self._pending[size:]
        self._position += len(data)
        return data

    def skip_to(self, position: int) -> None:
        if self.encoding == "utf-8":
            self._position = self._stream.seek(position)
        while self._position < position and self.read(min(_STEP, position - self._position)):
            pass


@contextmanager
def open_text(file: File, encoding: str | None) -> Iterator[Text]:
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(file.open())
            magic = stream.read(10)
            stream.seek(0)
            if magic.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.open(stream))
            elif magic.startswith(b"BZh") and magic.endswith(b"1AY&SY"):
                stream = stack.enter_context(bz2.open(stream))
            yield Text(stream, encoding)
        check_unchanged(file)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode("ascii", "replace")
        raise InputError(
            f"{file.name} is not valid {encoding or error.encoding.upper()}, near {near!r}. Pass "
            "its encoding, such as --encoding cp1252 (Western Windows) or cp932 (Japanese)."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        check_unchanged(file)
        raise InputError(f"{file.name} cannot be read: {error}. Copy it again.") from None
