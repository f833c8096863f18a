"""Reading another table as training read its own, be it a text file or the frame made of one."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskforest.config import ReadOptions
from daskforest.sources.columns import Column, Kind, describe
from daskforest.sources.fragments import Fragment
from daskforest.sources.text.cell_format import Spelling, read_cells, without_codes
from daskforest.sources.text.cell_summary import CellSummary, observe
from daskforest.sources.values import as_labels, encode_labels, plain_array


class ModelReading(ReadOptions):
    """How a table is read for a model."""

    spellings: dict[str, Spelling] = {}  # noqa: RUF012 (pydantic copies it)
    by_value: bool = True  # whether the code -999 also stands for -999.0

    def column(self, column: Column) -> Column:
        """With what training settled, if its cells are known."""
        if column.cell_summary is None:
            return column
        trained = self.spellings.get(column.name.strip())
        seen = replace(column.cell_summary, trained=trained, by_value=self.by_value)
        return replace(column, cell_summary=seen)

    def file(self, fragment: Fragment) -> Fragment:
        if not any(column.cell_summary for column in fragment.columns):
            return fragment  # Typed files share one description, which must stay one.
        return replace(fragment, columns=tuple(map(self.column, fragment.columns)))

    def frame(self, fragment: Fragment, table: pa.Table, skipped: Container[str] = ()) -> Fragment:
        """With summaries of its text, which may be numbers or dates unless it is `skipped`."""
        start = CellSummary(chosen_markers(self.missing_values), in_frame=True)
        columns = []
        for column in fragment.columns:
            trained = self.spellings.get(column.name.strip())
            category = column.name.strip() in skipped or (trained and trained.form == "text")
            if column.kind == Kind.TEXT and not category:
                cells = pc.unique(as_labels(table[column.name])).drop_null()
                column = replace(column, cell_summary=observe(start, cells, None, fragment.name))
            elif trained and column.kind != Kind.UNSUPPORTED:
                column = replace(column, cell_summary=start)
            columns.append(self.column(column))
        return replace(fragment, columns=tuple(columns))


def chosen_markers(chosen: Sequence[str] | None) -> tuple[str, ...] | None:
    """The option missing_values, as cells are compared with it."""
    return None if chosen is None else tuple(marker.strip() for marker in chosen)


def frame_values(stored: Any, column: Column) -> Any:
    """A frame's values, read as the cells of a file would be."""
    assert column.cell_format is not None
    if describe("", stored.type).kind != Kind.TEXT:
        return without_codes(plain_array(stored), column.cell_format.codes)
    labels, indices = encode_labels(stored)
    return read_cells(labels, column.cell_format, column.type).take(indices)
