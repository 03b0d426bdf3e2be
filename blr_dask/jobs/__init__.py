"""The job file, and the starter job that `blr init` writes."""

from blr_dask.jobs.document import overridden
from blr_dask.jobs.job import Gate, Job, Totals, load_job

__all__ = ["Gate", "Job", "Totals", "load_job", "overridden"]
