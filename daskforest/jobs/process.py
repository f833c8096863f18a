"""Settings for a process that is daskforest's own: a local worker, or a command that works."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def prepare_for_kernels() -> None:
    # Dask has glibc return every array's memory at once, only to fault it in for the next tree.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 24 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 48 << 20)
        # Otherwise each thread keeps that much in an arena of its own, beyond any budget.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
