"""The `daskforest` command, and how its errors end it."""

import atexit
import gc
import logging
import signal
import sys
from traceback import format_exception
from typing import NoReturn

import click

from daskforest.cli.compile import compile_command
from daskforest.cli.evaluate import evaluate
from daskforest.cli.export import export
from daskforest.cli.read import report, tree
from daskforest.cli.score import score
from daskforest.cli.serve import serve
from daskforest.cli.train import demo, train
from daskforest.errors import InputError, RunError
from daskforest.monitor import log
from daskforest.urls import redacted
from daskforest.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="daskforest")
@click.option("--debug", is_flag=True, help="Print the log, with the causes of errors.")
def commands(debug: bool) -> None:
    """A random forest for data that outgrows one machine."""
    if debug:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.DEBUG)


for command in (demo, train, score, evaluate, report, tree, serve, export, compile_command):
    commands.add_command(command)


def main() -> None:
    # Being terminated cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Most of a short command is imports, in which collections find nothing.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        commands(prog_name="daskforest")
    except InputError as error:
        _fail(error, 2)
    except RunError as error:
        _fail(error, 1)


def _fail(error: Exception, status: int) -> NoReturn:
    from daskforest.report.console import printable

    # At a higher level, Prefect's handler would print it without being asked.
    log.debug("%s", printable(redacted("".join(format_exception(error)))))
    click.echo(f"Error: {printable(str(error))}", err=True)
    sys.exit(status)
