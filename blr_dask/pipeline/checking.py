"""What a job would do, found without fitting it."""

from typing import Any

from blr_dask.engine.dask.memory import Limits
from blr_dask.engine.fit.outline import outline
from blr_dask.job import Job
from blr_dask.pipeline.places import refuse_places
from blr_dask.sources import Request


def open_sources(job: Job) -> None:
    """Refuse an absent source or column now, rather than after a long fit has been published."""
    refuse_places(job)
    if job.can_evaluate:
        request = job.inputs() | Request(job.target, job.evaluation.columns)
        job.opened(job.evaluation.source or job.source, request)
    if job.predict:
        request = job.inputs() | Request(raw=job.predict.keep)
        job.opened(job.predict.source or job.source, request)


def check(job: Job) -> dict[str, Any]:
    """Surveys the source if the number of features depends on it. Memory is in bytes."""
    open_sources(job)
    found, limits = outline(job.source, job.spec()), Limits.here()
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
