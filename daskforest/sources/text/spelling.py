"""Choosing among the forms that all of a column's cells fit.

The column's own cells decide first, then the rest of its table, and then what training settled.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from daskforest.sources.columns import or_leave_out
from daskforest.sources.text.cell_format import DATES, FIRST_SHORT_YEAR
from daskforest.sources.text.cell_summary import CellSummary, has_mark

MARKS = frozenset({"point", "comma"})
_WITH_POINTS = frozenset("$£¥₹₩")  # Where these are money, a comma sets off thousands.
_DAY_OR_MONTH_FIRST = {"day first", "month first"}
_REWRITE = "Write them as year-month-day, with four digits for the year."


class Choice(NamedTuple):
    form: str
    warning: str | None = None
    error: str | None = None


def _trained(seen: CellSummary) -> str:
    return seen.trained.form if seen.trained else ""


def _unlike_training(file: str, name: str, change: str) -> str:
    return (
        f'{file}: column "{name}" has {change.replace("short ", "")} in training. All its values '
        "are read the new way, also those that alone would be read as in training."
    )


def with_decimal_marks(seen: Mapping[str, CellSummary]) -> dict[str, CellSummary]:
    """Each summary with the mark that the table's columns show, if they agree."""
    shown = {
        (min(marks), _trained(summary))
        for summary in seen.values()
        if not summary.coded and len(marks := summary.fits & MARKS) == 1
    }
    if len({mark for mark, _ in shown}) != 1:
        return dict(seen)
    # Columns that are spelt as in training are no sign that another has changed.
    changed = any(mark != trained for mark, trained in shown)
    mark, _ = min(shown)
    return {
        name: replace(s, decimal_mark=mark) if changed or _trained(s) not in MARKS else s
        for name, s in seen.items()
    }


def choose_numbers(name: str, seen: CellSummary) -> Choice:
    assert seen.example is not None
    file, value = seen.example
    marks = seen.fits & MARKS
    if len(seen.units - {""}) > 1 or seen.units >= {"", "%"}:
        units = " and ".join(unit or "plain numbers" for unit in sorted(seen.units, reverse=True))
        units = units if "%" in seen.units else units.removesuffix(" and plain numbers")
        mixed = f'{file}: column "{name}" mixes {units}. Write all of its values in one unit.'
        return Choice(min(marks), error=f"{mixed} {or_leave_out(name)}")
    if "integer" in seen.fits:
        return Choice("integer")
    trained = _trained(seen) if _trained(seen) in MARKS else None
    if len(marks) == 1:
        overruled = trained is not None and trained not in marks
        change = f"a decimal {min(marks)} here and had a {trained}"
        return Choice(min(marks), _unlike_training(file, name, change) if overruled else None)
    if not has_mark(value):
        return Choice(seen.decimal_mark or trained or "point")
    doubt = f'{file}: in column "{name}", the mark in "{value}" could also set off thousands.'
    usual = "comma" if "," in value else "point"
    if mark := seen.decimal_mark or trained:
        hinted = seen.decimal_mark or (usual if seen.semicolons and "," in value else trained)
        if trained is None or hinted == trained:
            return Choice(mark)
        source = "the other columns, and unlike training" if seen.decimal_mark else "training"
        return Choice(mark, f"{doubt} The decimal mark is taken to be a {mark}, as in {source}.")
    if seen.unit in _WITH_POINTS and not seen.semicolons:
        return Choice("point")
    if seen.semicolons or (usual == "point" and seen.unit not in ("", "%")):
        return Choice(usual, f"{doubt} It is read as a decimal mark.")
    remedy = "Write the numbers with a decimal point and no other marks."
    return Choice(usual, error=f"{doubt} {remedy}" if usual == "comma" else None)


def other_unit(name: str, seen: CellSummary) -> str | None:
    """A warning for a model's input, since 12% may be 12 or 0.12, and no money is converted."""
    here = seen.unit
    there = seen.trained.unit if seen.trained else ""
    if here == there or not ("%" in (here, there) or (here and there)):
        return None
    assert seen.example is not None
    return (
        f'{seen.example[0]}: column "{name}" has {here or "no unit"} here and had '
        f"{there or 'no unit'} in training. A unit is only left off, so that 12% is 12: convert "
        "the numbers if they are on another scale."
    )


def choose_dates(name: str, seen: CellSummary) -> Choice:
    assert seen.example is not None
    file, value = seen.example
    forms = seen.fits & DATES.keys()
    trained = _trained(seen)
    # Whoever writes 2024-01-31 may still write 31/01/24, so only the other orders carry over.
    alike = {trained, trained.removeprefix("short "), f"short {trained}"}
    settled = forms & ({trained} if trained == "year first" else alike)
    forms = settled or forms
    form = min(forms)
    dates = f'{file}: column "{name}" holds dates such as "{value}"'
    # With slashes or points, a short year is nearly always last.
    year_last = forms == {"short day first", "short year first"} and "-" not in value[:3]
    if len(forms) > 1 and not year_last:
        parts = " or the ".join(sorted(order.split()[-2] for order in forms))
        doubt = f"{dates}, which could have the {parts} first. {_REWRITE}"
        return Choice(form, error=f"{doubt} {or_leave_out(name)}")
    if {form.removeprefix("short "), trained.removeprefix("short ")} == _DAY_OR_MONTH_FIRST:
        return Choice(form, _unlike_training(file, name, f"the {form} here and had the {trained}"))
    assumed = []
    if year_last or (form == "short name first" and not settled):
        assumed.append("the last number is taken for the year, not the day")
    if form in seen.far_years:
        assumed.append(f"years are taken to be from {FIRST_SHORT_YEAR} to {FIRST_SHORT_YEAR + 99}")
    warning = f"{dates}, in which {' and '.join(assumed)}. Is that wrong? {_REWRITE}"
    return Choice(form, warning if assumed else None)
