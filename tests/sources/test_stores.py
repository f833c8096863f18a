"""Stores that hide a table's log, fail, or tell little about their files."""

import errno
from typing import ClassVar

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from daskforest import InputError
from daskforest.sources.files import check_unchanged, list_files

ROWS = b"x,y\n" + b"1,a\n2,b\n" * 10


class Store(MemoryFileSystem):
    """Raises `faults[name]` for a folder of that name, and adds `fields` to what a file tells."""

    protocol = "mock"
    cachable = False
    pseudo_dirs: ClassVar = [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("mock://"))

    def _reach(self, path):
        if fault := self.faults.get(path.rpartition("/")[2]):
            raise fault

    def info(self, path, **settings):
        self._reach(path)
        return super().info(path, **settings) | self.fields

    def ls(self, path, detail=True, **settings):
        self._reach(path)
        return super().ls(path, detail, **settings)

    def find(self, path, *rest, **settings):
        return {name: self.info(name) for name in super().find(path, *rest, **settings)}


@pytest.fixture
def store(monkeypatch):
    fsspec.register_implementation("mock", Store, clobber=True)
    for name, value in {"store": {}, "faults": {}, "fields": {"mtime": 1}}.items():
        monkeypatch.setattr(Store, name, value, raising=False)
    for number in range(14):
        Store().pipe_file(f"/table/k=1/n={number}/0.csv", ROWS)
    return Store()


@pytest.mark.parametrize("log", ["_delta_log", ".hoodie", "metadata"])
@pytest.mark.parametrize("fault", [OSError(errno.EIO, "no answer"), RuntimeError("no answer")])
def test_a_log_that_cannot_be_reached_is_an_error(store, log, fault):
    store.faults[log] = fault
    with pytest.raises(InputError, match=rf"mock://table/k=1.*{log}.*no answer") as caught:
        list_files("mock://table/k=1")
    assert caught.value.__cause__ is fault


class AzureError(Exception):
    status_code = 403


@pytest.mark.parametrize("fault", [PermissionError(), OSError("Forbidden: b/o"), AzureError()])
def test_a_denied_log_does_not_hide_another(store, fault):
    store.faults["_delta_log"] = fault
    assert len(list_files("mock://table/k=1")) == 14
    store.pipe_file("/table/metadata/v1.metadata.json", b"{}")
    with pytest.raises(InputError, match="an Iceberg table"):
        list_files("mock://table/k=1")


@pytest.mark.filterwarnings("ignore:.*almost perfectly", "ignore:.*is denied")
def test_denied_logs_draw_one_warning_in_training_and_scoring(store, fit, score):
    store.faults.update(dict.fromkeys(["_delta_log", ".hoodie", "metadata"], PermissionError()))
    run = fit("mock://table/k=1", features="x", filters="n > 0")
    (warning,) = [text for text in run.summary["warnings"] if "predicts" not in text]
    assert "denied" in warning and "deleted" in warning
    assert score(run, "mock://table/k=1", "--filters", "n > 0")[1].count("is denied") == 1


@pytest.mark.filterwarnings("ignore:.*almost perfectly", "ignore:.*is denied")
def test_the_warning_is_given_once_however_many_threads_read(store, fit, monkeypatch):
    monkeypatch.setattr("daskforest.binning.data_warnings._MOST_LISTED", 1)
    store.faults["_delta_log"] = PermissionError()
    warnings = fit("mock://table/k=1", features="x").summary["warnings"]
    assert not any("more warnings" in text for text in warnings)


# As adlfs and fsspec's HTTP, WebHDFS and FTP stores name it.
@pytest.mark.parametrize("field", ["last_modified", "Last-Modified", "modificationTime", "modify"])
def test_a_rewrite_of_equal_size_is_noticed(store, field):
    Store.fields = {field: 1}
    file = list_files("mock://table")[0]
    check_unchanged(file)
    Store.fields = {field: 2}
    with pytest.raises(InputError, match="changed during the run"):
        check_unchanged(file)


def test_a_file_that_is_denied_during_the_run_is_named(store):
    file = list_files("mock://table")[0]
    store.faults["0.csv"] = PermissionError()
    with pytest.raises(InputError, match=r"0\.csv.*a worker cannot see it"):
        check_unchanged(file)


@pytest.mark.filterwarnings("ignore:.*almost perfectly", "ignore:.*gives no time or tag")
def test_a_store_without_times_draws_one_warning(store, fit):
    Store.fields = {}
    warnings = fit("mock://table", features="x").summary["warnings"]
    assert sum("same size" in text for text in warnings) == 1


def test_what_schedules_compare_stays_as_released(store, tmp_path):
    (path := tmp_path / "0.csv").write_bytes(ROWS)
    assert list_files(str(path))[0].stamp == f"84:{path.stat().st_mtime}"
    Store.fields = {"ETag": "abc", "LastModified": 1}
    store.faults["_delta_log"] = PermissionError()
    assert repr(list_files("mock://table/k=1/n=0")[0]) == (
        "File(url='mock:///table/k=1/n=0/0.csv', name='n=0/0.csv', size=84, stamp='84:abc', "
        "keys=())"
    )
