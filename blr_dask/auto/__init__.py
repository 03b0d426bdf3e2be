"""`features: auto`: a search on a sample of the rows, which ends in ordinary terms."""

from blr_dask.auto.choice import Choice, choose
from blr_dask.auto.columns import Inputs, inputs

__all__ = ["Choice", "Inputs", "choose", "inputs"]
