"""`daskforest score`."""

from typing import Any

import click

from daskforest.cli.flags import flags, given, prefect_flag
from daskforest.cluster.forkserver import start_importing, without_blas_threads
from daskforest.config import ScoreOptions
from daskforest.flows.settings import runs_as_flow
from daskforest.monitor import run_stages
from daskforest.urls import redacted


@click.command(short_help="Score data with a trained forest.")
@click.argument("run")
@flags(ScoreOptions, without=["run"])
@prefect_flag
def score(prefect: bool | None, **values: Any) -> None:
    """Score data with the model of RUN, into Parquet parts that keep the rows' order.

    \b
    daskforest score runs/churn --data new.csv --out scored
    """
    from daskforest.jobs.scoring_place import suits_threads

    options = ScoreOptions.parse(given(values))
    on_threads = suits_threads(options)
    if on_threads:
        without_blas_threads()
    elif not options.names_cluster:
        start_importing()

    from daskforest.jobs.process import prepare_for_kernels
    from daskforest.jobs.score import ScoreJob
    from daskforest.report.console import ConsoleMonitor, printable

    with ConsoleMonitor() as monitor:
        if runs_as_flow(prefect, monitor):
            if on_threads:  # A flow has a cluster in any case, for its dashboard.
                start_importing()

            from daskforest.flows.launch import run_scoring_flow

            rows = run_scoring_flow(options, monitor)
        else:
            if on_threads:
                prepare_for_kernels()
            with ScoreJob(options, monitor, on_threads=on_threads) as scoring:
                run_stages(scoring.stages)
            rows = scoring.rows
    click.echo(printable(f"Scored {rows:,} rows, as Parquet parts in {redacted(options.out)}"))
