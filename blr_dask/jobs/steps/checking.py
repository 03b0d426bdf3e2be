"""What a job would do, found without fitting it."""

from typing import Any

from blr_dask.execution.memory import Limits
from blr_dask.fitting.outline import outline
from blr_dask.jobs import Job
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.totals.groups import total_request
from blr_dask.sources import Request


def open_sources(job: Job, spec: ModelSpec | None = None) -> None:
    """Refuse an absent source or column now, rather than after a long fit has been published.

    `spec` is that of a fitted model, which names the columns that a search chose.
    """
    refuse_places(job)
    spec = spec or job
    if job.can_evaluate:
        request = spec.pipeline(spec.inputs() | Request(spec.target)).request | job.evaluation.request()
        spec.opened(job.evaluation.source or job.source, request)
    if job.predict and (source := job.rows_of(job.predict)[0]):
        spec.opened(source, spec.inputs() | Request(raw=job.predict.keep))
    if job.totals and (source := job.rows_of(job.totals)[0]):
        weight = Request((job.totals.weight,)) if job.totals.weight else Request()
        table = spec.opened(source, spec.inputs() | weight)
        spec.opened(source, spec.inputs() | total_request(job.totals, table))
    if job.backtest:
        spec.opened(job.source, Request((job.backtest.by,)))


def check(job: Job) -> dict[str, Any]:
    """What `blr check --json` prints, with memory in bytes. The source is surveyed if the features need that."""
    open_sources(job)
    found = outline(job.source, job.spec())
    limits = Limits.here()
    return {
        "rows": found.rows,
        "files": found.files,
        "partitions": found.partitions,
        "features": found.features,
        "passes": found.passes,
        "memory_per_worker": found.projection.worker(limits.threads),
        "memory_per_worker_available": limits.worker,
        "memory_on_client": found.projection.client,
        "memory_on_client_available": limits.client,
        "warnings": found.warnings,
    }
