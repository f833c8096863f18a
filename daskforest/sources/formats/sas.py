"""Streaming one SAS data set, through ReadStat."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskforest.errors import InputError
from daskforest.sources.columns import Column, Kind, check_names, describe
from daskforest.sources.files import File, check_unchanged
from daskforest.sources.formats.sas_dates import dated, number_column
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
                source,
                encoding=encoding,
                output_format="dict",
                # It knows few formats, and wraps a time round at 24 hours.
                disable_datetime_conversion=True,
                **settings,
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
    stored: dict[str, Column]
    formats: dict[str, str]
    encoding: str | None

    def tables(
        self, file: File, columns: Sequence[Column], start: int, stop: int, batch_rows: int
    ) -> Iterator[pa.Table]:
        wanted = [column for column in columns if column.name in self.stored]
        if not wanted:
            yield from in_batches(rows_only(stop), start, stop, batch_rows)
            return
        names, step = [column.name for column in wanted], max(_CHUNK_CELLS // len(wanted), 1)
        for at in range(start, stop, step):
            rows = min(step, stop - at)
            values, _ = _read(file, self.encoding, usecols=names, row_offset=at, row_limit=rows)
            if len(values[names[0]]) != rows:
                raise InputError(f"{file.name} has fewer rows than it declares. Copy it again.")
            arrays = [self._array(values[column.name], column, file) for column in wanted]
            del values
            yield from in_batches(pa.table(arrays, names=names), 0, rows, batch_rows)

    def _array(self, values: list[Any], wanted: Column, file: File) -> pa.Array:
        stored = self.stored[wanted.name]
        if stored.kind == Kind.TEXT:
            # SAS spells missing text as blanks.
            return pa.array([value or None for value in values], pa.string())
        if Kind.NUMBER in (stored.kind, wanted.kind):
            return pa.array(values, pa.float64())
        return dated(np.array(values, float), stored, self.formats[stored.name], file.name)


def inspect(file: File, encoding: str | None) -> Fragment:
    _, metadata = _read(file, encoding, metadataonly=True)
    formats = {name: format or "" for name, format in metadata.original_variable_types.items()}
    check_names(file.name, list(formats))
    stored = {
        name: describe(name, pa.string())
        if type == "string"
        else number_column(name, formats[name])
        for name, type in metadata.readstat_variable_types.items()
    }
    reader = SasFormatReader(stored, formats, encoding)
    return Fragment(file.name, tuple(stored.values()), (metadata.number_rows or 0,), file, reader)
