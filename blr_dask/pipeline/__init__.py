"""A job's steps as plain functions, on the active Dask client. The commands and the flows only wire them."""

from blr_dask.pipeline.checking import check, open_sources
from blr_dask.pipeline.predicting import predict
from blr_dask.pipeline.reporting import needs_data, report
from blr_dask.pipeline.training import Candidate, candidate, current, evaluate, publish, train, writing

__all__ = [
    "Candidate",
    "candidate",
    "check",
    "current",
    "evaluate",
    "needs_data",
    "open_sources",
    "predict",
    "publish",
    "report",
    "train",
    "writing",
]
