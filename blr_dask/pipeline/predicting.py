"""A job's prediction store."""

import logging

from blr_dask.engine.apply.prediction import Outcome, Prediction
from blr_dask.errors import BlrError, warn
from blr_dask.job import Job
from blr_dask.locations import redact
from blr_dask.model import Model, fitted_of
from blr_dask.pipeline.places import refuse_places

log = logging.getLogger("blr_dask")


def predict(job: Job, model: Model) -> Outcome:
    if job.predict is None:
        raise BlrError(
            "The job has no `predict` key. Add `predict: {source: new.zarr, output: predictions.zarr}`."
        )
    refuse_places(job)
    prediction = Prediction(fitted_of(model), job.predict.source or job.source, job.predict)
    outcome = prediction.write(job.predict.output, model.version or "unsaved")
    if outcome.reused:
        log.info("Resumed: %s rows had been written already.", f"{outcome.reused:,}")
    if outcome.incomplete:
        log.info("%s rows lack an input, and got NaN.", f"{outcome.incomplete:,}")
    if widened := outcome.unseen - outcome.unpredicted:
        log.info("%s rows have a level that the fit never saw, and got wider intervals.", f"{widened:,}")
    for message in outcome.warnings():
        warn(message)
    log.info("Wrote %s predictions to %s.", f"{outcome.rows:,}", redact(outcome.location))
    return outcome
