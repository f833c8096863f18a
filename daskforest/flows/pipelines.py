"""The flows: one task for each stage. The stages use a plain Dask client, and pass no data."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect import State, flow, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from daskforest.config import (
    EvaluateOptions,
    Group,
    PromotionOptions,
    ScoreOptions,
    TrainOptions,
    required,
    with_absolute_paths,
)
from daskforest.flows.artifacts import evaluation_artifacts, run_artifacts, scoring_artifacts
from daskforest.flows.settings import refuse_credentials
from daskforest.flows.watching import FlowMonitor
from daskforest.monitor import Stage
from daskforest.runs.folder import BusyError
from daskforest.runs.reading import follow_latest
from daskforest.stages.evaluating import Evaluating
from daskforest.stages.retraining import Retraining
from daskforest.stages.scoring import ScoringRun
from daskforest.stages.training import Training
from daskforest.urls import redacted

_NO_GATE = PromotionOptions()


def _as_tasks(stages: Iterable[Stage]) -> None:
    for name, stage in stages:
        task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(stage)()


def _checked(options: Group) -> Group:
    """Options from the UI's form have not been through the command line."""
    refuse_credentials(options)
    return options.model_copy(update=with_absolute_paths(dict(options), Path.cwd()))


def _deployed() -> TrainOptions | None:
    """The options of the run's deployment, which a custom run may have changed."""
    run = context.flow_run if (context := FlowRunContext.get()) else None
    if run is None or run.deployment_id is None:
        return None
    with get_client(sync_client=True) as client:
        parameters = client.read_deployment(run.deployment_id).parameters
    return TrainOptions.parse(with_absolute_paths(parameters.get("options", {}), Path.cwd()))


def _run_name() -> str:
    """As "train delayed 2031-05-04 02:00 UTC"."""
    options = dict(flow_run.parameters["options"])
    if "target" in options:
        doing = f"train {options['target']}"
    else:
        verb = "evaluate" if "runs" in options else "score"
        doing = f"{verb} {Path(redacted(options['data'] or '')).name}"
    words = re.sub(r"[^\w .-]+", "_", doing)[:60]
    return f"{words} {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


@flow(name="daskforest-train", flow_run_name=_run_name, persist_result=False)
def train_flow(options: TrainOptions) -> str:
    """Train a forest and write its run folder. Returns the model's fingerprint."""
    with FlowMonitor() as monitor:
        options = _checked(options)
        out = required(options.out, "out")
        with Training(options, monitor, dashboard=True) as training:
            _as_tasks(training.stages)
        monitor.finish(out, lambda: run_artifacts(out, "The run is complete."))
    return training.run.forest.fingerprint


@flow(name="daskforest-retrain", flow_run_name=_run_name, persist_result=False)
def retrain_flow(options: TrainOptions, promotion: PromotionOptions = _NO_GATE) -> State[Any]:
    """Train into a new folder under `out`, and make it the current model if it passes the gate."""
    with FlowMonitor() as monitor:
        try:
            with Retraining(_checked(options), promotion, monitor, True, _deployed()) as run:
                _as_tasks(run.stages)
        except BusyError as error:
            monitor.note(str(error))
            return Cancelled(name="Skipped", message=str(error))
        monitor.finish(run.folder, lambda: run_artifacts(run.folder, run.message))
    state = Failed if run.verdict == "Rejected" else Completed
    return state(name=run.verdict, message=run.message)


@flow(name="daskforest-score", flow_run_name=_run_name, persist_result=False)
def score_flow(options: ScoreOptions) -> int:
    """Score data into Parquet parts. Returns the number of rows."""
    with FlowMonitor() as monitor:
        options = _checked(options)
        model = follow_latest(required(options.run, "run"))
        options = options.model_copy(update={"run": model})
        with ScoringRun(options, monitor, dashboard=True) as scoring:
            _as_tasks(scoring.stages)
        monitor.finish(scoring.rows, lambda: scoring_artifacts(options, scoring.rows))
    return scoring.rows


@flow(name="daskforest-evaluate", flow_run_name=_run_name, persist_result=False)
def evaluate_flow(options: EvaluateOptions) -> Any:
    """Compare saved models on rows that have the target. Returns the table of their figures."""
    with FlowMonitor() as monitor:
        with Evaluating(_checked(options), monitor, dashboard=True) as run:
            _as_tasks(run.stages)
        monitor.finish(run, lambda: evaluation_artifacts(run.table, run.notes))
    return run.table
