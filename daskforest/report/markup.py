"""Tables for a page: their rows as HTML, and their parts on paper."""

import html

import numpy as np
import pandas as pd

from daskforest.report.tables import cell_text

# In digits of the printed type, on A4 or Letter. assets/report.css keeps a name within these.
_SHEET = 102
_NAME = 20, 30
_PADDING = 2
_BOLD = 1.1


def rows(frame: pd.DataFrame, names: int) -> str:
    """The first `names` columns name a row. A loop in the template is too slow for thousands."""
    columns = []
    for place, (_, cells) in enumerate(frame.items()):
        tag = '<td class="name">' if place < names else "<td>"
        columns.append([tag + html.escape(cell_text(value)) for value in cells.tolist()])
    return "\n".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))


def panels(frame: pd.DataFrame, names: int) -> list[pd.DataFrame]:
    """A table that is wider than a sheet goes on below, with its names again."""
    widths = [
        _PADDING + max([_BOLD * len(str(title)), *map(len, map(cell_text, cells.tolist()))])
        for title, cells in frame.items()
    ]
    room = _SHEET - np.clip(widths[:names], *_NAME).sum()
    parts: list[list[int]] = [[]]
    for place in range(names, len(widths)):
        if parts[-1] and sum(widths[p] for p in (*parts[-1], place)) > room:
            parts.append([])
        parts[-1].append(place)
    return [frame.iloc[:, [*range(names), *part]] for part in parts]
