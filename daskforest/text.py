"""Wording that messages and reports share."""

from collections.abc import Sequence

_MOST_LISTED = 10


def listed(names: Sequence[str]) -> str:
    """The first names in quotes, and how many more there are."""
    shown = ", ".join(f'"{name}"' for name in names[:_MOST_LISTED])
    more = len(names) - _MOST_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown
