"""What all the cells of a column of text have in common. It adds up over chunks and files."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from daskforest.sources.cell_format import DATES, FORMS, MARKERS, NUMBERS, is_among, matches, parse

_GLANCE = 4
_COMPILED = {form: re.compile(pattern) for form, pattern in FORMS.items()}
_NUMBER_OR_DATE = "|".join(
    re.sub(r"\?P<\w+>", "?:", FORMS[form]) for form in ("point", "comma", *DATES)
)
# Such as $5, 12 kg, 7%, (3.5) and 1/2/24.
_WITH_UNITS = r"[-($€£¥]{0,2} ?\d[\d.,]*(?: ?[-%)$€£]| [A-Za-z]{1,3})?|\d\d?[/.]\d\d?[/.]\d\d"


@dataclass(frozen=True)
class CellSummary:
    chosen_markers: tuple[str, ...] | None = None  # option missing_values
    semicolons: bool = False
    values: int = 0  # cells that are not missing
    fits: frozenset[str] = frozenset(FORMS)
    coded: bool = False  # some digits would be lost in a number
    clock: bool = False
    capitals: bool = True  # every value is like US or DE
    markers: frozenset[str] = frozenset()  # those seen without quotes
    numbers: int = 0  # values that are numbers or dates
    with_units: int = 0  # those, or numbers with a unit
    example: tuple[str, str] | None = None  # a file, and a value in it
    misfit: tuple[str, str] | None = None  # the same for one that is no number or date
    # The decimal mark of the table's other columns, "point" or "comma", if they agree.
    decimal_mark: str | None = None

    @property
    def missing(self) -> tuple[str, ...]:
        return MARKERS if self.chosen_markers is None else self.chosen_markers

    def __add__(self, other: "CellSummary") -> "CellSummary":
        return replace(
            self,
            semicolons=self.semicolons or other.semicolons,
            values=self.values + other.values,
            fits=self.fits & other.fits,
            coded=self.coded or other.coded,
            clock=self.clock or other.clock,
            capitals=self.capitals and other.capitals,
            markers=self.markers | other.markers,
            numbers=self.numbers + other.numbers,
            with_units=self.with_units + other.with_units,
            example=self.example or other.example,
            misfit=self.misfit or other.misfit,
        )


def observe(known: CellSummary, cells: pa.Array, quoted: pa.Array | None, file: str) -> CellSummary:
    """`known`, with these cells added."""
    text = pc.utf8_trim_whitespace(cells)
    missing = is_among(text, ("", *known.missing))
    if missing.true_count:
        bare = text.filter(missing if quoted is None else pc.and_not(missing, quoted))
        known += CellSummary(markers=frozenset(pc.unique(bare).to_pylist()) - {""})
        text = text.filter(pc.invert(missing))
    if not len(text):
        return known
    glance = text[:_GLANCE].to_pylist()
    fits, coded = _fitting(text, glance, known.fits)
    numbers = with_units = len(text)
    misfit = None
    if fits.isdisjoint((*NUMBERS, *DATES)):
        others = text.filter(pc.invert(matches(text, _NUMBER_OR_DATE)))
        numbers -= len(others)
        with_units = numbers + matches(others, _WITH_UNITS).true_count
        misfit = (file, others[0].as_py()) if len(others) else None
    return known + CellSummary(
        values=len(text),
        fits=fits,
        coded=coded or known.coded or _any(text, r"^[-+]?0\d+(?:[.,]\d*)?$"),
        clock=not fits.isdisjoint(DATES) and _any(text, ":"),
        capitals=known.capitals and len(glance[0]) == 2 and _all(text, "[A-Z]{2}"),
        numbers=numbers,
        with_units=with_units,
        example=(file, _telling(text, glance, fits)),
        misfit=misfit,
    )


def _fitting(
    text: pa.Array, glance: list[str], forms: frozenset[str]
) -> tuple[frozenset[str], bool]:
    """The forms that all values have, and whether they are integers beyond 64 bits."""
    fits: set[str] = set()
    for form, pattern in _COMPILED.items():
        if form not in forms or not all(map(pattern.fullmatch, glance)):
            continue
        implied = "integer" in fits and form in ("point", "comma")
        if implied or _all(text, FORMS[form]):
            try:
                if form == "integer" or form in DATES:
                    parse(text, form)
                fits.add(form)
            except pa.ArrowInvalid:
                if form == "integer":
                    return forms & {"point", "comma"}, True
    return frozenset(fits), False


def _telling(text: pa.Array, glance: list[str], fits: frozenset[str]) -> str:
    """A value to show in a message: one with a doubtful mark, if there is any."""
    if fits >= {"point", "comma"} and "integer" not in fits:
        glance = text.filter(pc.match_substring_regex(text, "[.,]"))[:1].to_pylist() + glance
    return glance[0]


def _all(text: pa.Array, pattern: str) -> bool:
    return not matches(text, pattern).false_count


def _any(text: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(text, pattern).true_count)
