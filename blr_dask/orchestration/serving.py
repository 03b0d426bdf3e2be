"""A job's deployment, served from this process on a schedule."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from blr_dask.errors import BlrError
from blr_dask.orchestration import flows, server
from blr_dask.orchestration.parameters import identity_of, withheld

log = logging.getLogger("blr_dask")


def schedule_of(cron: str, timezone: str) -> Schedule:
    """The schedule, or a refusal of its expression or its zone."""
    try:
        CronSchedule(cron=cron)
    except ValueError:
        raise BlrError(
            f"Cannot read the schedule {cron!r}. Give five fields in quotes (minute, hour, day, month, "
            "weekday), such as '0 2 * * *' for 02:00 every day."
        ) from None
    try:
        CronSchedule(cron=cron, timezone=timezone)
    except ValueError:
        raise BlrError(f"There is no time zone {timezone!r}. Give a name such as Europe/Paris.") from None
    return Cron(cron, timezone=timezone)


def _is_scheduled(deployment_id: Any) -> bool:
    """Whether runs will start by themselves. The server keeps a schedule off that was switched off there."""
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment(deployment_id)
    return not deployment.paused and any(each.active for each in deployment.schedules)


def serve(path: str, overrides: Sequence[str], schedule: Schedule) -> None:
    """Deploy the nightly flow for the job file at an absolute path, and start its runs until interrupted."""
    name = f"{identity_of(path, overrides).name}-{hashlib.sha256(path.encode()).hexdigest()[:6]}"
    with withheld(overrides) as shown, server.scheduling() as page:
        runner = Runner(name=name, pause_on_shutdown=True, limit=1)
        deployment_id = runner.add_flow(
            flows.nightly,
            name=name,
            schedule=schedule,
            parameters={"job": path, "overrides": shown},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        if _is_scheduled(deployment_id):
            log.info("Serving %s at '%s' (%s).", path, schedule.cron, schedule.timezone)
        else:
            log.warning(
                "The schedule of %s is switched off in Prefect, so no run will start by itself. Switch it on "
                "under the deployment %s.",
                path,
                name,
            )
        log.info("Runs show at %s. Stop with Ctrl-C.", page)
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(runner.start())
