"""How many threads a run can use, which is what it asks of an adaptive cluster."""

import math

# Rows × trees that cost about as much as one more thread costs in tasks and traffic.
_GROWING_WORK = 100_000
_SCORING_WORK = 1_000_000


def useful_threads(rows: int, trees: int, growing: bool) -> int:
    """The time is work / n + n for n threads, which is least at the root of the work."""
    return max(
        1, math.ceil(math.sqrt(rows * trees / (_GROWING_WORK if growing else _SCORING_WORK)))
    )
