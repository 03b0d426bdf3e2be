"""The fitted model, its views in the user's units, and its stored form."""

from blr_dask.model.model import Model, fit, fitted_of, job_of, load, publish, read

__all__ = ["Model", "fit", "fitted_of", "job_of", "load", "publish", "read"]
