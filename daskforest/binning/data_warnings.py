"""Warnings about columns and rows that can be read, but are probably not what the user meant."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskforest.arrays import Array
from daskforest.binning.profile import Profile
from daskforest.binning.roles import Roles
from daskforest.binning.sample import Sample
from daskforest.binning.schema import CategoricalInput, NumericInput, Schema, Target
from daskforest.kernels.layout import MISSING
from daskforest.sources.columns import ID_NAME, Column, Kind
from daskforest.sources.fragments import Fragment
from daskforest.sources.text.cell_format import NUMBERS
from daskforest.text import counted, listed, one_line

_MOST_LISTED = 10
_FEWEST_FOR_ID = 30
_FEW_GROUPS = 10
_FEW_ROWS = 10
_MANY_CLASSES = 20
_DATE_NAME = re.compile(r"(?i:date(?:time)?|datum|fecha|(?<![a-z])(?:day|dt|dob))(?![a-z])")
_SERIALS = (10_000, 60_000)  # the years 1927 to 2064 in a spreadsheet


def _columns(names: Sequence[str], one: str, several: str) -> str:
    return (
        f"Column {listed(names)} {one}" if len(names) == 1 else f"Columns {listed(names)} {several}"
    )


def _capped(messages: Sequence[str]) -> Iterator[str]:
    yield from messages[:_MOST_LISTED]
    if len(messages) > _MOST_LISTED:
        yield f"{len(messages) - _MOST_LISTED:,} more warnings like the last are not shown."


def reading_warnings(fragments: Sequence[Fragment], used: Sequence[Column]) -> Iterator[str]:
    """What was skipped or assumed in reading these columns, and the files that lack one."""
    distinct = dict.fromkeys(warning for fragment in fragments for warning in fragment.warnings)
    yield from _capped(list(distinct))
    yield from _capped([column.warning for column in used if column.warning])
    filled = [fragment for fragment in fragments if fragment.rows]
    wanted = {column.stored_name for column in used}
    unstored: dict[int, set[str]] = {}
    lacking: dict[str, list[str]] = {}
    for fragment in filled:
        if id(fragment.columns) not in unstored:
            unstored[id(fragment.columns)] = wanted - {column.name for column in fragment.columns}
        for name in unstored[id(fragment.columns)].difference(
            dict(fragment.file.keys if fragment.file else ())
        ):
            lacking.setdefault(name, []).append(fragment.name)
    yield from _capped(
        [
            f'Column "{name}" is absent from {len(files):,} of {len(filled):,} files, such as '
            f"{files[0]}. It is missing in their rows."
            for name, files in sorted(lacking.items())
        ]
    )


def id_like(sample: Sample, roles: Roles, rows: int) -> list[str]:
    """The inputs in which hardly any value comes twice, apart from measurements."""
    names = []
    for column, category, seen in zip(roles.inputs, roles.categorical, sample.columns, strict=True):
        values = pa.concat_arrays(seen.drawn).drop_null()
        if category:
            suspect = len(values) >= _FEWEST_FOR_ID
        else:
            suspect = column.kind == Kind.NUMBER and _counts_rows(column, values.to_numpy(), rows)
        if suspect and len(pc.unique(values)) >= 0.98 * len(values):
            names.append(column.name)
    return names


def _counts_rows(column: Column, numbers: Array, rows: int) -> bool:
    if (numbers[:8] > np.floor(numbers[:8])).any():
        return False
    numbers = numbers[np.abs(numbers) < 1e30]
    if len(numbers) < _FEWEST_FOR_ID or (numbers != np.floor(numbers)).any():
        return False
    return bool(ID_NAME.search(column.name) or np.ptp(numbers) < 2 * rows)


def id_warnings(suspects: Sequence[str], schema: Schema) -> Iterator[str]:
    """The inputs that look like ids in a sample, unless the whole table shows their worth."""
    ordered = {column.name for column in schema.ordered.values()}
    if names := [name for name in suspects if name not in ordered]:
        yield (
            f"{_columns(names, 'looks like an id', 'look like ids')}: nearly every row has a "
            "value of its own. Pass --id or --drop for such a column."
        )


def serial_warnings(schema: Schema, typical: Mapping[str, Array]) -> Iterator[str]:
    """Inputs that may be a spreadsheet's dates. `typical` has values of each numeric input."""
    names = []
    for column in schema.inputs:
        number = isinstance(column, NumericInput) and column.kind == Kind.NUMBER
        if number and _DATE_NAME.search(column.name):
            days = typical[column.name][~np.isnan(typical[column.name])]
            if len(days) and (days == np.clip(np.floor(days), *_SERIALS)).all():
                names.append(column.name)
    if names:
        yield (
            f"{_columns(names, 'is', 'are')} read as numbers, but may hold a spreadsheet's serial "
            "numbers of dates. If so, format the cells as dates and save the file again, so that "
            "filters, option time and later files can use dates."
        )


