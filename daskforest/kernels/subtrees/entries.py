"""How a small node lists its rows.

A row's *entry* is the offset of its bins, and in the high 32 bits the number of its terms.
"""

from typing import Any

from daskforest.arrays import Array
from daskforest.kernels.numba.intrinsics import peek, prefetch
from daskforest.kernels.numba.jit import inline, u64

AHEAD = 96  # entries, and so the padding of their array


@inline
def offset(entry: Any) -> Any:
    return entry & u64(0xFFFFFFFF)


@inline
def entry_ahead(entries: Array, i: int) -> Any:
    """A later entry, or past the end any number. It is good for a prefetch alone."""
    return peek(entries, i + AHEAD)


@inline
def entry_at(bins: Array, entries: Array, i: int, ends: tuple[Any, Any]) -> Any:
    """entries[i]. Meanwhile two bytes of a later row start on their way into the cache."""
    ahead = offset(entry_ahead(entries, i))
    prefetch(bins, ahead + ends[0])
    prefetch(bins, ahead + ends[1])
    return entries[u64(i)]
