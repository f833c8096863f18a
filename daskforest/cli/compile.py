"""`daskforest compile`."""

import click


@click.command("compile", short_help="Compile the kernels, so that no run waits for that.")
@click.option(
    "--portable/--no-portable",
    default=True,
    help="Also compile for other processors of this architecture, as an image needs (the default).",
)
def compile_command(portable: bool) -> None:
    """Compile every kernel of training, scoring and explaining, and keep it on disk.

    Run it when a container's image is built. Workers read the kernels even from a read-only image.
    """
    from daskforest.jobs.compile import compile_kernels
    from daskforest.report.console import ConsoleMonitor, printable

    with ConsoleMonitor() as monitor:
        folder = compile_kernels(monitor, portable)
    click.echo(printable(f"The kernels are in {folder}"))
