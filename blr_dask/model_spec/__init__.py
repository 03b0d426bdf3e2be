"""The keys of a job that decide its model, and the pairings of them that are refused."""

from blr_dask.model_spec.keys import ModelSpec

__all__ = ["ModelSpec"]
