"""What an evaluation shows: on its page, on the terminal and in Prefect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from daskforest.evaluation.fit.curves import FitFigures
from daskforest.report.decisions import shown_cutoffs


@dataclass(frozen=True)
class Evaluated:
    table: pd.DataFrame
    target: str
    by: str | None
    notes: Sequence[str]
    # If the rows hold both of two classes. The curves and thresholds are by model, on all rows.
    event: str | None
    fits: Mapping[str, FitFigures]
    thresholds: Mapping[str, float | None]

    @property
    def cutoffs(self) -> dict[str, pd.DataFrame]:
        """Under their titles. A model that gives all rows one score has none."""
        event = f"{self.target} = {self.event}"
        return {
            f"Cutoffs for {event}, {name}": shown_cutoffs(fit, self.thresholds[name])
            for name, fit in self.fits.items()
            if fit["cutoffs"]["cutoff"]
        }
