"""`blr run`, `blr serve` and the Prefect side of `blr rollback`. They import Prefect only when called."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from blr_dask.locations import absolute, redact
from blr_dask.orchestration.ending import Ending, RunResult, observing

if TYPE_CHECKING:
    from blr_dask.jobs.steps import RestoredVersion
    from blr_dask.storage.models import ModelStore

log = logging.getLogger("blr_dask")


def run(job_path: str, overrides: Sequence[str] = (), refit: bool = False) -> RunResult:
    """Run the nightly flow here and now. A server that dies meanwhile costs only the run's record.

    A job file that is not valid makes a failed run on a server that answers, but none is started for it.
    """
    from blr_dask.orchestration import server
    from blr_dask.orchestration.parameters import load_or_record, withheld

    if not server.answers():
        load_or_record(job_path, overrides)
    from blr_dask.orchestration import flows

    with withheld(overrides) as shown, observing() as ending, server.recording(ending):
        try:
            return flows.nightly(absolute(job_path), shown, refit)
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
    from blr_dask.jobs import load_job
    from blr_dask.jobs.steps.places import refuse_places

    refuse_places(load_job(job_path, overrides))  # and no more, since tonight's files may not be there yet
    from blr_dask.orchestration import serving

    serving.serve(absolute(job_path), overrides, serving.schedule_of(cron, timezone or "UTC"))


def announce_rollback(store: "ModelStore", restored: "RestoredVersion") -> None:
    """Bring the artifacts up to date, if a flow has ever posted any for this model."""
    from blr_dask.storage.runs import last_run

    if not (name := last_run(store).get("name")):
        return
    from blr_dask.orchestration import rollback, server

    try:
        with server.recording(Ending()):
            rollback.announce(store, name, restored)
    except Exception as error:  # the rollback itself is done
        log.warning("Prefect will show the withdrawn version until the next run. %s", redact(str(error)))
