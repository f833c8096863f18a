"""The result of training."""

import os
from dataclasses import dataclass, field

import pandas as pd

from daskforest.prediction.forest import Forest
from daskforest.report.choices import selection_file, tuning_file
from daskforest.report.page import in_frame, render_page
from daskforest.runs.files import Spool
from daskforest.runs.folder import RunFolder
from daskforest.runs.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A trained forest with its report. docs/outputs.md describes the tables and the summary."""

    forest: Forest
    importance: pd.DataFrame
    fit_statistics: pd.DataFrame
    tree_importance: pd.DataFrame
    summary: Summary
    _oob: Spool | None = field(default=None)

    @property
    def oob_predictions(self) -> pd.DataFrame | None:
        """Each used row's out-of-bag prediction, if the option of that name was set."""
        return self._oob and pd.read_parquet(self._oob.rewound())

    @property
    def tuning(self) -> pd.DataFrame | None:
        """A row for each candidate of option tune."""
        return tuning_file(self.summary["tuning"]) if "tuning" in self.summary else None

    @property
    def selection(self) -> pd.DataFrame | None:
        """A row for each step of option select."""
        return selection_file(self.summary["selection"]) if "selection" in self.summary else None

    def save(self, out: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the run folder."""
        with RunFolder(out, overwrite, self.summary["options"]).claimed() as folder:
            folder.write(self)

    def __repr__(self) -> str:
        return f"<Run of {self.forest!r}>"

    def _repr_html_(self) -> str:
        return in_frame(self._page)

    @property
    def _page(self) -> bytes:
        tables = self.importance, self.fit_statistics, self.tree_importance
        return render_page(self.forest.schema, self.summary, *tables)
