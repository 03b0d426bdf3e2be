"""A job's evaluation. One is kept beside each version, and serves until its rows or its settings change."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from blr_dask.errors import BlrError, warn
from blr_dask.execution.row_sets import RowSet
from blr_dask.jobs import Job
from blr_dask.jobs.steps.folder import using_catalog
from blr_dask.model import Model, fitted_of
from blr_dask.prediction import evaluation as engine
from blr_dask.prediction import evaluation_rows
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.prediction.settings import EvaluateSettings
from blr_dask.sources import Request
from blr_dask.storage.models import ModelStore
from blr_dask.storage.packing import digest

log = logging.getLogger("blr_dask")


@dataclass(frozen=True)
class KeyedEvaluation:
    """An evaluation, with digests of the `settings` and the `rows` that it is of."""

    evaluation: Evaluation
    settings: str
    rows: str | None

    @property
    def figures(self) -> dict[str, Any]:
        """What `blr evaluate --json` prints."""
        return self.evaluation.figures


def rows_digest(model: Model, source: Any, request: Request) -> str:
    """A digest that changes when these columns of the source may have. No rows are read."""
    return digest(list(fitted_of(model).opened(source, request).stamps(request).items()))


def _settings(job: Job) -> str:
    settings = job.evaluation
    rows = [settings.source] if settings.source else [job.source, job.can_evaluate]
    return digest([rows, settings.columns, settings.bins, settings.interval])


def _rows(job: Job, model: Model) -> str:
    spec = fitted_of(model).spec
    settings = job.evaluation
    request = (
        spec.pipeline(spec.inputs() | Request(spec.target)).request
        if settings.source
        else spec.training_request()
    )
    return digest(
        [job.digests(), rows_digest(model, settings.source or job.source, request | settings.request())]
    )


def stored_evaluation(store: ModelStore, version: str | None) -> KeyedEvaluation | None:
    """The evaluation that was last made of a version, whatever its rows and settings."""
    tree = store.read_evaluation(version) if version else None
    return tree and KeyedEvaluation(Evaluation(**tree["evaluation"]), tree["settings"], tree.get("rows"))


def keep_evaluation(store: ModelStore, version: str | None, keyed: KeyedEvaluation) -> None:
    """Store an evaluation beside its version, if that is one of the store's."""
    if version and version in store.history():
        with suppress(OSError):  # it is only a cache, and some may only read the folder
            store.write_evaluation(version, asdict(keyed))


def reusable_evaluation(job: Job, model: Model) -> KeyedEvaluation | None:
    """The stored evaluation, if it has the job's settings and its rows are unchanged or are gone."""
    stored = stored_evaluation(ModelStore(job.model), model.version)
    if stored is None or stored.settings != _settings(job):
        return None
    try:
        with using_catalog(job):
            return stored if stored.rows == _rows(job, model) else None
    except BlrError as error:
        log.warning(
            "The figures are those of the stored evaluation, since its rows cannot be opened. %s", error
        )
        return stored


def _has_unseen_rows(job: Job, model: Model) -> bool:
    return bool(job.evaluation.source or fitted_of(model).spec.holdout)


def _compute(job: Job, model: Model) -> Evaluation:
    settings = job.evaluation
    if not _has_unseen_rows(job, model):
        found = engine.evaluate(fitted_of(model), job.source, False, settings)
        return replace(found, figures={**found.figures, "on": "training rows"})
    return engine.evaluate(fitted_of(model), settings.source or job.source, not settings.source, settings)


def any_evaluation(job: Job, model: Model) -> KeyedEvaluation:
    """The evaluation on `evaluate.source`, the holdout, or else the training rows, as they are now."""
    store = ModelStore(job.model)
    with using_catalog(job):
        settings = _settings(job)
        rows = _rows(job, model)  # first, since the rows may change during the pass
        stored = stored_evaluation(store, model.version)
        if stored and (stored.settings, stored.rows) == (settings, rows):
            log.info("The evaluation's rows have not changed, so its figures stand.")
            return stored
        keyed = KeyedEvaluation(_compute(job, model), settings, rows)
    keep_evaluation(store, model.version, keyed)
    return keyed


def held_out_evaluation(job: Job, model: Model) -> KeyedEvaluation:
    """The evaluation on `evaluate.source`, or else on the holdout."""
    if not _has_unseen_rows(job, model):
        raise BlrError(
            "The model held out no rows. Give `evaluate.source`, or add `holdout: 0.1` and fit again."
        )
    keyed = any_evaluation(job, model)
    warn(*keyed.figures["warnings"])
    return keyed


def forward_evaluation(job: Job, model: Model, rows: RowSet, on: str) -> dict[str, Any] | None:
    """The model's figures on some rows that it has not seen, or None if there are none.

    Raises NoRowsError if there are rows, but none can be scored.
    """
    if not rows.partitions:
        return None
    unseen = evaluation_rows.EvaluationRows(fitted_of(model), rows, on)
    return engine.evaluate_rows(unseen, EvaluateSettings(interval=job.evaluation.interval)).figures


def evaluate(job: Job, model: Model) -> Evaluation:
    """What `blr evaluate` finds."""
    return held_out_evaluation(job, model).evaluation
