"""A job's steps as plain functions, on the active Dask client. The commands and the flows only wire them."""

from blr_dask.jobs.steps.backtesting import backtest, kept_backtest
from blr_dask.jobs.steps.checking import check, open_sources
from blr_dask.jobs.steps.evaluating import KeyedEvaluation, evaluate
from blr_dask.jobs.steps.folder import cataloguing, current, writing
from blr_dask.jobs.steps.predicting import predict
from blr_dask.jobs.steps.reporting import needs_data, report
from blr_dask.jobs.steps.totalling import WrittenTotals, totals
from blr_dask.jobs.steps.training import Candidate, candidate, gated_evaluation, publish, train
from blr_dask.jobs.steps.withdrawing import Restored, rollback

__all__ = [
    "Candidate", "KeyedEvaluation", "Restored", "WrittenTotals", "backtest", "candidate", "cataloguing", "check",
    "current", "evaluate", "gated_evaluation", "kept_backtest", "needs_data", "open_sources", "predict",
    "publish", "report", "rollback", "totals", "train", "writing",
]  # fmt: skip
