"""A job's model: fitted or updated, judged, and published."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from blr_dask import model as models
from blr_dask.engine.apply import evaluation
from blr_dask.engine.apply.evaluation import Evaluation
from blr_dask.engine.fit import fitting
from blr_dask.errors import BlrError, GateError, warn
from blr_dask.features.custom import import_name
from blr_dask.job import Job
from blr_dask.model import Model, fitted_of, job_of
from blr_dask.pipeline.gate import apply_gate
from blr_dask.pipeline.places import refuse_places
from blr_dask.store.models import ModelStore

log = logging.getLogger("blr_dask")


@dataclass(frozen=True)
class Candidate:
    """`action` is "fit", "update", or "none" when nothing was new and `model` is the current one."""

    model: Model
    action: str
    rows_read: int
    rows_reused: int
    seconds: float

    def figures(self) -> dict[str, Any]:
        """What `blr fit --json` prints."""
        ours = {name: getattr(self, name) for name in ("action", "rows_read", "rows_reused", "seconds")}
        return {**self.model.summary(), **ours, "version": self.model.version}


@contextmanager
def writing(job: Job) -> Iterator[ModelStore]:
    """Hold the model's lock from the fit to its publication."""
    refuse_places(job)
    store = ModelStore(job.model)
    with store.writing():
        yield store


def current(job: Job) -> Model:
    """The stored model, reading new rows as the job now says."""
    store = ModelStore(job.model)
    model = models.read(store, [import_name(each) for each in job.functions])
    fitted, then = fitted_of(model), job_of(model)
    if then and then["model"] != job.digests()["model"]:
        warn(
            f"The job's model keys have changed since version {model.version}, which is used as it was fitted. "
            "Run `blr fit` to apply them."
        )
    spec = fitted.spec.model_copy(update={"read": job.read, "chunk_rows": job.chunk_rows})
    return Model(replace(fitted, spec=spec), then, model.version)


def candidate(job: Job, store: ModelStore, refit: bool) -> Candidate:
    """Update the current model if it is of this job, unless `refit`; else fit, resuming a fit that was cut short."""
    began, digests, version = time.monotonic(), job.digests(), store.current()
    earlier = None
    if version and not refit:
        if store.header(version)["job"] == digests:
            earlier = current(job)
        else:
            log.info("Version %s was not fitted by the job as it is now, so this is a full fit.", version)
    before = fitted_of(earlier) if earlier else None
    generation = (before and before.generation) or f"after {store.history()[-1:]}"
    fitted = fitting.fit(job.source, job.spec(), store.saved(generation), before)
    counts, seconds = fitted.counts, time.monotonic() - began
    if earlier and before and counts.keys == before.counts.keys:
        log.info("Nothing is new in the source, so version %s stays current.", version)
        return Candidate(earlier, "none", counts.read, counts.seen - counts.read, seconds)
    for message in fitted.warnings:
        warn(message)
    return Candidate(
        Model(fitted, digests),
        "update" if earlier else "fit",
        counts.read,
        counts.seen - counts.read,
        seconds,
    )


def evaluate(job: Job, model: Model) -> Evaluation:
    """On `evaluate.source`, or else on the holdout."""
    fitted, settings = fitted_of(model), job.evaluation
    if not settings.source and not fitted.spec.holdout:
        raise BlrError(
            "The model held out no rows. Give `evaluate.source`, or add `holdout: 0.1` and fit again."
        )
    result = evaluation.evaluate(fitted, settings.source or job.source, not settings.source, settings)
    for message in result.figures["warnings"]:
        warn(message)
    return result


def publish(job: Job, store: ModelStore, found: Candidate, judged: Evaluation | None) -> None:
    """Apply the gate, then make the candidate current. Saved statistics that nothing can reuse are removed."""
    keys = fitted_of(found.model).counts.keys
    if found.action != "none":
        try:
            if job.gate:
                apply_gate(job.gate, (judged or evaluate(job, found.model)).figures)
        except GateError:
            version = store.current()
            store.saved("").keep_only(keys + (store.header(version)["keys"] if version else []))
            raise
        models.publish(found.model, store)
        log.info("Published version %s of %s.", found.model.version, store)
    store.saved("").keep_only(keys)


def train(job: Job, refit: bool) -> Candidate:
    with writing(job) as store:
        found = candidate(job, store, refit)
        publish(job, store, found, None)
    return found
