"""Stores that the tests cannot start, by stand-ins that spell URLs and copy files as they do."""

from typing import ClassVar
from urllib.parse import urlsplit

import fsspec
import pytest
from fsspec.implementations.arrow import HadoopFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from daskforest import place
from daskforest.place import StoragePath
from daskforest.urls import url_of


class Azure:
    """container@account/path is container/path in that account."""

    @staticmethod
    def _strip_protocol(url):
        return urlsplit(url).username + urlsplit(url).path

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {"account_name": urlsplit(url).hostname}


@pytest.mark.parametrize(
    ("system", "location", "path", "url"),
    [
        (Azure, "abfss://box@firm/t/*.csv", "box/t/1.csv", "abfss://box@firm/t/1.csv"),
        (HadoopFileSystem, "hdfs://ann@node:8020/t", "/t/1.csv", "hdfs://ann@node:8020/t/1.csv"),
    ],
)
def test_a_files_url_keeps_the_account_and_the_host(system, location, path, url):
    assert url_of(system, path, location) == url


class SlowCopies(MemoryFileSystem):
    """A copy's target is empty until its size has been asked `delay` times."""

    protocol = ("slow", "abfs")
    cachable = False
    store: ClassVar = {}

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("slow://"))

    def cp_file(self, path, target):
        self.pipe_file(target, b"")
        self.copying = path, target

    def size(self, path):
        if path == self.copying[1]:
            self.delay -= 1
            if not self.delay:
                super().cp_file(*self.copying)
        return super().size(path)


@pytest.fixture
def draft():
    fsspec.register_implementation("slow", SlowCopies, clobber=True)
    (draft := StoragePath("slow://box/draft")).write(b"a model")
    return draft


def test_a_file_is_removed_only_once_its_copy_has_ended(draft):
    SlowCopies.delay = 2
    draft.replace(target := draft.parent / "model")
    assert (draft.read(), target.read()) == (None, b"a model")


def test_a_copy_that_never_ends_leaves_the_file(draft, monkeypatch):
    SlowCopies.delay = -1
    monkeypatch.setattr(place, "_COPY_SECONDS", 0)
    with pytest.raises(OSError, match="did not finish copying"):
        draft.replace(draft.parent / "model")
    assert draft.read() == b"a model"
