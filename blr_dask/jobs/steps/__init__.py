"""A job's steps as plain functions, on the active Dask client. The commands and the flows only wire them."""

from blr_dask.jobs.steps.backtesting import backtest, kept_backtest
from blr_dask.jobs.steps.checking import check, open_sources
from blr_dask.jobs.steps.evaluating import KeyedEvaluation, evaluate
from blr_dask.jobs.steps.folder import current, locked_store, using_catalog
from blr_dask.jobs.steps.predicting import predict
from blr_dask.jobs.steps.reporting import needs_data, report
from blr_dask.jobs.steps.rolling_back import RestoredVersion, rollback
from blr_dask.jobs.steps.totalling import WrittenTotals, totals
from blr_dask.jobs.steps.training import Candidate, candidate, gated_evaluation, publish, train

__all__ = [
    "Candidate",
    "KeyedEvaluation",
    "RestoredVersion",
    "WrittenTotals",
    "backtest",
    "candidate",
    "check",
    "current",
    "evaluate",
    "gated_evaluation",
    "kept_backtest",
    "locked_store",
    "needs_data",
    "open_sources",
    "predict",
    "publish",
    "report",
    "rollback",
    "totals",
    "train",
    "using_catalog",
]  # fmt: skip
