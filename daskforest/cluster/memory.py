"""How much of a worker's memory a run can use."""

import math
from pathlib import Path

import psutil

from daskforest.errors import InputError
from daskforest.text import counted

# Dask pauses a worker at 80% of its limit. Libraries and compiled code take their part first.
_USABLE_FRACTION = 0.72
_LIBRARY_BYTES = 290 << 20
_LEAST_THREAD_BYTES = 27 << 20
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def available_memory() -> int:
    """For work in this process. Dask also reads a container's limit, but is slow to import."""
    limits = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
    held = max(psutil.Process().memory_info().rss - _LIBRARY_BYTES, 0)  # such as the user's frames
    left = [max(int(limit) - held, 0) for limit in limits if limit.isdecimal()]
    return int(min([psutil.virtual_memory().available, *left]))


def most_threads(memory: int) -> int:
    return max(int(usable(memory) // _LEAST_THREAD_BYTES), 1)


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
