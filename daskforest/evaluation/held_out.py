"""The rows that judge a model, and whether they are enough for each use."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from daskforest.binning.row_counts import RowCounts
from daskforest.errors import InputError
from daskforest.text import counted, one_line

HeldOut = Literal["oob", "validation", "backtest"]
# What sentences call each kind: before "rows" or "figures", and as the place of a figure.
ROW_NAMES: dict[HeldOut, str] = {
    "oob": "out-of-bag",
    "validation": "validation",
    "backtest": "backtest",
}
ON_ROWS: dict[HeldOut, str] = {
    "oob": "out of bag",
    "validation": "on validation rows",
    "backtest": "in the backtest",
}


class Use(NamedTuple):
    """The least that a use of validation rows needs."""

    rows: int
    groups: int
    events: int  # rows outside the commonest class


# With fewer, chance decides which of two models has the lower error.
JUDGING = Use(rows=30, groups=10, events=5)
# A calibration takes the classes' shares from its rows, and a group may hold just one class.
CALIBRATING = Use(rows=50, groups=30, events=5)
# Rows out of bag are many more, so a choice that nobody asked for prefers them to a thin holdout.
CHOOSING_A_DEFAULT = Use(rows=200, groups=20, events=20)

# A vote of this many trees ranks and calibrates as one of any more does. The defaults give as many.
STEADY_VOTERS = 40
_LEAST_VOTING_SHARE = 0.1  # that is made up for in full, since each voter costs its inverse


def are_few(voters: float, trees: int) -> bool:
    """Whether the vote of some trees scatters much more than that of the whole forest."""
    return max(voters, 1) < 0.75 * min(trees, STEADY_VOTERS)


@dataclass(frozen=True)
class HeldOutRows:
    """Rows that are judged by trees which did not learn from them.

    They are validation rows; or the latest periods of a backtest, each with a forest of the rows
    before it; or the training rows, each with the trees that left it out of their bags.
    """

    kind: HeldOut
    counts: RowCounts
    groups: int | None = None  # None if the rows have no groups
    voting_share: float = 1.0  # of the trees, that vote on a row
    overlap: float = 0.0  # the share of these rows that are also training rows
    option: str | None = None  # that gave the validation rows

    @property
    def are_out_of_bag(self) -> bool:
        return self.kind == "oob"

    def voters(self, trees: int) -> float:
        """The expected number of a forest's trees that vote on a row."""
        return trees * self.voting_share

    def trees_for_voters(self, trees: int) -> int:
        """How many trees must be grown for a row's vote to scatter as that of `trees` does."""
        if not self.voting_share or not are_few(self.voters(trees), trees):
            return trees
        wanted = min(trees, STEADY_VOTERS)
        return max(trees, round(wanted / max(self.voting_share, _LEAST_VOTING_SHARE)))

    def shortfall(self, use: Use) -> str | None:
        """Why these rows are too few for a use, as a clause; None if they are enough."""
        if not self.voting_share:
            return "max_samples = 1 leaves no row out of bag"
        if self.are_out_of_bag:
            return None  # They are all the rows that there are.
        gives = f"option {self.option} gives"
        rows = self.counts.rows_used
        if rows < use.rows:
            return f"{gives} only {counted(rows, 'row')}, where {use.rows} are needed"
        if self.groups is not None and self.groups < use.groups:
            return f"{gives} only {counted(self.groups, 'group')}, where {use.groups} are needed"
        for label, label_rows in self.counts.label_rows.most_common(1):
            if rows - label_rows < use.events:
                others = counted(rows - label_rows, "row")
                return (
                    f'{gives} only {others} other than "{one_line(label)}", where {use.events} '
                    "are needed"
                )
        return None

    def require(self, use: Use, option: str) -> None:
        """Refuse an option that the user has set, if these rows are too few for it."""
        if shortfall := self.shortfall(use):
            remedy = f"Give it more rows, or unset {self.option} to judge out of bag."
            if self.are_out_of_bag:
                remedy = "Pass --holdout or --validation, or lower max_samples."
            raise InputError(
                f"Option {option} needs rows that the trees do not see, and {shortfall}. {remedy}"
            )
