"""Telling a file's format, and inspecting it accordingly."""

from collections.abc import Sequence
from dataclasses import replace

from daskforest.config import ReadOptions
from daskforest.errors import InputError
from daskforest.sources.files import PARQUET_SUFFIXES, File, portable_errors
from daskforest.sources.formats import parquet, sas
from daskforest.sources.fragments import Fragment, NameCheck

_SUFFIXES = {
    **dict.fromkeys(PARQUET_SUFFIXES, "Parquet"),
    **dict.fromkeys(["csv", "tsv", "tab", "txt"], "text"),
    "sas7bdat": "SAS",
    **dict.fromkeys(["json", "jsonl", "ndjson"], "JSON"),
}
_MAGIC = {
    b"PAR1": "Parquet",
    bytes(12) + b"\xc2\xea\x81\x60": "SAS",
    b"PK\x03\x04": "an Excel workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "Arrow IPC",
    b"Obj\x01": "Avro",
    b"SQLite format 3\0": "an SQLite database",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xfd7zXZ": "compressed with xz",
}


def named_format(file: File) -> str | None:
    name = file.name.lower().removesuffix(".gz").removesuffix(".bz2")
    return _SUFFIXES.get(name.rpartition(".")[2])


def _format(file: File) -> str:
    named = named_format(file)
    if named not in (None, "text"):
        return str(named)
    try:
        with file.open(in_order=False) as stream:
            head = stream.read(16)
    except OSError as error:
        raise InputError(
            f"{file.name} cannot be opened: {error}. Every worker must be able to read the data."
        ) from error
    if head[8:12] == b"DUCK" and b"\0" in head[12:]:
        return "a DuckDB database"
    # A header may begin with PAR1, but holds no control characters.
    if named and head.startswith(b"PAR1") and b"\x15" not in head:
        return named
    return next((name for magic, name in _MAGIC.items() if head.startswith(magic)), "text")


def check_one_format(formats: Sequence[tuple[str, object]]) -> None:
    """Takes files' names with their formats. A stray file is an error: it may be lost data."""
    if strays := [name for name, format in formats if format != formats[0][1]]:
        raise InputError(
            f"{strays[0]} has another format than {formats[0][0]}. Move the stray file away, or "
            "choose the files with a glob such as folder/*.parquet."
        )


@portable_errors()
def inspect_files(
    files: Sequence[File], options: ReadOptions, check: NameCheck | None = None
) -> list[Fragment]:
    footers, fragments = parquet.Footers(), []
    for file in files:
        format = _format(file)
        if format == "Parquet":
            fragments.append(footers.inspect(file))
        elif format == "SAS":
            fragments.append(sas.inspect(file, options.encoding))
        elif format == "text":
            from daskforest.sources.formats import delimited

            fragments.append(delimited.inspect(file, options, check))
        else:
            raise InputError(
                f"{file.name} is {format}, which is not read. Save it as Parquet or CSV, or move "
                "it out of the data."
            )
    if files:  # Each has the table's warnings, since a filter may rule out any other.
        fragments[0] = replace(fragments[0], warnings=files[0].warnings + fragments[0].warnings)
    return fragments
