"""A job's predictions."""

import logging
from dataclasses import replace

from blr_dask.errors import BlrError, warn
from blr_dask.jobs import Job
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.locations import redact
from blr_dask.model import Model, fitted_of
from blr_dask.prediction import writing
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.prediction import Prediction

log = logging.getLogger("blr_dask")


def predict(job: Job, model: Model) -> Outcome:
    """Bring the job's output up to date. The outcome's `rows` are all that it holds, and `reused` were there."""
    if job.predict is None:
        raise BlrError(
            "The job has no `predict` key. Add `predict: {source: new.zarr, output: predictions.zarr}`."
        )
    refuse_places(job)
    prediction = Prediction(fitted_of(model), job.predict.source or job.source, job.predict)
    version = model.version or writing.UNSAVED
    written = writing.write(prediction, job.predict.output, version, only_new=job.predict.rows == "new")
    outcome = written.outcome
    kept = written.kept
    place = redact(written.location)
    if outcome.reused:
        log.info("Resumed: %s rows had been written already.", f"{outcome.reused:,}")
    if outcome.incomplete:
        log.info("Rows that lack an input, and got NaN: %s.", f"{outcome.incomplete:,}")
    if widened := outcome.unseen - outcome.unpredicted:
        log.info("Rows with a level that the fit never saw, which got wider intervals: %s.", f"{widened:,}")
    for message in outcome.warnings():
        warn(message)
    if not outcome.rows:
        log.info("No rows are new: %s holds all %s predictions.", place, f"{kept:,}")
    elif kept:
        log.info(
            "Wrote %s predictions to %s, and kept its other %s.", f"{outcome.rows:,}", place, f"{kept:,}"
        )
    else:
        log.info("Wrote %s predictions to %s.", f"{outcome.rows:,}", place)
    return replace(outcome, rows=outcome.rows + kept, reused=outcome.reused + kept, location=written.location)