def text_target_warnings(target: Target) -> Iterator[str]:
    """A target of numbers in text, whose task was not chosen."""
    labels = (target.labels or ()) if target.kind == Kind.TEXT else ()
    number = re.compile(f"{NUMBERS['point']}|{NUMBERS['comma']}")
    numbers = sum(bool(number.fullmatch(label.strip())) for label in labels)
    if numbers > _MANY_CLASSES and numbers >= 0.9 * len(labels):
        yield (
            f'The target "{target.name}" holds numbers that are stored as text, so each of its '
            f"{len(labels):,} values is a class. To predict an amount, convert it to numbers, as "
            "with pandas.to_numeric. If they are classes, pass --task classification."
        )


def near_spelling_warnings(schema: Schema) -> Iterator[str]:
    """Levels or classes that are spelt so much alike that they may be meant as one."""
    labelled = [(schema.target.name, schema.target.labels or ())]
    labelled += [(c.name, c.levels) for c in schema.inputs if isinstance(c, CategoricalInput)]
    messages = []
    for name, labels in labelled:
        if groups := _near_spellings(labels):
            messages.append(
                f'Column "{name}" has values that differ only in case, spaces or a full stop, and '
                f"count as different: {'; '.join(map(listed, groups[:_MOST_LISTED]))}."
            )
    yield from _capped(messages)


def _near_spellings(labels: Iterable[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for label in labels:
        folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
        groups.setdefault(folded.removesuffix("."), []).append(label)
    return [group for group in groups.values() if len(group) > 1]


def pooling_warnings(schema: Schema, bin_counts: Array, level_means: bool) -> Iterator[str]:
    """Categories whose rare levels were pooled without a look at their means."""
    if level_means and schema.target.outputs <= 2:
        return
    messages = []
    for column, counts in zip(schema.inputs, bin_counts, strict=False):
        # Without a level that is kept it is an id, and has that warning.
        if isinstance(column, CategoricalInput) and column.pooled and column.levels:
            kept = len(column.levels)
            messages.append(
                f'Column "{column.name}" has too many categories for a bin each. The {kept} '
                f"most common are kept, and the others, in "
                f"{counts[kept] / counts[:MISSING].sum():.1%} of its values, are pooled as one."
            )
    yield from _capped(messages)


def constant_warnings(schema: Schema, bin_counts: Array) -> Iterator[str]:
    """Inputs that have one value, or none."""
    names = [
        column.name
        for column, counts in zip(schema.inputs, bin_counts, strict=False)
        if np.count_nonzero(counts) == 1
        and (not column.pooled if isinstance(column, CategoricalInput) else column.raw)
    ]
    if names:
        yield f"{_columns(names, 'is', 'are')} constant or empty, and cannot help to predict."


def leak_warnings(names: Sequence[str], target: str) -> Iterator[str]:
    """Inputs that each give the target away."""
    if names:
        yield (
            f'{_columns(names, "alone predicts", "each predict")} "{target}" almost perfectly. '
            "Pass --drop for a column that is not known before the target is."
        )


def unseen_warnings(unseen: Mapping[str, int], rows: str = "rows") -> list[str]:
    """Inputs with levels that training never saw, from the count of such rows in each."""
    return [
        f'Column "{name}" has categories that training never saw, in {count:,} of its {rows}. '
        "They count as missing."
        for name, count in unseen.items()
    ]


def overlap_warnings(share: float) -> Iterator[str]:
    """Validation rows that are training rows too."""
    if share:
        yield (
            f"{share:.0%} of the validation rows are also training rows, which flatters their "
            "figures. Take them out of one table, or set rows aside with --holdout, by --group if "
            "the data has copies."
        )


def copy_warnings(share: float, joined: bool) -> Iterator[str]:
    """Rows that are copies of others. They are `joined` if they share their bags."""
    if not share:
        return
    copies = f"{share:.0%} of the rows are duplicates of others, in every input and the target."
    if joined:
        yield (
            f"{copies} Copies share their bags, but each of them counts in training. Remove them "
            "if they are an accident, as of a join."
        )
    else:
        yield (
            f"{copies} A row that is out of bag then has its copy in the bag, which flatters the "
            "figures unless new rows repeat these as often. If they do not, remove the copies, or "
            "name a column that they share with --group."
        )


def few_group_warnings(name: str, profile: Profile) -> Iterator[str]:
    """Too few groups, for bags that are drawn by group."""
    groups = len(profile.groups.hashes)
    if groups < _FEW_GROUPS:
        yield (
            f'The group "{name}" has {groups} values, which are too few groups for a sound '
            "out-of-bag figure: each tree sees only some, or none. Choose a finer column."
        )


def tiny_bag_warnings(class_rows: Mapping[str, int]) -> Iterator[str]:
    """A class so rare that balanced bags hold next to nothing."""
    rows, label = min((rows, label) for label, rows in class_rows.items())
    if rows < _FEW_ROWS and 2 * rows < max(class_rows.values()):
        yield (
            f'The class "{one_line(label)}" has only {counted(rows, "row")}, and with '
            "balanced_bags no class expects more in a bag, so each tree learns little. Merge or "
            "drop the rarest classes, or set class_weight = balanced in place of balanced_bags."
        )
