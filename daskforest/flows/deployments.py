"""The training and scoring deployments of a config file."""

from datetime import UTC, datetime, timedelta
from typing import Any, cast
from zoneinfo import ZoneInfo, available_timezones

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Cron, Interval, Schedule
from prefect.types.entrypoint import EntrypointType

from daskforest.config import (
    ClusterOptions,
    Options,
    PromotionOptions,
    ScheduleOptions,
    ScoreOptions,
    TrainOptions,
)
from daskforest.errors import InputError
from daskforest.flows.pipelines import retrain_flow, score_flow
from daskforest.flows.settings import refuse_credentials
from daskforest.jobs.retrain import check_retraining
from daskforest.runs.files import LATEST
from daskforest.sources.files import check_apart
from daskforest.text import suggest
from daskforest.version import __version__


def deployments(options: TrainOptions, schedule: ScheduleOptions) -> list[RunnerDeployment]:
    """Training's, and then scoring's, which is only scheduled if it has rows to score."""
    refuse_credentials(options)
    refuse_credentials(schedule)
    history, timing = check_retraining(options, schedule), _timing(schedule)
    if (schedule.score_data is None) != (schedule.score_out is None):
        raise InputError("Options score_data and score_out go together: set both, or neither.")
    if schedule.score_data and schedule.score_out:
        for data in filter(None, [schedule.score_data, options.data, options.validation]):
            check_apart(data, schedule.score_out)
    scoring = ScoreOptions(
        **_given(options.only(ClusterOptions)),
        run=history.location(LATEST),
        data=schedule.score_data,
        out=schedule.score_out,
        encoding=options.encoding,
        overwrite=schedule.score_out is not None,
        max_drift=schedule.max_drift,
    )

    def deployment(flow: Flow[..., Any], when: Schedule | None, **groups: Options) -> Any:
        # Prefect's own concurrency limit is not used. Its lease ends a run when the server is
        # away, and outlives a killed one. The lock on the folder does neither.
        return flow.to_deployment(
            name=cast(str, schedule.name),
            schedules=[when] if when else [],
            parameters={name: _given(group) for name, group in groups.items()},
            version=__version__,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )

    promotion = schedule.only(PromotionOptions)
    return [
        deployment(retrain_flow, timing, options=options, promotion=promotion),
        deployment(score_flow, timing if schedule.score_data else None, options=scoring),
    ]


def _given(options: Options) -> dict[str, Any]:
    return options.model_dump(exclude_defaults=True)


def _timing(schedule: ScheduleOptions) -> Schedule | None:
    zone, zones = schedule.timezone, available_timezones() | {"UTC"}
    if zone not in zones:
        hint = suggest(zone, zones) or " Use a name such as Europe/Paris."
        raise InputError(f"Option timezone = {zone!r} is no time zone.{hint}")
    if schedule.cron is not None and schedule.interval is not None:
        raise InputError("Options cron and interval exclude each other: set one of them.")
    if schedule.interval is not None:
        # A fixed midnight keeps the times of runs from drifting with each restart.
        midnight = datetime(2024, 1, 1, tzinfo=UTC if zone == "UTC" else ZoneInfo(zone))
        return Interval(timedelta(seconds=schedule.interval), midnight, zone)
    try:
        return None if schedule.cron is None else Cron(schedule.cron, timezone=zone)
    except ValueError:
        raise InputError(
            f"Option cron = {schedule.cron!r} is no cron expression. It needs minute, hour, day, "
            'month and weekday, as "0 2 * * *".'
        ) from None
