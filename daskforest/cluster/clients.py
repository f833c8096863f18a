"""Starting and borrowing Dask clients."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from importlib.machinery import ModuleSpec

import dask.config
from distributed import Client, LocalCluster, get_client, worker_client

from daskforest.cluster.dask_pool import DaskPool
from daskforest.cluster.forkserver import PRELOAD, start_method
from daskforest.cluster.memory import check_memory
from daskforest.cluster.pool import Pool
from daskforest.cluster.scratch import Scratch
from daskforest.cluster.started import started_client
from daskforest.config import ClusterOptions
from daskforest.errors import InputError, RunError
from daskforest.monitor import Monitor
from daskforest.urls import redacted

# Ctrl-C reaches the workers too, and each would print a traceback. The driver closes them instead.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"

_LESS_WATCHING = {
    # Sampling stacks a hundred times a second says nothing about compiled kernels.
    "distributed.worker.profile.enabled": False,
    # Every server would wake fifty times a second, on the cores that the kernels need.
    "distributed.admin.tick.interval": "500ms",
    "distributed.scheduler.work-stealing": False,  # Tasks are pinned to their rows.
}

_CLOSE_SECONDS = 5
_HINTS = {
    "tls": " TLS needs Dask's settings distributed.comm.tls.ca-file, client.cert and client.key.",
    "gateway": " A Dask Gateway cluster needs more than its address. In place of this option, pass "
    "--cluster-class dask_gateway.GatewayCluster to start one for the run. To use one that is "
    "running, call its get_client() in Python, and then daskforest.",
}


@contextmanager
def dask_pool(
    options: ClusterOptions, foreign: bool, monitor: Monitor, dashboard: bool
) -> Iterator[Pool]:
    """A `foreign` cluster is any but our local one: it may have other versions, or adapt."""
    with ExitStack() as stack:
        if options.scheduler is not None:
            client = stack.enter_context(_remote_client(options.scheduler, options.cluster_timeout))
        elif options.cluster_class is not None:
            stack.enter_context(_main_not_imported())
            stack.enter_context(_no_routine_logs())
            client = stack.enter_context(started_client(options, monitor))
        elif foreign:
            client = get_client()
        else:
            client = stack.enter_context(_local_client(options, dashboard))
        pool = DaskPool(client, options, monitor)
        stack.callback(pool.close)
        if dashboard:
            pool.dashboard = redacted(client.dashboard_link)
        if foreign:
            pool.check_scheduler()
            pool.ask_for_first_worker()
        pool.attempt("connecting", pool.summary)
        yield pool


def stepping_aside() -> AbstractContextManager[object]:
    """Frees the thread of a task that is about to wait for other tasks."""
    context: AbstractContextManager[object] = worker_client()
    return context


@contextmanager
def _remote_client(address: str, timeout: float) -> Iterator[Client]:
    hint = _HINTS.get(address.partition("://")[0], "")
    try:
        client = Client(address, timeout=timeout, set_as_default=False)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"Option scheduler = {address!r} cannot be used: {error}.{hint}"
        ) from error
    except OSError as error:
        cause = f"{error} ({error.__cause__})" if str(error.__cause__ or "") else error
        raise RunError(f"Cannot reach the Dask scheduler at {address}: {cause}.{hint}") from error
    try:
        yield client
    finally:
        # A scheduler that is gone cannot say goodbye, and must not hide the error that names it.
        with suppress(OSError):
            client.close(timeout=_CLOSE_SECONDS)


@contextmanager
def _local_client(options: ClusterOptions, dashboard: bool) -> Iterator[Client]:
    if options.memory_bytes is not None:
        check_memory(options.memory_bytes, options.threads or 1)
    with ExitStack() as stack:
        stack.enter_context(_main_not_imported())
        stack.enter_context(_no_routine_logs())
        method = {"distributed.worker.multiprocessing-method": start_method()}
        folder = str(stack.enter_context(closing(Scratch(options.scratch))).path)
        stack.enter_context(
            dask.config.set(method | _LESS_WATCHING | {"temporary-directory": folder})
        )
        cluster = LocalCluster(
            n_workers=options.workers,
            threads_per_worker=options.threads,
            memory_limit=options.memory_bytes or "auto",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": dashboard},
            local_directory=folder,
            preload=[_IGNORE_INTERRUPTS, PRELOAD],
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        client = Client(cluster, set_as_default=False)
        stack.callback(client.close)
        yield client


@contextmanager
def _no_routine_logs() -> Iterator[None]:
    """`silence_logs` reaches only Dask's own handler, not those of an application or of Prefect."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.WARNING if level == logging.INFO else level)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _main_not_imported() -> Iterator[None]:
    """Workers need nothing from the user's script, so it needs no `__main__` guard.

    A spawned process runs its parent's main module again, unless its spec is named `__main__`.
    """
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec
