"""What the columns of a table are, across all of its files."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import pyarrow as pa

from daskforest.errors import InputError
from daskforest.sources.text.cell_format import CellFormat
from daskforest.sources.text.cell_summary import CellSummary
from daskforest.text import suggest

MAX_COLUMNS = 100_000
ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key))$|[a-z](?:Id|ID)$")
NO_HEADER = (
    "The header seems to be missing, since the first row holds numbers. If so, add a line of "
    "column names above it."
)
# The names under which pandas and Dask store an index that has none.
_NAMELESS_INDEX = ("__index_level_", "__null_dask_index__")


class Kind(StrEnum):
    NUMBER = "number"
    BOOLEAN = "boolean"
    TEXT = "text"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TIME = "time"
    DURATION = "duration"
    EMPTY = "empty"
    UNSUPPORTED = "unsupported"


INSTANTS = frozenset({Kind.DATE, Kind.TIMESTAMP})


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    type: pa.DataType  # of the values, without any dictionary
    dictionary: bool = False
    index: bool = False  # a stored pandas index
    blank: bool = False  # known to be all null, so that its type means nothing
    # An error and a warning, which matter only if the column is used.
    error: str | None = None
    warning: str | None = None
    # For text files, hive keys and the frames that a model reads: what the cells look like, and
    # how they are read.
    cell_summary: CellSummary | None = None
    cell_format: CellFormat | None = None
    # For a target: gives each class the spelling that the model has for it.
    respell: Callable[[Any], pa.Array] | None = None
    stored_as: str | None = None  # its name in the table, if the model's is another

    @property
    def stored_name(self) -> str:
        return self.name if self.stored_as is None else self.stored_as

    def checked_for_model(self) -> "Column":
        """As `checked`, but without advice on options that only training has."""
        if self.error:
            raise InputError(self.error.removesuffix(or_leave_out(self.stored_name)).rstrip())
        return self

    def checked(self) -> "Column":
        if self.error:
            raise InputError(self.error)
        return self


_KINDS = {
    Kind.NUMBER: (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal),
    Kind.BOOLEAN: (pa.types.is_boolean,),
    Kind.TEXT: (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    Kind.DATE: (pa.types.is_date,),
    Kind.TIMESTAMP: (pa.types.is_timestamp,),
    Kind.TIME: (pa.types.is_time,),
    Kind.DURATION: (pa.types.is_duration,),
    Kind.EMPTY: (pa.types.is_null,),
}


def describe(name: str, type: pa.DataType) -> Column:
    dictionary = pa.types.is_dictionary(type)
    values = type.value_type if dictionary else type
    kinds = (kind for kind, tests in _KINDS.items() if any(test(values) for test in tests))
    return Column(name, next(kinds, Kind.UNSUPPORTED), values, dictionary)


def check_names(source_name: str, names: Sequence[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"{source_name} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}."
        )
    if len(set(names)) < len(names):
        ((repeated, _),) = Counter(names).most_common(1)
        raise InputError(f'{source_name}: two columns are named "{repeated}". Rename one of them.')


def find_column(
    columns: Mapping[str, Column], name: str, role: str, source_name: str = ""
) -> Column:
    if name in columns:
        return columns[name]
    if f"/{name}=" in f"/{source_name}":
        glob = re.sub(f"(?<![^/])({re.escape(name)})=", r"\1[=]", source_name)
        hint = (
            " It is a key in the path given, and only the folders below that path give columns. "
            f"Give the folder above it, or the glob {shlex.quote(glob)}."
        )
    elif any(column.cell_summary and column.cell_summary.headless for column in columns.values()):
        hint = f" {NO_HEADER}"
    else:
        listed = ", ".join(list(columns)[:20]) + (", …" if len(columns) > 20 else "")
        hint = suggest(name, columns) or f" The columns are: {listed}."
    lacks = f"{source_name} has" if source_name else "There is"
    raise InputError(f'{lacks} no column "{name}" ({role}).{hint}')


def stored_index(schema: pa.Schema) -> list[str]:
    try:
        return [name for name in schema.pandas_metadata["index_columns"] if isinstance(name, str)]
    except (TypeError, KeyError, ValueError):
        return []


def describe_schema(source_name: str, schema: pa.Schema) -> tuple[Column, ...]:
    check_names(source_name, schema.names)
    index = stored_index(schema)
    return tuple(
        replace(describe(field.name, field.type), index=field.name in index)
        for field in schema
        if not field.name.startswith(_NAMELESS_INDEX)
    )


def or_leave_out(name: str) -> str:
    word = shlex.quote(name)
    return f"Pass --categorical {word} to read it as a category, or --drop {word}."


def merge_columns(files: Iterable[tuple[str, Sequence[Column]]]) -> dict[str, Column]:
    """The columns of all files, by name, in order of first appearance.

    A column whose kinds conflict becomes text with a fault.
    """
    merged: dict[str, Column] = {}
    first_in: dict[str, str] = {}
    for file, columns in files:
        for column in columns:
            name = column.name
            known = merged.get(column.name)
            if known is None or known.kind == Kind.EMPTY or (known.blank and _filled(column)):
                merged[name] = column
                first_in[name] = file
            elif column == known or not _filled(column) or known.error:
                continue
            elif column.kind == known.kind or {column.kind, known.kind} == INSTANTS:
                merged[name] = _widened(known, column)
            else:
                nested = [c for c in (known, column) if c.kind == Kind.UNSUPPORTED]
                merged[name] = replace(
                    nested[0] if nested else describe(name, pa.string()),
                    error=f'{file}: column "{name}" is {_kind(column)} here but {_kind(known)} in '
                    f"{first_in[name]}. "
                    + (f"Pass --drop {shlex.quote(name)}." if nested else or_leave_out(name)),
                )
    return merged


def _filled(column: Column) -> bool:
    return column.kind != Kind.EMPTY and not column.blank


def _kind(column: Column) -> str:
    return str(column.type if column.kind == Kind.UNSUPPORTED else column.kind)


def _widened(known: Column, other: Column) -> Column:
    if known.kind != other.kind:
        return known if known.kind == Kind.TIMESTAMP else other
    types = (known.type, other.type)
    try:
        schemas = [pa.schema([("value", type)]) for type in types]
        type = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        type = known.type
    if pa.uint64() in types and any(map(pa.types.is_signed_integer, types)):
        type = pa.decimal128(20)  # No integer type holds both.
    dictionary = known.dictionary or other.dictionary
    return replace(known, type=type, dictionary=dictionary, error=other.error)
