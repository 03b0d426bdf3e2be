"""`features: auto`: a search on a sample of the rows, which ends in ordinary terms."""

from blr_dask.auto.choice import Choice, choose
from blr_dask.auto.clock import find_time_column
from blr_dask.auto.columns import Inputs, inputs
from blr_dask.auto.drift import DriftChoice, TimedSample, choose_drift
from blr_dask.auto.large_factor import AllRows

__all__ = [
    "AllRows",
    "Choice",
    "DriftChoice",
    "Inputs",
    "TimedSample",
    "choose",
    "choose_drift",
    "find_time_column",
    "inputs",
]
