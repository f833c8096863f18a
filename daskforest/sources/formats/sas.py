"""Streaming one SAS data set, through ReadStat.

SAS stores a date or a time as a plain number, and only the name of its format says so.
"""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from daskforest.arrays import Array
from daskforest.errors import InputError
from daskforest.sources.columns import Column, Kind, check_names, describe
from daskforest.sources.files import File, check_unchanged
from daskforest.sources.fragments import FormatReader, Fragment, in_batches, rows_only

_DAY = 86_400
_DAYS_BEFORE_1970 = 3653
_YEARS_1_TO_9999 = (-62_135_596_800, 253_402_300_800)  # in seconds
_WIDTH = r"\d*\.?\d*"
# These also take a datetime, and show only its time of day.
_CLOCKS = "TOD|TIMEAMPM"
_TYPES = {
    r"DATE|DAY|DOWNAME|JUL(DAY|IAN)|PDJUL[GI]|MON(NAME|TH|YY)|QTRR?|YEAR|YYMON|MINGUO|NENGO"
    r"|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYQZ|(YY)?WEEK[UVW]|WEEKDAY|H(EB)?DATE"
    r"|(WEEK|WORD)DAT[EX]|(B|E|IS)8601DA|NLDATE[A-Z]*|[A-Z]{3}DF(D[DEN]|DWN|M[NY]|W[DK]X)": (
        pa.date32()
    ),
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)"
    r"|NLDATM[A-Z]*|[A-Z]{3}DFDT": pa.timestamp("us"),
    rf"TIME|HHMM|HOUR|MMSS|{_CLOCKS}|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)": pa.time64("us"),
}
_UNITS = {Kind.DATE: "days since 1960", Kind.TIMESTAMP: "seconds since 1960", Kind.TIME: "seconds"}
# Cells arrive as Python objects, and every call looks for its first row anew.
_CHUNK_CELLS = 1 << 19
# pyreadstat does not promise to be safe in threads.
_LOCK = threading.Lock()


@dataclass(frozen=True)
class _DatedColumn(Column):
    """One that can also be read as the numbers that SAS stores."""


def _is_among(format: str, names: str) -> bool:
    return bool(re.fullmatch(f"(?:{names}){_WIDTH}", format, re.IGNORECASE))


def number_column(name: str, format: str) -> Column:
    for names, type in _TYPES.items():
        if _is_among(format, names):
            return _DatedColumn(name, describe(name, type).kind, type)
    return describe(name, pa.float64())


def as_sas_number(column: Column) -> Column:
    """For a use that takes no date or time. Any other column stays as it is."""
    if not isinstance(column, _DatedColumn):
        return column
    warning = (
        f'Column "{column.name}" is read as the number that SAS stores: {_UNITS[column.kind]}.'
    )
    return Column(column.name, Kind.NUMBER, pa.float64(), warning=warning)


def dated(numbers: Array, column: Column, format: str, source_name: str) -> pa.Array:
    """SAS's numbers in the column's type. A time may be negative, or longer than a day."""
    absent = np.isnan(numbers)
    numbers = np.where(absent, 0, numbers)
    if column.kind == Kind.DATE:
        seconds = (np.trunc(numbers) - _DAYS_BEFORE_1970) * _DAY
    elif column.kind == Kind.TIMESTAMP:
        seconds = np.floor(numbers) - _DAYS_BEFORE_1970 * _DAY
    else:
        seconds = np.floor(numbers % _DAY if _is_among(format, _CLOCKS) else numbers)
    if len(wrong := numbers[(seconds < _YEARS_1_TO_9999[0]) | (seconds >= _YEARS_1_TO_9999[1])]):
        raise InputError(
            f'{source_name}: column "{column.name}" has the format {format} and holds '
            f"{wrong[0]:.15g}, which is no {column.kind}. Correct the format in SAS, or leave the "
            "column out with --drop."
        )
    if column.kind == Kind.DATE:
        return pa.array((seconds // _DAY).astype(np.int32), column.type, mask=absent)
    ticks = seconds.astype(np.int64) * 10**6 + np.round(numbers % 1 * 1e6).astype(np.int64)
    return pa.array(ticks, column.type, mask=absent)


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
