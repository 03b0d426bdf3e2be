"""A job's totals, written again only when the version, the rows or the settings have changed."""

import logging
from dataclasses import dataclass
from typing import Any

import xarray as xr

from blr_dask.errors import BlrError, warn
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.jobs import Job, Totals
from blr_dask.jobs.steps.gate import range_gate
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.locations import redact
from blr_dask.model import Model, fitted_of
from blr_dask.prediction import totals as engine
from blr_dask.prediction.ahead import rows_to_total
from blr_dask.prediction.totals.groups import open_for_totals, total_request
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.storage.outputs import published_at, write_dataset
from blr_dask.storage.packing import digest

log = logging.getLogger("blr_dask")


@dataclass(frozen=True)
class WrittenTotals:
    """Where the totals are. `dataset` is None if they were there already."""

    location: str
    dataset: xr.Dataset | None = None
    warnings: tuple[str, ...] = ()


def _rows(job: Job, fitted: Fitted) -> Any:
    assert job.totals
    return rows_to_total(fitted, *job.rows_of(job.totals))


def _key(job: Job, model: Model, settings: Totals) -> str:
    fitted = fitted_of(model)
    table = open_for_totals(fitted, _rows(job, fitted), settings)
    request = (
        fitted.spec.inputs() | Request(levels=fitted.spec.noise.ordering) | total_request(settings, table)
    )
    ahead = job.rows_of(settings)[1]
    return digest([model.version, settings.written(), ahead or list(table.stamps(request).items())])


def _total(job: Job, fitted: Fitted, settings: Totals) -> tuple[xr.Dataset, list[str]]:
    training = job.source if fitted.spec.holdout else None
    known = None if job.evaluation.source == job.rows_of(settings)[0] else job.evaluation.source
    return engine.total(fitted, _rows(job, fitted), settings, training, known)


def _up_to_date(model: Model, settings: Totals, key: str) -> str | None:
    """The location of the totals, if they were written under this key."""
    found = published_at(settings.output)
    return found.location if found and model.version and found.attributes.get("digest") == key else None


def _check_ranges(job: Job, model: Model) -> None:
    gate = range_gate(job, model)
    if gate.ranges:
        fitted = fitted_of(model)
        request = Request(tuple(gate.ranges))
        table = fitted.opened(_rows(job, fitted), fitted.spec.inputs())
        gate.check_rows(RowSet.of(table, RowPipeline(request), fitted.spec.chunk_rows))


def check_rows_to_total(job: Job, model: Model) -> None:
    """Raise GateError if `totals` would, for `gate.max_outside`."""
    if job.totals and not _up_to_date(model, job.totals, _key(job, model, job.totals)):
        _check_ranges(job, model)


def totals(job: Job, model: Model) -> WrittenTotals:
    """Write the totals, and check their intervals on the rows that the job evaluates on."""
    if (settings := job.totals) is None:
        raise BlrError("The job has no `totals` key. Add `totals: {by: [store], output: totals.zarr}`.")
    refuse_places(job)
    key = _key(job, model, settings)
    if location := _up_to_date(model, settings, key):
        log.info("The totals at %s are up to date.", redact(location))
        return WrittenTotals(location)
    _check_ranges(job, model)
    dataset, warnings = _total(job, fitted_of(model), settings)
    warn(*warnings)
    dataset = dataset.assign_attrs(model_version=model.version or "unsaved", digest=key)
    table = open_for_totals(fitted_of(model), _rows(job, fitted_of(model)), settings)
    location = write_dataset(dataset, settings.output, table.source_types)
    log.info("Wrote the totals to %s.", redact(location))
    return WrittenTotals(location, dataset, tuple(warnings))
