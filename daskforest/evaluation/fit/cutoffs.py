"""A table of thresholds, with what each would flag."""

import itertools
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from daskforest.arrays import Array
from daskforest.evaluation.fit.score_counts import ScoreCounts

_SMALL_SHARES = [step / 10**power for power in range(2, 8) for step in (1, 2, 5)]
_TENTHS = [tenth / 10 for tenth in range(1, 10)]
_FEWEST_ROWS = 10  # or a precision would say nothing
_LEEWAY = 0.05  # of the share flagged, for the sake of a cutoff with fewer digits


def cutoff_table(counts: ScoreCounts) -> dict[str, list[float]]:
    """Highest first, with the model's own threshold among them. Both classes have weight."""
    # Entry i is of the cells from i up, and the last of none.
    rows, others, events = (np.append(lane[::-1].cumsum()[::-1], 0) for lane in counts.sums[:3])
    flagged = others + events
    shares, rate = flagged / flagged[0], events[0] / flagged[0]
    least = max(min(rate / 20, 0.01), _FEWEST_ROWS / rows[0])
    cutoffs: dict[int, float] = {}  # by the first cell that each flags
    for share in sorted(share for share in _SMALL_SHARES if share >= least) + _TENTHS:
        if len(shares) > 2 and all(events[cell] < events[0] for cell in cutoffs):
            nearest = 1 + int(np.abs(shares[1:-1] - share).argmin())
            cutoff = _short_cutoff(counts, shares, nearest)
            cutoffs[int(counts.low.searchsorted(cutoff))] = cutoff
    if counts.threshold is not None:
        cutoffs[int(counts.low.searchsorted(counts.threshold))] = counts.threshold
    cells = [cell for cell in sorted(cutoffs, reverse=True) if rows[cell]]
    precision = events[cells] / flagged[cells]
    return {
        "cutoff": [cutoffs[cell] for cell in cells],
        "rows": rows[cells].astype(int).tolist(),
        "share": shares[cells].tolist(),
        "precision": precision.tolist(),
        "recall": (events[cells] / events[0]).tolist(),
        "lift": (precision / rate).tolist(),
    }


def _short_cutoff(counts: ScoreCounts, shares: Array, cell: int) -> float:
    """The number of fewest digits that lies between two cells, just below this one or near it."""
    score = float(counts.low[cell])
    for digits, rounding in itertools.product(range(1, 17), (ROUND_FLOOR, ROUND_CEILING)):
        cutoff = float(Context(digits, rounding).create_decimal(repr(score)))
        first = counts.low.searchsorted(cutoff)
        between = first > 0 and counts.high[first - 1] < cutoff
        if between and abs(shares[first] - shares[cell]) <= _LEEWAY * min(shares[cell], 0.2):
            return cutoff
    return score
