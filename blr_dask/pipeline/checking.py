"""What a job would do, found without fitting it."""

from typing import Any

from blr_dask.engine.dask.memory import Limits
from blr_dask.engine.fit.preparation import prepare
from blr_dask.job import Job
from blr_dask.pipeline.places import refuse_places
from blr_dask.sources import Request, open_table


def open_sources(job: Job) -> None:
    """Refuse an absent source or column now, rather than after a long fit has been published."""
    refuse_places(job)
    if job.can_evaluate:
        request = job.inputs() | Request(job.target, job.evaluation.columns)
        open_table(job.evaluation.source or job.source, request, job.read, anchor=job.target)
    if job.predict:
        request = job.inputs() | Request(raw=job.predict.keep)
        open_table(job.predict.source or job.source, request, job.read, anchor=job.target)


def check(job: Job) -> dict[str, Any]:
    """Surveys the source if the number of features depends on it. Memory is in bytes."""
    open_sources(job)
    prepared, limits = prepare(job.source, job.spec()), Limits.here()
    return {
        "rows": prepared.table.rows,
        "files": len(prepared.table.files),
        "partitions": len(prepared.partitions),
        "features": prepared.features.size,
        "passes": prepared.surveyed + job.noise.passes + 1 + (job.intervals == "calibrated"),
        "memory_per_worker": prepared.projection.worker(limits.threads),
        "memory_per_worker_available": limits.worker,
        "memory_on_client": prepared.projection.client,
        "memory_on_client_available": limits.client,
        "warnings": prepared.warnings,
    }
