"""What an evaluation shows: on its page, on the terminal and in Prefect."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from daskforest.evaluation.fit.comparison import ALL_ROWS
from daskforest.evaluation.fit.curves import FitFigures
from daskforest.report.decisions import shown_cutoffs
from daskforest.text import listed

NO_VERDICT = (
    "There is no verdict, since a model has or may have trained on these rows. Compare the models "
    "on rows that are new to them all."
)


@dataclass(frozen=True)
class Evaluated:
    table: pd.DataFrame
    target: str
    by: str | None
    verdicts: Sequence[str]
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


def verdicts(table: pd.DataFrame, segments: Sequence[str] = ()) -> list[str]:
    """A sentence on each later model against the first. `segments` are those of the rows."""
    first, *others = table[table["Segment"] == ALL_ROWS].to_dict("records")
    where = f"On {listed(segments)}, which no model has trained on, " if segments else ""
    sentences = []
    for other in others:
        change = other["difference"]
        error = other["difference_se"]
        if abs(change) > 2 * error:
            verdict = "is better than" if change < 0 else "is worse than"
        else:
            verdict = "cannot be told from"
        sentences.append(
            f"{where}{other['Model']} {verdict} {first['Model']}: its average square error differs "
            f"by {change:+.3g}, with a standard error of {error:.2g}."
        )
    return sentences


def seen_rows_warnings(
    model: str, trained: Mapping[str, float], unsure: Sequence[str]
) -> Iterator[str]:
    """`trained` has the share of each segment that the model has trained on, if it is above 0."""

    def among(segments: Iterable[str]) -> str:
        named = [name for name in segments if name != ALL_ROWS]
        return f", in {listed(named)}" if named else ""

    if trained:
        share = f"about {trained[ALL_ROWS]:.0%}" if ALL_ROWS in trained else "some"
        yield (
            f"{model} has trained on {share} of these rows{among(trained)}. Its figures there are "
            "better than new rows will give."
        )
    if unsure:
        yield (
            f"{model} may have trained on some of these rows{among(unsure)}. The sample that it "
            "keeps of its training rows cannot tell."
        )
