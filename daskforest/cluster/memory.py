"""How much of a worker's memory a run can use."""

import math

from daskforest.errors import InputError, counted

# Dask pauses a worker at 80% of its limit. Libraries and compiled code take their part first.
_USABLE_FRACTION = 0.72
_LIBRARY_BYTES = 290 << 20
_LEAST_THREAD_BYTES = 27 << 20


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def usable(memory: int) -> float:
    return _USABLE_FRACTION * memory - _LIBRARY_BYTES


def check_memory(
    memory: int, threads: int, thread_bytes: float = _LEAST_THREAD_BYTES, why: str = ""
) -> None:
    if memory < (needed := (_LIBRARY_BYTES + threads * thread_bytes) / _USABLE_FRACTION):
        if needed >= 1e9:  # Rounded up, so that the figure in the message is enough.
            needed = math.ceil(needed / 1e8) * 1e8
        raise InputError(
            f"A worker has {size_text(memory)} of memory, and this run needs at least "
            f"{size_text(needed)} for one with {counted(threads, 'thread')}. "
            f"Raise memory_limit, or use fewer workers or threads.{why}"
        )
