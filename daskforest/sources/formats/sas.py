"""Streaming one SAS data set, through ReadStat."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from daskforest.errors import InputError
from daskforest.sources.columns import Column, describe_schema
from daskforest.sources.files import File, check_unchanged
from daskforest.sources.fragments import FormatReader, Fragment, in_batches, rows_only

# Cells arrive as Python objects, and every call looks for its first row anew.
_CHUNK_CELLS = 1 << 19
# pyreadstat does not promise to be safe in threads.
_LOCK = threading.Lock()


def _read(file: File, encoding: str | None, **settings: Any) -> tuple[dict[str, list[Any]], Any]:
    import pyreadstat

    try:
        with _LOCK, file.open() if file.remote else nullcontext(file.url) as source:
            values, metadata = pyreadstat.read_sas7bdat(
                source, encoding=encoding, output_format="dict", **settings
            )
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        OSError,
        OverflowError,
        ValueError,
    ) as error:
        check_unchanged(file)
        raise InputError(
            f"{file.name}: cannot be read as a SAS data set: {error}. Copy it again, or pass "
            "--encoding if the fault is in its text."
        ) from error
    check_unchanged(file)
    return values, metadata


@dataclass(frozen=True)
class SasFormatReader(FormatReader):
    schema: pa.Schema
    encoding: str | None

    def tables(
        self, file: File, columns: Sequence[Column], start: int, stop: int, batch_rows: int
    ) -> Iterator[pa.Table]:
        wanted = {column.name for column in columns}
        fields = [field for field in self.schema if field.name in wanted]
        if not fields:
            yield from in_batches(rows_only(stop), start, stop, batch_rows)
            return
        names, step = [field.name for field in fields], max(_CHUNK_CELLS // len(fields), 1)
        for at in range(start, stop, step):
            rows = min(step, stop - at)
            values, _ = _read(file, self.encoding, usecols=names, row_offset=at, row_limit=rows)
            if len(values[names[0]]) != rows:
                raise InputError(f"{file.name} has fewer rows than it declares. Copy it again.")
            table = pa.table([_array(values.pop(f.name), f.type) for f in fields], names=names)
            yield from in_batches(table, 0, rows, batch_rows)


def _array(values: list[Any], type: pa.DataType) -> pa.Array:
    # SAS spells missing text as blanks.
    return pa.array([value or None for value in values] if type == pa.string() else values, type)


def inspect(file: File, encoding: str | None) -> Fragment:
    _, metadata = _read(file, encoding, metadataonly=True)
    rows, stored = metadata.number_rows or 0, metadata.readstat_variable_types
    types = {n: pa.string() if stored[n] == "string" else pa.float64() for n in stored}
    # A format may make a number a date or a time, which shows in its first value.
    unknown = [n for n in types if stored[n] != "string" and metadata.original_variable_types[n]]
    at, step = 0, 64
    while unknown and at < rows:
        values, _ = _read(file, encoding, usecols=unknown, row_offset=at, row_limit=step)
        for name, cells in values.items():
            if (type := pa.array(cells).type) != pa.null():
                types[name] = type
                unknown.remove(name)
        at, step = at + step, max(_CHUNK_CELLS // (len(unknown) + 1), 1)
    schema = pa.schema(types)
    columns = describe_schema(file.name, schema)
    return Fragment(file.name, columns, (rows,), file, SasFormatReader(schema, encoding))
