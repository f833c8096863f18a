"""A time zone as a table of the instants at which its clocks change.

The table travels with the model. Every worker, every later machine and an exported graph then read
the same local time, whatever database of zones they have.
"""

import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from itertools import pairwise
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from daskforest.arrays import Array
from daskforest.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEARS = (1900, 2200)  # Beyond them, the nearest offset holds.
_STEP = 3 * 86_400  # No zone has changed its clocks twice in so few seconds.
_FIXED = re.compile(r"([+-])(\d\d):?(\d\d)?")


@dataclass(frozen=True)
class Zone:
    name: str = "UTC"
    changes: tuple[int, ...] = ()  # seconds since 1970, rising
    offsets: tuple[int, ...] = (0,)  # seconds ahead of UTC: at first, and from each change on

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.changes, float), np.array(self.offsets, float)

    def local_times(self, seconds: Array) -> Array:
        """What the zone's clocks show at these instants, as seconds since 1970."""
        changes, offsets = self._arrays
        if not self.changes:
            return seconds + self.offsets[0]
        # Most tables span a few of the zone's hundreds of changes, and those are quick to search.
        earliest = np.fmin.reduce(seconds, initial=np.inf)
        latest = np.fmax.reduce(seconds, initial=-np.inf)
        first, stop = changes.searchsorted([earliest, latest], side="right")
        passed = changes[first:stop].searchsorted(seconds, side="right")
        local: Array = seconds + offsets[first:].take(passed)
        return local

    def local_time(self, seconds: float) -> float:
        return seconds + self.offsets[bisect_right(self.changes, seconds)]


@cache
def find_zone(name: str | None) -> Zone:
    """The zone of an Arrow timestamp. One without a zone counts as UTC."""
    if name is None or name == "UTC":
        return Zone()
    if fixed := _FIXED.fullmatch(name):
        sign, hours, minutes = fixed.groups("0")
        offset = 3600 * int(hours) + 60 * int(minutes)
        return Zone(name, (), (offset if sign == "+" else -offset,))
    try:
        rules = ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f'The time zone "{name}" is unknown on this machine, so its weekdays and hours are '
            "too. Install or upgrade the package tzdata, or pass --no-calendar."
        ) from None

    def offset_at(second: int) -> int:
        offset = (_EPOCH + timedelta(seconds=second)).astimezone(rules).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def next_change(start: int, offset: int) -> int:
        seconds = range(start, start + _STEP)
        return start + bisect_left(seconds, True, key=lambda second: offset_at(second) != offset)

    first, last = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) for year in _YEARS)
    probes = {second: offset_at(second) for second in range(first, last, _STEP)}
    changes = [next_change(a, probes[a]) for a, b in pairwise(probes) if probes[a] != probes[b]]
    return Zone(name, tuple(changes), tuple(map(offset_at, [first, *changes])))
