"""A job's backtest. The latest is kept in the model's folder, and serves until the job or its rows change."""

from contextlib import suppress
from importlib.metadata import version as release_of
from typing import Any

from blr_dask.errors import BlrError, warn
from blr_dask.fitting import backtest as engine
from blr_dask.jobs import Job
from blr_dask.jobs.steps.evaluating import rows_digest
from blr_dask.jobs.steps.folder import using_catalog
from blr_dask.model import Model, fitted_of
from blr_dask.sources import Request
from blr_dask.storage.packing import digest
from blr_dask.storage.records import read_cached_record, write_record


def _settings(job: Job) -> engine.BacktestSettings:
    if job.backtest is None:
        raise BlrError("The job has no `backtest` key. Add `backtest: {by: date, horizon: 7D, folds: 8}`.")
    return job.backtest


def backtest(job: Job) -> dict[str, Any]:
    """What `blr backtest --json` prints. It needs no stored model."""
    with using_catalog(job):
        result = engine.backtest(job.source, job.spec(), _settings(job))
    warn(*result["warnings"])
    return result


def _key(job: Job, model: Model) -> str:
    """A digest of the release, the job and its rows. The model knows the columns that `auto` chose."""
    settings = _settings(job)
    request = fitted_of(model).spec.training_request() | Request((settings.by,))
    with using_catalog(job):
        rows = rows_digest(model, job.source, request)
    return digest([release_of("blr-dask"), job.digests(), settings.written(), rows])


def _stored(job: Job, key: str) -> dict[str, Any] | None:
    record = read_cached_record(f"{job.model}/backtest.json")
    return record["backtest"] if record and record["key"] == key else None


def has_kept_backtest(job: Job, model: Model) -> bool:
    """Whether `kept_backtest` can answer without reading rows."""
    return _stored(job, _key(job, model)) is not None


def kept_backtest(job: Job, model: Model) -> dict[str, Any]:
    """The backtest of the job whose model this is, made again only if it may have changed."""
    key = _key(job, model)
    if (result := _stored(job, key)) is None:
        result = backtest(job)
        with suppress(OSError):  # it is only a cache, and some may only read the folder
            write_record(f"{job.model}/backtest.json", {"key": key, "backtest": result}, durable=False)
    return result
