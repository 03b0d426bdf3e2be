"""A job's report, and the evaluation that is kept beside the model so that it need not be made again."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from blr_dask.engine.apply.evaluation import Evaluation
from blr_dask.engine.apply.evaluation import evaluate as evaluate_on
from blr_dask.job import Job
from blr_dask.model import Model, fitted_of
from blr_dask.pipeline.places import refuse_places
from blr_dask.pipeline.training import evaluate
from blr_dask.report import page
from blr_dask.store import files
from blr_dask.store.models import ModelStore
from blr_dask.store.packing import digest


def _settings(job: Job) -> str:
    """A digest, because a source's URL may hold a secret."""
    settings = job.evaluation
    rows = [settings.source] if settings.source else [job.source, job.can_evaluate]
    return digest([rows, settings.columns, settings.bins, settings.interval])


def _stored(job: Job, model: Model) -> Evaluation | None:
    tree = ModelStore(job.model).read_evaluation(model.version) if model.version else None
    return Evaluation(**tree["evaluation"]) if tree and tree.get("settings") == _settings(job) else None


def _keep(job: Job, model: Model, evaluation: Evaluation) -> None:
    store = ModelStore(job.model)
    if model.version and model.version in store.history():
        store.write_evaluation(model.version, {"settings": _settings(job), "evaluation": asdict(evaluation)})


def _computed(job: Job, model: Model) -> Evaluation:
    if job.can_evaluate:
        return evaluate(job, model)
    found = evaluate_on(fitted_of(model), job.source, False, job.evaluation)
    return replace(found, figures={**found.figures, "on": "training rows"})


def needs_data(job: Job, model: Model) -> bool:
    """Whether `report`, given no evaluation, has to read rows."""
    return _stored(job, model) is None


def report(
    job: Job, model: Model, evaluation: Evaluation | None = None, run: Mapping[str, Any] | None = None
) -> str:
    """Write the page, and return where. An `evaluation` that is given must be of the job's settings."""
    refuse_places(job)
    stored = None if evaluation else _stored(job, model)
    evaluation = evaluation or stored or _computed(job, model)
    if stored is None:
        _keep(job, model, evaluation)
    text = page(model, evaluation, run)
    with files.replacing(job.report_location) as file:
        file.write(text.encode(errors="replace"))
    return job.report_location
