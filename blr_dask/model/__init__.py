"""The fitted model, its views in the user's units, and its stored form."""

from blr_dask.model.backtesting import backtest
from blr_dask.model.model import Model, fit, fitted_of, job_of, load, publish, read

__all__ = ["Model", "backtest", "fit", "fitted_of", "job_of", "load", "publish", "read"]
