"""`blr run` and `blr serve`. Each checks what it can before it pays for importing Prefect."""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress

from blr_dask.errors import BlrError
from blr_dask.locations import absolute
from blr_dask.orchestration.parameters import name_of, withheld
from blr_dask.orchestration.result import RunResult

log = logging.getLogger("blr_dask")


def _checked(job_path: str, overrides: Sequence[str], sources: bool) -> str:
    from blr_dask import pipeline
    from blr_dask.job import load_job
    from blr_dask.pipeline.places import refuse_places

    job = load_job(job_path, overrides)
    (pipeline.open_sources if sources else refuse_places)(job)
    return absolute(job_path)


def run(job_path: str, overrides: Sequence[str] = (), refit: bool = False) -> RunResult:
    """Run the nightly flow here and now. A server that dies meanwhile costs only the run's record."""
    path = _checked(job_path, overrides, sources=True)
    from blr_dask.orchestration import flows, server
    from blr_dask.orchestration.session import observing

    with withheld(overrides) as shown, observing() as ending, server.recording(ending):
        try:
            return flows.nightly(path, shown, refit)
        except Exception as error:
            if ending.result is None and ending.error is None:
                raise
            if error is not ending.error:
                log.warning("The Prefect server stopped answering, so its record of this run is incomplete.")
        if ending.error:
            raise ending.error
        assert ending.result
        return ending.result


def serve(job_path: str, cron: str, overrides: Sequence[str] = (), timezone: str | None = None) -> None:
    """Run the nightly flow on a schedule, one run at a time, until interrupted. The default zone is UTC."""
    path = _checked(job_path, overrides, sources=False)  # tonight's files may not be there yet
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.schedules import Cron
    from prefect.types.entrypoint import EntrypointType

    from blr_dask.orchestration import flows, server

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

    with withheld(overrides) as shown, server.scheduling() as page, suppress(KeyboardInterrupt):
        log.info(
            "Serving %s at '%s' (%s). Runs show at %s. Stop with Ctrl-C.", path, cron, timezone or "UTC", page
        )
        flows.nightly.serve(
            name=f"{name_of(path)}-{hashlib.sha256(path.encode()).hexdigest()[:6]}",
            schedule=Cron(cron, timezone=timezone or "UTC"),
            parameters={"job": path, "overrides": shown},
            limit=1,
            print_starting_message=False,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
