"""A job's model folder: its lock, its current model, and the catalog of the sources that is kept there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace

from blr_dask import model as models
from blr_dask.errors import BlrError, GateError, warn
from blr_dask.features.custom import import_name
from blr_dask.jobs import Job
from blr_dask.jobs.steps.history import Verdict, record
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.model import Model, fitted_of, job_of
from blr_dask.sources import remembering
from blr_dask.storage.history import History
from blr_dask.storage.models import ModelStore
from blr_dask.storage.records import read_cached_record, write_record

_catalogued: ContextVar[str | None] = ContextVar("catalogued", default=None)


@contextmanager
def cataloguing(job: Job) -> Iterator[None]:
    """Within this, a file that an earlier step opened is not opened again unless it has changed."""
    if _catalogued.get() == job.model:
        yield
        return
    location = f"{job.model}/catalog.json"
    before = (read_cached_record(location) or {}).get("files", {})
    catalog = dict(before)
    token = _catalogued.set(job.model)
    try:
        with remembering(catalog):
            yield
    finally:
        _catalogued.reset(token)
        with suppress(OSError, BlrError):  # it is only a cache, and some may only read the folder
            if catalog != before and ModelStore(job.model).exists():
                write_record(location, {"files": catalog}, durable=False)


@contextmanager
def writing(job: Job) -> Iterator[ModelStore]:
    """Hold the model's lock. A failure before any verdict becomes a row of the history."""
    refuse_places(job)
    store = ModelStore(job.model)
    history = History(job.model)
    with store.writing(), cataloguing(job):
        last = history.last_number()
        try:
            yield store
        except Exception as error:
            verdict = Verdict.REJECTED if isinstance(error, GateError) else Verdict.FAILED
            with suppress(OSError, BlrError):  # the first error is the one to tell
                if history.last_number() == last:
                    record(store, verdict, message=str(error) or type(error).__name__)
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
