"""Deciding a column of text's type from a summary of all its cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from daskforest.errors import InputError
from daskforest.sources.cell_format import DATES, CellFormat, parse
from daskforest.sources.cell_summary import CellSummary, observe
from daskforest.sources.columns import Column, Kind, describe, or_leave_out
from daskforest.sources.files import File

# With this share of numbers, the rest is more likely dirt than a sign of categories.
_NEARLY_ALL = 0.9
_MARKS = frozenset({"point", "comma"})
_TYPES = {"text": pa.string(), "boolean": pa.bool_(), "integer": pa.int64()}
_TYPES["time"] = pa.time64("us")
_KEY_FORMS = frozenset({"integer", "whole", "point", "year first", "boolean"})


def infer_columns(seen: Mapping[str, CellSummary], as_text: Sequence[str]) -> dict[str, Column]:
    shown = {e.fits & _MARKS for e in seen.values() if not e.coded and len(e.fits & _MARKS) == 1}
    decimal_mark = min(shown.pop()) if len(shown) == 1 else None
    return {
        name: _infer(name, replace(cell_summary, decimal_mark=decimal_mark), name in as_text)
        for name, cell_summary in seen.items()
    }


def key_columns(files: Sequence[File]) -> dict[str, Column]:
    """The columns in the names of the files' folders."""
    values: dict[str, set[str]] = {}
    for file in files:
        for key, value in file.keys:
            values.setdefault(key, set()).update([value] if value else [])
    return {key: _key_column(key, pa.array(sorted(v), pa.string())) for key, v in values.items()}


def _key_column(name: str, values: pa.Array) -> Column:
    seen = observe(CellSummary((), fits=_KEY_FORMS), values, None, f"The folders {name}=…")
    column = _infer(name, seen, False)
    assert column.cell_format is not None
    if column.kind == Kind.NUMBER:
        numbers = parse(pc.utf8_trim_whitespace(values), column.cell_format.form)
        if len(numbers.drop_null().unique()) < len(values.unique()) and seen.values:
            return _as(name, seen, "text")  # 1.1 and 1.10 are two folders.
    return replace(column, error=None)


def _as(name: str, seen: CellSummary, form: str, missing: Iterable[str] | None = None) -> Column:
    if form in DATES:
        type = pa.timestamp("us") if seen.clock else pa.date32()
    else:
        type = _TYPES.get(form, pa.float64())
    if missing is None:
        # Among country codes, NA is Namibia.
        codes = form == "text" and seen.capitals and seen.values and seen.chosen_markers is None
        missing = (marker for marker in seen.missing if not (codes and marker == "NA"))
    return replace(
        describe(name, type), cell_format=CellFormat(form, tuple(missing)), cell_summary=seen
    )


def _infer(name: str, seen: CellSummary, category: bool) -> Column:
    if not seen.values:
        return replace(_as(name, seen, "text"), kind=Kind.EMPTY, type=pa.null())
    if "boolean" in seen.fits:
        return _as(name, seen, "boolean")
    if "time" in seen.fits and not category:
        return _as(name, seen, "time")
    if seen.fits & _MARKS and not seen.coded:
        if not category or seen.fits & {"integer", "whole"}:
            return _numbers(name, seen)
    elif seen.fits & DATES.keys() and not category:
        return _dates(name, seen)
    return _text(name, seen, settled=category or seen.coded)


def _numbers(name: str, seen: CellSummary) -> Column:
    assert seen.example is not None
    file, value = seen.example
    marks = seen.fits & _MARKS
    if "integer" in seen.fits:
        return _as(name, seen, "integer")
    if len(marks) == 1 or seen.decimal_mark:
        return _as(name, seen, min(marks) if len(marks) == 1 else str(seen.decimal_mark))
    column = _as(name, seen, "comma" if "," in value else "point")
    warning = f'{file}: in column "{name}", the mark in "{value}" could also set off thousands.'
    if seen.semicolons and ("," in value or "." in value):
        return replace(column, warning=f"{warning} It is read as a decimal mark.")
    if "," in value:
        remedy = "Write the numbers with a decimal point and no other marks."
        return replace(column, error=f"{warning}\n{remedy}")
    return column


def _dates(name: str, seen: CellSummary) -> Column:
    assert seen.example is not None
    forms = seen.fits & DATES.keys()
    column = _as(name, seen, min(forms))
    if len(forms) == 1:
        return column
    return replace(
        column,
        error=f'{seen.example[0]}: column "{name}" holds dates such as "{seen.example[1]}", which '
        "could have the day or the month first. Write them as year-month-day.",
    )


def _text(name: str, seen: CellSummary, settled: bool) -> Column:
    column = _as(name, seen, "text")
    assert column.cell_format is not None and seen.example is not None
    if not settled and seen.numbers >= _NEARLY_ALL * seen.values:
        return replace(column, error=f"{_misfit(name, seen)}\n{or_leave_out(name)}")
    warnings = []
    if not settled and seen.with_units > seen.values / 2:
        file, value = seen.misfit or seen.example
        warnings.append(
            f'{file}: column "{name}" is read as categories, because "{_short(value)}" is no '
            "plain number or date. If it holds amounts, write them as plain numbers."
        )
    if seen.chosen_markers is None and (found := seen.markers & set(column.cell_format.missing)):
        listed = " and ".join(f'"{marker}"' for marker in sorted(found))
        warnings.append(
            f'In column "{name}", {listed} is read as missing. If it is a category, list the '
            "true spellings of missing with --missing-values."
        )
    return replace(column, warning=" ".join(warnings) or None)


def _misfit(name: str, seen: CellSummary) -> str:
    assert seen.example is not None
    if seen.misfit is None:
        return (
            f'{seen.example[0]}: column "{name}" mixes ways of writing numbers or dates, or holds '
            "an impossible date. Write all of its values alike."
        )
    return (
        f'{seen.misfit[0]}: column "{name}" should hold numbers or dates, but has '
        f'"{_short(seen.misfit[1])}". Correct it, or list it with --missing-values.'
    )


def _short(value: str) -> str:
    return value if len(value) <= 60 else f"{value[:60]}…"


def as_known_category(
    column: Column, levels: Sequence[str], missing: Sequence[str] | None
) -> Column:
    """The column as a model reads it, whatever else its file holds.

    `missing` is what training took for missing in it, or None if training read no text.
    """
    seen = column.cell_summary
    if seen is None:
        return column if column.kind == Kind.UNSUPPORTED else replace(column, error=None)
    if seen.chosen_markers is not None:
        missing = seen.chosen_markers
    elif missing is None:
        missing = [marker for marker in seen.missing if marker not in levels]
    return replace(_as(column.name, seen, "text", missing), levels=tuple(levels))


def as_known_number(column: Column) -> Column:
    """The column as the numbers, dates or times that a model expects, leading zeros or not."""
    seen = column.cell_summary
    if seen is None or column.kind != Kind.TEXT:
        return column
    if seen.fits & _MARKS:
        return _numbers(column.name, seen)
    if seen.fits & DATES.keys():
        return _dates(column.name, seen)
    raise InputError(_misfit(column.name, seen))


def as_id(column: Column) -> Column:
    """An id is copied as it is written, unless it is a plain integer."""
    seen = column.cell_summary
    if seen is not None and column.type != pa.int64():
        return _as(column.name, seen, "text", seen.chosen_markers or ())
    return replace(column, error=None, warning=None) if column.kind == Kind.TEXT else column
