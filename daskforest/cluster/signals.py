"""Signals, handled so that a cluster is closed before its driver ends."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

_ENDING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def unwinding_at_signals() -> Iterator[None]:
    """By default Python ends at once when it is terminated, or when its terminal closes."""
    with _replacing(
        lambda usual: usual is signal.SIG_DFL, lambda number, _: sys.exit(128 + number)
    ):
        yield


@contextmanager
def signals_deferred() -> Iterator[None]:
    received: list[int] = []
    try:
        with _replacing(callable, lambda number, _: received.append(number)):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def handlers_kept() -> Iterator[None]:
    """Importing dask-jobqueue would make Ctrl-C exit with 0, or fail outside the main thread."""
    install = signal.signal
    signal.signal = lambda number, _: signal.getsignal(number)  # type: ignore[assignment]
    try:
        yield
    finally:
        signal.signal = install


@contextmanager
def _replacing(
    chosen: Callable[[Any], bool], handler: Callable[[int, FrameType | None], None]
) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Only it gets signals.
            for number in _ENDING:
                if chosen(signal.getsignal(number)):
                    stack.callback(signal.signal, number, signal.signal(number, handler))
        yield
