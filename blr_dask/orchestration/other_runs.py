"""What a run does about others on its server: an earlier one that was killed, and another job of its name."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_client, runtime
from prefect.client.schemas import filters, sorting
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from blr_dask.jobs.steps.history import Verdict, record
from blr_dask.orchestration.failures import standing
from blr_dask.orchestration.parameters import Identity
from blr_dask.orchestration.sender import mark_of
from blr_dask.storage.models import ModelStore
from blr_dask.storage.runs import last_run, note_run

log = logging.getLogger("blr_dask")


def _mark_crashed(flow_run: UUID, store: ModelStore) -> None:
    ours = filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run]))
    with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
        run = client.read_flow_run(flow_run)
        if run.state and run.state.is_final():
            return
        message = f"It was killed, as the job's next run found. {standing(store)}"
        client.set_flow_run_state(flow_run, Crashed(message=message), force=True)
        for task in client.read_task_runs(flow_run_filter=ours):
            if not (task.state and task.state.is_final()):
                client.set_task_run_state(task.id, Crashed(message="Its run was killed."), force=True)
        log.info("The run %s was killed, and is now marked as crashed.", run.name)


@contextmanager
def signed_in(store: ModelStore, name: str) -> Iterator[None]:
    """Name this run in the model's folder while it holds the lock. A run still named there was killed."""
    earlier = last_run(store).get("flow_run")
    if earlier and earlier != runtime.flow_run.id:
        record(
            store,
            Verdict.CANCELLED,
            message="It was killed. The time shown is when the job's next run found that out.",
        )
        _mark_crashed(UUID(earlier), store)
    note_run(store, name, runtime.flow_run.id)
    try:
        yield
    finally:
        with suppress(OSError):  # the next run then finds that this one has ended
            note_run(store, name, None)


def warn_of_shared_name(identity: Identity) -> None:
    """Warn if the latest history under the job's name is that of another model."""
    key = filters.ArtifactFilter(key=filters.ArtifactFilterKey(any_=[f"{identity.name}-history"]))
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        latest = client.read_artifacts(artifact_filter=key, sort=sorting.ArtifactSort.CREATED_DESC, limit=1)
        if latest and latest[0].metadata_ and latest[0].metadata_ != mark_of(identity.model):
            log.warning(
                "A job with another model is also named %r, so their artifacts share one history in Prefect. "
                "Give each a `name` of its own.",
                identity.name,
            )
