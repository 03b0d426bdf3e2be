"""A job's predictions."""

import logging
from dataclasses import replace

from blr_dask.errors import BlrError, warn
from blr_dask.jobs import Job
from blr_dask.jobs.steps.gate import range_gate
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.jobs.steps.totalling import check_rows_to_total
from blr_dask.locations import redact
from blr_dask.model import Model, fitted_of
from blr_dask.prediction import writing
from blr_dask.prediction.ahead import source_or_ahead
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.prediction import Prediction
from blr_dask.storage.models import ModelStore

log = logging.getLogger("blr_dask")


def predict(job: Job, model: Model) -> Outcome:
    """Bring the job's output up to date. The outcome's `rows` are all that it holds, and `reused` were there."""
    if job.predict is None:
        raise BlrError(
            "The job has no `predict` key. Add `predict: {source: new.zarr, output: predictions.zarr}`."
        )
    refuse_places(job)
    source = source_or_ahead(fitted_of(model), *job.rows_of(job.predict))
    only_new = job.predict.rows == "new"
    if job.totals and (only_new or job.rows_of(job.totals) != job.rows_of(job.predict)):
        check_rows_to_total(job, model)  # so that a run whose totals fail the gate writes neither output
    order = writing.OutputOrder(
        location=job.predict.output,
        settings=job.predict,
        only_new=only_new,
        withdrawn=ModelStore(job.model).withdrawn() if only_new else (),
        gate=range_gate(job, model),
    )
    written = writing.write(Prediction(fitted_of(model), source, job.predict), model.version, order)
    _log(written)
    outcome = written.outcome
    kept = written.kept
    return replace(outcome, rows=outcome.rows + kept, reused=outcome.reused + kept, location=written.location)


def _log(written: writing.WrittenPredictions) -> None:
    outcome = written.outcome
    kept = f"{written.kept:,}"
    place = redact(written.location)
    if outcome.reused:
        log.info("Resumed: %s rows had been written already.", f"{outcome.reused:,}")
    if outcome.incomplete:
        log.info("Rows that lack an input, and got NaN: %s.", f"{outcome.incomplete:,}")
    if widened := outcome.unseen - outcome.unpredicted:
        log.info("Rows with a level that the fit never saw, which got wider intervals: %s.", f"{widened:,}")
    warn(*outcome.warnings())
    if not outcome.rows:
        log.info("No rows are new: %s holds all %s predictions.", place, kept)
    elif written.kept:
        log.info("Wrote %s predictions to %s, and kept its other %s.", f"{outcome.rows:,}", place, kept)
    else:
        log.info("Wrote %s predictions to %s.", f"{outcome.rows:,}", place)
