"""`daskforest export`."""

import importlib.util

import click

from daskforest.errors import RunError


@click.command(short_help="Write a trained forest as ONNX.")
@click.argument("run")
@click.option("--onnx", required=True, metavar="FILE", help="The ONNX file to write.")
def export(run: str, onnx: str) -> None:
    """Write the model of RUN as ONNX, which scores raw columns without daskforest."""
    if importlib.util.find_spec("onnx") is None:
        raise RunError("Exporting needs the onnx package: pip install onnx")

    from daskforest.export.onnx import write_onnx
    from daskforest.report.console import printable
    from daskforest.runs.reading import load_forest

    write_onnx(load_forest(run), onnx)
    click.echo(printable(f"Wrote {onnx}"))
