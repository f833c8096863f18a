"""The `daskforest` command, made to stand still at a chosen moment so that a test can kill it."""

import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_ROOT = Path(__file__).parents[1]
_STANDING = "standing still"


@contextmanager
def standing_driver(moment, *arguments, **environment):
    """Yield the process, and all that it has started, once it has reached the moment."""
    settings = [f"{name}={value}" for name, value in environment.items()]
    command = ["env", *settings, sys.executable, "-m", __name__, moment, *map(str, arguments)]
    with subprocess.Popen(command, cwd=_ROOT, stdout=subprocess.PIPE, text=True) as process:
        children = []
        try:
            assert process.stdout.readline().strip() == _STANDING
            children = psutil.Process(process.pid).children(recursive=True)
            yield process, children
        finally:
            for started in [process, *children]:
                with suppress(psutil.NoSuchProcess):
                    started.kill()


def have_ended(processes):
    def ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


def _stand_before(owner, name, when):
    original = getattr(owner, name)

    def standing(*arguments):
        if when(*arguments):
            print(_STANDING, flush=True)
            time.sleep(600)
        return original(*arguments)

    setattr(owner, name, standing)


if __name__ == "__main__":
    import signal

    from daskforest.cli.main import main
    from daskforest.place import StoragePath
    from daskforest.runs.checkpoint import Checkpoint

    signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs inherit it ignored.
    moment = sys.argv.pop(1)
    if moment == "second batch":
        _stand_before(Checkpoint, "add", lambda _, first, trees: first > 0)
    else:  # The name of a file that is about to be moved into place.
        _stand_before(StoragePath, "replace", lambda source, _: source.name == moment)
    main()
