"""`daskforest score`."""

from typing import Any

import click

from daskforest.cli.flags import flags, given, prefect_flag
from daskforest.cli.starting import Start
from daskforest.config import ScoreOptions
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
    options = ScoreOptions.parse(given(values))
    start = Start(options, prefect)

    from daskforest.jobs.score import ScoreJob
    from daskforest.report.console import ConsoleMonitor, printable

    with ConsoleMonitor() as monitor:
        if start.as_flow(monitor):
            from daskforest.flows.launch import run_scoring_flow

            rows = run_scoring_flow(options, monitor)
        else:
            with ScoreJob(options, monitor, on_threads=start.on_threads) as scoring:
                run_stages(scoring.stages)
            rows = scoring.rows
    click.echo(printable(f"Scored {rows:,} rows, as Parquet parts in {redacted(options.out)}"))
