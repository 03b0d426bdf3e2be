"""A job's model folder: its lock, its current model, and the catalog of the sources that is kept there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from blr_dask import model as models
from blr_dask.errors import BlrError, GateError, warn
from blr_dask.execution.graph import on_workers
from blr_dask.features.custom import import_name
from blr_dask.jobs import Job
from blr_dask.jobs.steps.history import Verdict, record
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.model import Model, fitted_of, job_of
from blr_dask.sources import remembering
from blr_dask.sources.storage import sharing_calls
from blr_dask.storage.history import History
from blr_dask.storage.models import ModelStore
from blr_dask.storage.records import read_cached_record, write_record

_folder_in_use: ContextVar[str | None] = ContextVar("catalog folder", default=None)


@contextmanager
def using_catalog(job: Job) -> Iterator[None]:
    """Within this, a file that an earlier step opened is not opened again unless it has changed."""
    if _folder_in_use.get() == job.model:
        yield
        return
    location = f"{job.model}/catalog.json"
    before = (read_cached_record(location) or {}).get("files", {})
    catalog = dict(before)
    token = _folder_in_use.set(job.model)
    try:
        with remembering(catalog), sharing_calls(on_workers):
            yield
    finally:
        _folder_in_use.reset(token)
        with suppress(OSError, BlrError):  # it is only a cache, and some may only read the folder
            if catalog != before and ModelStore(job.model).exists():
                write_record(location, {"files": catalog}, durable=False)


def _record_ending(store: ModelStore, error: BaseException, latest: list[dict[str, Any]]) -> None:
    """Record a run that ended early. `latest` holds the last row that this run added, if it added one."""
    verdicts = {row["verdict"] for row in latest}
    message = str(error) or type(error).__name__
    if not isinstance(error, Exception):
        record(store, Verdict.CANCELLED, message="It was stopped before its end.")
    elif not isinstance(error, GateError) or verdicts & {Verdict.PUBLISHED, Verdict.UNCHANGED}:
        record(store, Verdict.FAILED, message=message)
    elif not verdicts & {Verdict.REJECTED, Verdict.FAILS_GATE}:
        record(store, Verdict.REJECTED, message=message)


@contextmanager
def locked_store(job: Job) -> Iterator[ModelStore]:
    """Hold the model's lock. A failure or a cancellation becomes a row of the history."""
    refuse_places(job)
    store = ModelStore(job.model)
    history = History(job.model)
    with store.writing(), using_catalog(job):
        last = history.last_number()
        try:
            yield store
        except BaseException as error:
            with suppress(OSError, BlrError):  # the first error is the one to tell
                _record_ending(store, error, history.rows(1) if history.last_number() > last else [])
            raise


def current(job: Job) -> Model:
    """The stored model, reading new rows as the job now says."""
    model = models.read(ModelStore(job.model), [import_name(each) for each in job.functions])
    fitted = fitted_of(model)
    then = job_of(model)
    if then and "model" in job.differences(then):
        warn(
            f"The job's model keys have changed since version {model.version}, which is used as it was fitted. "
            "Run `blr fit` to apply them."
        )
    spec = fitted.spec.model_copy(update={"read": job.read, "chunk_rows": job.chunk_rows})
    return Model(replace(fitted, spec=spec), then, model.version)
