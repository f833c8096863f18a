"""Choosing the pool: a scheduler or a cluster class, the current client, threads, or processes."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from dask.system import CPU_COUNT

from daskforest.cluster.memory import available_memory, most_threads
from daskforest.cluster.pool import Pool
from daskforest.cluster.threads import thread_pool
from daskforest.config import ClusterOptions
from daskforest.monitor import Monitor

_LOCAL_ONLY = ("workers", "threads", "memory_limit")
_lent: ContextVar[Pool | None] = ContextVar("lent pool", default=None)


@contextmanager
def lending(pool: Pool) -> Iterator[None]:
    """Give this pool to the jobs that commands and functions start meanwhile.

    As with a current Dask client, a cluster that the options name comes first.
    """
    token = _lent.set(pool)
    try:
        yield
    finally:
        _lent.reset(token)


@contextmanager
def connect(
    options: ClusterOptions, monitor: Monitor, in_memory: bool = False, dashboard: bool = False
) -> Iterator[Pool]:
    """Whatever this starts it also stops, and a borrowed cluster is left as it was found."""
    lent = _lent.get()
    if lent is not None and not options.names_cluster:
        yield lent
        return
    in_task = _in_task()
    # The tasks of a search are many and keep the cluster busy, so each has only its own thread.
    alone = in_task and in_memory and not options.names_cluster
    foreign = not alone and (options.names_cluster or in_task or _has_client())
    if foreign:
        _note_ignored(options, monitor)
    if alone or (in_memory and not (foreign or options.workers or options.memory_limit)):
        # A small container may see all the cores of a large machine.
        cores = 1 if alone else min(CPU_COUNT, most_threads(available_memory()))
        threads = options.threads or cores
        with thread_pool(threads, options.scratch) as pool:
            yield pool
        return
    # Small fits on threads should not pay for importing distributed.
    from daskforest.cluster.clients import dask_pool, stepping_aside

    with (
        stepping_aside() if in_task else nullcontext(),
        dask_pool(options, foreign, monitor, dashboard) as pool,
    ):
        yield pool


def _note_ignored(options: ClusterOptions, monitor: Monitor) -> None:
    started = options.cluster_class is not None
    for name in _LOCAL_ONLY:
        if getattr(options, name) is not None and not (started and name == "workers"):
            remedy = " With cluster_class, set it in cluster_options." if started else ""
            monitor.note(f"Option {name} is ignored: it only shapes a local cluster.{remedy}")


def _in_task() -> bool:
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, ValueError):
        return False
    return True


def _has_client() -> bool:
    try:
        sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return False
    return True
