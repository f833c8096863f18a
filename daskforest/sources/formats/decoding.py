"""A text file as a stream of UTF-8, whatever its compression and encoding."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer
import pyarrow as pa

from daskforest.errors import InputError
from daskforest.sources.files import File, check_unchanged

PASS_ENCODING = (
    "Pass its encoding, such as --encoding cp1252 (Western Windows) or cp932 (Japanese)."
)
_STEP = 1 << 20
_HEAD_BYTES = 1024
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# What follows a place inside a character of UTF-8, or inside a pair of UTF-16.
_INSIDE = re.compile(rb"[\x80-\xbf]|.?[\xdc-\xdf]", re.DOTALL)


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, UnicodeError):
        raise InputError(
            f'Option encoding: "{encoding}" is not known. Examples are cp1252, cp932 and utf-16.'
        ) from None


def _compression(magic: bytes) -> str | None:
    if magic.startswith(b"\x1f\x8b"):
        return "gzip"
    return "bz2" if magic.startswith(b"BZh") and magic.endswith(b"1AY&SY") else None


def _encoding(head: bytes, chosen: str | None) -> str:
    """A byte-order mark outranks the user's choice, which outranks a guess."""
    # Half a character at the end would rule out the true encoding.
    end = next((at for at in range(_HEAD_BYTES, 0, -4) if not _INSIDE.match(head, at)), 0)
    # The usual threshold suits prose, and takes a table's signs and short cells for noise.
    matches = charset_normalizer.from_bytes(head[:end], cp_isolation=_UNICODE, threshold=1.0)
    name = codecs.lookup(chosen or "utf-8").name.removesuffix("-sig")
    # UTF-8 goes first, since its bytes often make tidier text as UTF-16.
    for match in sorted(matches, key=lambda match: match.encoding != "utf_8"):
        found = codecs.lookup(match.encoding).name
        if match.bom or chosen is None or found.startswith(f"{name}-"):
            return found
    return "utf-16-le" if name == "utf-16" else name


class Text:
    """Reads forwards only. Positions count the bytes of the UTF-8."""

    def __init__(self, raw: IO[bytes], chosen: str | None, found: str | None) -> None:
        compression = _compression(raw.read(10))
        raw.seek(0)
        # Arrow cannot rewind, and a stream that is dropped closes the file, so this one is kept.
        self._head = pa.input_stream(raw, compression=compression)
        self.encoding = found or _encoding(self._head.read(_HEAD_BYTES + 2), chosen)
        raw.seek(0)
        stream = pa.input_stream(raw, compression=compression)
        self._stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
        self._position = 0
        self.seekable: bool = self._stream.seekable()  # Only plain UTF-8 is.

    def read(self, size: int) -> bytes:
        """Fewer bytes than `size` only at the end."""
        data: bytes = self._stream.read(size)
        self._position += len(data)
        return data

    def skip_to(self, position: int) -> None:
        if self.seekable:
            self._position = self._stream.seek(position)
        while self._position < position and self.read(min(_STEP, position - self._position)):
            pass


@contextmanager
def open_text(file: File, encoding: str | None, found: str | None = None) -> Iterator[Text]:
    """`encoding` is the user's choice, and `found` what an earlier reading made of it."""
    try:
        with file.open() if file.remote else Path(file.url).open("rb") as raw:
            yield Text(raw, encoding, found)
        check_unchanged(file)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10].decode("ascii", "replace")
        raise InputError(
            f"{file.name} is not valid {encoding or error.encoding.upper()}, near {near!r}. "
            f"{PASS_ENCODING}"
        ) from error
    except OSError as error:
        check_unchanged(file)
        raise InputError(f"{file.name} cannot be read: {error}. Copy it again.") from error
