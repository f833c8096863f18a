"""The errors that are reported with a message instead of a traceback."""

import errno
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from daskforest.text import one_line


class _Advice(Exception):
    """Messages name flags. Only a traceback shows notes, so the keywords go into one."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        flags = dict.fromkeys(re.findall(r"(?<= )--([a-z]+(?:-[a-z]+)*)", str(self)))
        if flags:
            pairs = ", ".join(f"{flag.replace('-', '_')}= for --{flag}" for flag in flags)
            self.add_note(f"In Python, write {pairs}.")


class InputError(_Advice, ValueError):
    """A fault in the user's data, options or files. The message names the cause and a remedy.

    It quotes names and values, so it is shown as one line.
    """

    def __str__(self) -> str:
        return one_line(super().__str__())


class RunError(_Advice, RuntimeError):
    """The run could not finish, through no fault in its input: a lost cluster, a full disk."""


class DaskforestWarning(UserWarning):
    """Something that may make a result other than the user expects."""


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{what} needs the extra {extra}: pip install 'daskforest[{extra}]' ({error})."
        ) from error


@contextmanager
def if_disk_is_full(message: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise RunError(message or f"A disk is full: {error}.") from error


def in_temporary_folder() -> AbstractContextManager[None]:
    return if_disk_is_full(
        f"The temporary folder {tempfile.gettempdir()} is full, and the driver keeps large "
        "results there. Free as much as the plan gives for the model, or set TMPDIR."
    )
