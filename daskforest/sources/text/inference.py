"""Deciding a column of text's type from a summary of all its cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from daskforest.errors import InputError
from daskforest.sources.columns import ID_NAME, Column, Kind, describe, or_leave_out
from daskforest.sources.files import File
from daskforest.sources.text.cell_format import DATES, CellFormat, Spelling, numeric_codes, parse
from daskforest.sources.text.cell_summary import CellSummary, observe
from daskforest.sources.text.spelling import MARKS, Choice, choose_dates, choose_numbers, other_unit

# With this share of numbers, the rest is more likely dirt than a sign of categories.
_NEARLY_ALL = 0.9
_ROWS_A_LEVEL = 3  # or the values are few only because the rows are
_TYPES = {"text": pa.string(), "boolean": pa.bool_(), "integer": pa.int64()}
_TYPES["time"] = pa.time64("us")
_KEY_FORMS = frozenset({"integer", "whole", "point", "year first", "boolean"})


def infer_columns(seen: Mapping[str, CellSummary], as_text: Sequence[str]) -> dict[str, Column]:
    return {name: _infer(name, summary, name in as_text) for name, summary in seen.items()}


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
    cell_format = CellFormat(form, tuple(missing), _codes(seen))
    return replace(describe(name, type), cell_format=cell_format, cell_summary=seen)


def _codes(seen: CellSummary) -> tuple[float, ...]:
    return numeric_codes(seen.chosen_markers or ()) if seen.by_value else ()


def as_empty(name: str, seen: CellSummary) -> Column:
    return replace(_as(name, seen, "text"), kind=Kind.EMPTY, type=pa.null())


def _infer(name: str, seen: CellSummary, category: bool) -> Column:
    if not seen.values:
        return as_empty(name, seen)
    if seen.coded or (category and seen.fits.isdisjoint({"boolean", "integer", "whole"})):
        return _text(name, seen, settled=True)
    return _typed(name, seen) or _text(name, seen, settled=False)


def _typed(name: str, seen: CellSummary) -> Column | None:
    """None if the cells are only text."""
    if plain := seen.fits & {"boolean", "time"}:
        choice = Choice(min(plain))
    elif seen.fits & MARKS:
        choice = choose_numbers(name, seen)
    elif seen.fits & DATES.keys():
        choice = choose_dates(name, seen)
    else:
        return None
    return replace(_as(name, seen, choice.form), error=choice.error, warning=choice.warning)


def _are_labels(name: str, seen: CellSummary) -> bool:
    """Whether a little text among numbers is as it should be, as in 0, 1, 2, 3+."""
    few = seen.distinct is not None and seen.values >= _ROWS_A_LEVEL * len(seen.distinct)
    return bool(seen.misfit and (few or seen.quoted or seen.serials or ID_NAME.search(name)))


def _text(name: str, seen: CellSummary, settled: bool) -> Column:
    column = _as(name, seen, "text")
    assert column.cell_format is not None and seen.example is not None
    if not settled and seen.numbers >= _NEARLY_ALL * seen.values and not _are_labels(name, seen):
        return replace(column, error=f"{_misfit(name, seen)} {or_leave_out(name)}")
    warnings = []
    if not settled and seen.with_units > seen.values / 2:
        file, value = seen.misfit or seen.example
        warnings.append(
            f'{file}: column "{name}" is read as categories, because "{_short(value)}" is no '
            "plain number or date. If it holds amounts, write them as plain numbers, or list "
            "that value with --missing-values."
        )
    if seen.chosen_markers is None and (markers := seen.markers & set(column.cell_format.missing)):
        listed = " and ".join(f'"{marker}"' for marker in sorted(markers))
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


def spelling_of(column: Column) -> Spelling | None:
    """What a model keeps of a column that was text in a file or in the name of a folder."""
    seen = column.cell_summary
    if seen is None or column.cell_format is None:
        return None
    form = column.cell_format.form
    if form in ("integer", "point") and seen.fits >= MARKS:
        form = seen.decimal_mark or "number"
    return Spelling(form, seen.unit if column.kind == Kind.NUMBER else "")


def as_known_category(
    column: Column, levels: Sequence[str], missing: Sequence[str] | None
) -> Column:
    """A text file's column as text, whatever its cells look like. Any other column keeps its type.

    `missing` is what training took for missing in it, or None if training read no text.
    """
    seen = column.cell_summary
    if seen is None or seen.in_frame:
        return column if column.kind == Kind.UNSUPPORTED else replace(column, error=None)
    if missing is None:
        missing = [marker for marker in seen.missing if marker not in levels]
    elif seen.chosen_markers is not None:
        missing = seen.chosen_markers
    return _as(column.name, seen, "text", missing)


def as_known_number(column: Column) -> Column:
    """The column as the numbers, dates or times that a model expects, leading zeros or not."""
    seen = column.cell_summary
    if seen is None or not seen.values:
        return column
    if typed := _typed(column.name, seen):
        warnings = filter(None, (typed.warning, other_unit(column.name, seen)))
        return replace(typed, warning=" ".join(warnings) or None)
    if seen.in_frame:
        return column
    raise InputError(_misfit(column.name, seen))


def as_known_outcome(column: Column) -> Column:
    """A target or a weight as numbers. Unlike an input, it loses its missing codes here."""
    seen = column.cell_summary
    if seen and seen.trained and not seen.values and column.kind == Kind.NUMBER and _codes(seen):
        return replace(column, cell_format=CellFormat("point", (), _codes(seen)))
    return as_known_number(column)


def as_id(column: Column) -> Column:
    """An id is copied as it is written, unless it is a plain integer."""
    seen = column.cell_summary
    if seen is not None and column.type != pa.int64():
        return _as(column.name, seen, "text", seen.chosen_markers or ())
    return replace(column, error=None, warning=None) if column.kind == Kind.TEXT else column
