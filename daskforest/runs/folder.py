"""Output folders. Foreign files are never touched, and ours are replaced only by complete ones."""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self

from daskforest.errors import InputError, RunError
from daskforest.place import StoragePath, cause
from daskforest.runs import locks
from daskforest.runs.files import MODEL, REPORT, RUN_FILES, SUMMARY, write_csv
from daskforest.sources.files import File, check_apart, files_in

if TYPE_CHECKING:
    import pandas as pd

_WORK = ".daskforest"
_CHECKPOINT = "checkpoint"
_SEARCH = "search"
# This file exists while the folder's files are a mix of old and new. It is empty if none were old.
_REPLACING = "replacing"


class BusyError(InputError):
    """Another run is writing to the folder."""


class _Folder:
    _holds: str
    _ours: re.Pattern[str]
    _last = MODEL  # to be moved in, once all that it stands for is there
    _lock: locks.LocalLock | locks.RemoteLock

    def __init__(self, location: str | os.PathLike[str], overwrite: bool) -> None:
        self.location, self._overwrite = os.fspath(location), overwrite
        self._place = StoragePath(self.location)
        self._work = self._place / _WORK

    @property
    def finished(self) -> bool:
        if (replacing := (self._work / _REPLACING).read()) is not None:
            return bool(replacing)
        return any(map(self._ours.fullmatch, self._place.names()))

    @property
    def half_replaced(self) -> bool:
        return (self._work / _REPLACING).exists()

    @contextmanager
    def _faults(self, kind: type[Exception], remedy: str = "") -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise kind(f"Cannot write to {self._place}: {cause(error)}.{remedy}") from error

    def check(self) -> None:
        with self._faults(InputError):
            if self._place.is_file():
                raise InputError(f"{self._place} is a file, and option out needs a folder.")
            if self._overwrite:
                return
            foreign = [n for n in self._place.names() if n != _WORK and not self._ours.fullmatch(n)]
            if (finished := self.finished) or foreign:
                content = self._holds if finished else f"other files, such as {foreign[0]}"
                raise InputError(
                    f"{self._place} already holds {content}. Choose another folder, or pass "
                    "--overwrite, which replaces only daskforest's own files."
                )

    def check_spares(self, data: str, files: Iterable[File]) -> None:
        """A run must neither replace its rows nor add to them."""
        inputs = files_in(files, self.location)
        check_apart(data, self.location)
        if name := next(filter(self._ours.fullmatch, inputs), None):
            raise InputError(
                f"{self._place / name} is among the data, and writing into that folder would "
                "replace it. Choose another folder."
            )

    @contextmanager
    def claimed(self) -> Iterator[Self]:
        """Keep other runs out."""
        self.check()
        path, work = self._place.local, self._work.local
        self._lock = locks.LocalLock(work) if work else locks.RemoteLock(self._work)
        with self._faults(InputError):
            created = path if path and not path.exists() else None
            if not self._lock.acquire():
                raise BusyError(
                    f"Another run is writing to {self._place}. Wait for it, or choose another "
                    "folder."
                )
        try:
            self.check()
            self._tidy()
            yield self
        finally:
            self._tidy()
            self._lock.release()
            if created:
                with suppress(OSError):
                    created.rmdir()

    def _tidy(self) -> None:
        """Remove all work, ours or a killed run's, that a later run cannot take up."""
        with suppress(OSError):
            for name in self._work.names() if self._lock.held() else ():
                needed = name in (_REPLACING, _SEARCH) or name.startswith(locks.PREFIX)
                if name == _CHECKPOINT:
                    needed = any(n.startswith("trees-") for n in (self._work / name).names())
                if not needed:
                    (self._work / name).remove()

    @contextmanager
    def staging(self, remedy: str = "") -> Iterator[StoragePath]:
        """A folder whose files, on success, take the place of all of ours."""
        # The tasks of a killed run may still be writing to the folder that it had.
        staging = self._work / f"staging-{uuid.uuid4().hex}"
        with self._faults(RunError, remedy):
            staging.make_folder()
            yield staging
            if not self._lock.held():
                raise RunError(
                    f"Another run took over {self._place} while this one could not renew its lock."
                )
            self._replace_with(staging)

    def _replace_with(self, staging: StoragePath) -> None:
        def move(name: str) -> None:
            (staging / name).replace(self._place / name)

        new = set(filter(self._ours.fullmatch, staging.names()))
        (staging / _REPLACING).write(b"a finished run" if self.finished else b"")
        (staging / _REPLACING).replace(self._work / _REPLACING)
        with ThreadPoolExecutor(1 if staging.local else 16) as threads:
            list(threads.map(move, sorted(new - {self._last})))
        for name in set(filter(self._ours.fullmatch, self._place.names())) - new:
            (self._place / name).remove()
        if self._last in new:
            move(self._last)
        (self._work / _REPLACING).remove()


class ScoreFolder(_Folder):
    _holds = "scored parts"
    _last = f"_{SUMMARY}"  # Readers of Parquet folders pass over a name with a leading _.
    _ours = re.compile(rf"part-[0-9]{{8}}\.parquet|{re.escape(_last)}")

    def describe(self, staging: StoragePath, summary: object) -> None:
        with (staging / self._last).writing() as file:
            RUN_FILES[SUMMARY].write(summary, file)


class EvaluationFolder(_Folder):
    _holds = "an evaluation"
    _ours = re.compile(r"evaluation\.csv|cutoffs\.csv|report\.html")

    def check(self) -> None:
        with self._faults(InputError):
            if self._place.is_dir() and (self._place / MODEL).exists():
                raise InputError(
                    f"{self._place} holds a run, whose report would be replaced. Choose another "
                    "folder."
                )
        super().check()

    def write(self, tables: dict[str, "pd.DataFrame"], page: bytes) -> None:
        with self.staging() as staging:
            for name, table in tables.items():
                with (staging / name).writing() as file:
                    write_csv(table, file)
            with (staging / REPORT).writing() as file:
                file.write(page)


class RunFolder(_Folder):
    _holds = "a finished run"
    _ours = re.compile("|".join(map(re.escape, RUN_FILES)))

    @property
    def checkpoint(self) -> StoragePath:
        return self._work / _CHECKPOINT

    @property
    def journal(self) -> StoragePath:
        return self._work / _SEARCH

    def write(self, run: object) -> None:
        with self._faults(RunError):
            resumable = self.checkpoint.exists()
        remedy = " The trees are kept: run the same command again." if resumable else ""
        with self.staging(remedy) as staging:
            for name, run_file in RUN_FILES.items():
                if (content := getattr(run, run_file.attribute)) is not None:
                    with (staging / name).writing() as file:
                        run_file.write(content, file)
        with suppress(OSError):
            self.checkpoint.remove()
            self.journal.remove()
