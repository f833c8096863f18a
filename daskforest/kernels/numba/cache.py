"""Numba's cache on disk, made such that no fault in it stops a run."""

import hashlib
import pickle
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from daskforest.monitor import log


def _digest() -> str:
    """Of all that shapes a kernel's code.

    Numba would miss an edit to a callee in another file. It also numbers a kernel's files without
    a lock, so hosts that share a folder could load each other's code if they shared a name.
    """
    processor = cpu_target.target_context.codegen().magic_tuple()
    settings = (processor, sys.version_info[:2], numba.__version__, numba.config.BOUNDSCHECK)
    digest = hashlib.sha256(repr(settings).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


DIGEST = _digest()
_folders: set[str] = set()


class _Checksummed(CompileResultCacheImpl):  # type: ignore[misc]
    """Damaged machine code would crash the process. zlib's frame has a checksum."""

    def reduce(self, compiled: Any) -> bytes:
        return zlib.compress(dumps(super().reduce(compiled)), level=0)

    def rebuild(self, context: Any, payload: bytes) -> Any:
        return super().rebuild(context, pickle.loads(zlib.decompress(payload)))


class KernelCache(FunctionCache):  # type: ignore[misc]
    _impl_class = _Checksummed

    def __init__(self, function: Any) -> None:
        """Raises RuntimeError if no folder can be written to."""
        super().__init__(function)
        _folders.add(self.cache_path)

    def load_overload(self, types: tuple[Any, ...], context: Any) -> Any:
        try:
            compiled = super().load_overload(types, context)
        except Exception:  # A damaged pickle may raise anything.
            log.warning("A kernel in %s is damaged.", self.cache_path, exc_info=True)
            with suppress(OSError):
                self.flush()
            return None
        # The index is written first, so after a failed write it may name the code for other types.
        return compiled if compiled and compiled.signature.args == tuple(types) else None

    def save_overload(self, types: tuple[Any, ...], compiled: Any) -> None:
        try:
            super().save_overload(types, compiled)
        except Exception:  # It also reads the index, which may be damaged beyond our repair.
            log.warning("A kernel cannot be kept in %s.", self.cache_path, exc_info=True)


@contextmanager
def one_at_a_time(folder: str, name: str) -> Iterator[None]:
    """One process of a machine compiles, and the others then load its work."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # Without a lock, each compiles.
            stack.enter_context(FileLock(Path(folder, f"{name}_{DIGEST}.lock")))
        yield


def is_cached(name: str) -> bool | None:
    """Whether this machine has compiled the named kernel before; None if it cannot keep any."""
    if not _folders:
        return None
    return any(any(Path(folder).glob(f"*.{name}_{DIGEST}*.nbc")) for folder in _folders)
