"""Settings for a process that is daskforest's own: a local worker, or a command that works."""

import ctypes
import importlib
import platform
import sys
from typing import Any, cast

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def prepare_for_kernels() -> None:
    # Numba fills its registries when the first kernel is loaded. If SciPy is there, that includes
    # its linear algebra, which is slow to import and which no kernel uses.
    unused = sys.modules.setdefault("scipy.linalg", cast(Any, None))
    importlib.import_module("numba.core.registry").cpu_target.target_context.refresh()
    if unused is None:
        del sys.modules["scipy.linalg"]
    # Dask has glibc return every array's memory at once, only to fault it in for the next tree.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 24 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 48 << 20)
        # Otherwise each thread keeps that much in an arena of its own, beyond any budget.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
