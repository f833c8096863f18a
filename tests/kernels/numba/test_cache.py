"""The cache of compiled kernels: damaged, unwritable, or shared by several processors."""

import importlib
import resource
import sys
import uuid
from contextlib import contextmanager
from unittest import mock

import pytest

from daskforest.kernels.numba.cache import DIGEST, is_cached
from tests.helpers import run_python
from tests.processors import GENERIC

SOURCE = """
from daskforest.kernels.numba.jit import kernel

@kernel
def {name}(number):
    return 3 * number
"""


@pytest.fixture
def name():
    return f"kernel_{uuid.uuid4().hex[:8]}"


@pytest.fixture
def tripled(tmp_path, name, monkeypatch):
    """Calls a kernel as a new process would, which has only the cache."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (tmp_path / f"{name}.py").write_text(SOURCE.format(name=name))
    monkeypatch.syspath_prepend(tmp_path)

    def tripled(number):
        sys.modules.pop(name, None)
        return getattr(importlib.import_module(name), name)(number)

    return tripled


def written(folder):
    return {path: path.stat().st_ino for path in folder.rglob("*.nb[ic]")}


@contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python would leave the bytecode of what it imports cut short.
    with mock.patch("sys.dont_write_bytecode", True):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def with_zeroed_code(data):
    start = data.index(b"\x7fELF") + 64
    return data[:start] + bytes(200) + data[start + 200 :]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda data: b""),
        ("nbi", lambda data: data[:-20]),
        ("nbc", lambda data: b""),
        ("nbc", lambda data: bytes(len(data))),
        ("nbc", with_zeroed_code),
    ],
)
def test_a_damaged_file_is_replaced(tripled, tmp_path, suffix, damage):
    tripled(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert tripled(5) == 15
    assert path.read_bytes() != damaged
    repaired = written(tmp_path)
    assert tripled(7) == 21
    assert written(tmp_path) == repaired


@pytest.mark.parametrize("room", [0, 4096], ids=["for nothing", "for the index"])
def test_a_failed_write_stops_nothing(tripled, name, room):
    with files_of_at_most(room):
        assert tripled(5) == 15
    assert is_cached(name) is False
    assert tripled(7) == 21
    assert is_cached(name)


def test_code_for_other_types_is_not_taken_after_a_failed_write(tripled, tmp_path):
    tripled(1)
    next(tmp_path.rglob("*.nbi")).write_bytes(b"")
    with files_of_at_most(4096):
        tripled(0.5)
    assert tripled(2.5) == 7.5


def test_each_processor_has_files_of_its_own():
    script = "from daskforest.kernels.numba.cache import DIGEST; print(DIGEST)"
    other = run_python("-c", script, **GENERIC | {"NUMBA_CPU_FEATURES": "+sse2"}).stdout.strip()
    assert len(other) == len(DIGEST) and other != DIGEST
