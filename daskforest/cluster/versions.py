"""Whether a scheduler or a worker can run this driver's tasks.

Its Python is checked first, by requests that carry no code: another Python's bytecode crashes it.
"""

import sys
from collections.abc import Callable
from typing import Any

from daskforest.version import __version__


def workers_versions(dask_scheduler: Any) -> dict[str, Any]:
    """What each worker told the scheduler when it joined."""
    return {name: worker.versions for name, worker in dask_scheduler.workers.items()}


def python_fault(versions: dict[str, Any]) -> str | None:
    """From Dask's record of a process. Faults are sentences that lack their subject."""
    theirs = ".".join(versions["host"]["python"].split(".")[:2])
    ours = f"{sys.version_info.major}.{sys.version_info.minor}"
    if theirs == ours:
        return None
    return (
        f"has Python {theirs}, and this driver has Python {ours}. Dask cannot send code between "
        "them, so use one of the two for the driver, the scheduler and every worker."
    )


def probe() -> Callable[[], tuple[str | None, int]]:
    # A nested function travels by value, so it also runs where daskforest is not installed.
    def version_and_memory() -> tuple[str | None, int]:
        memory = __import__("distributed.system").system.MEMORY_LIMIT
        try:
            return __import__("daskforest.version").version.__version__, memory
        except ImportError:
            return None, memory

    return version_and_memory


def version_fault(found: str | None) -> str | None:
    if found == __version__:
        return None
    has = f"daskforest {found}" if found else "no daskforest"
    return (
        f"has {has}, and this driver has {__version__}. "
        "Install the same version on the scheduler and on every worker."
    )
