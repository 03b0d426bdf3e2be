"""A job's steps as plain functions, on the active Dask client. The commands and the flows only wire them."""

from blr_dask.pipeline.backtesting import backtest, kept_backtest
from blr_dask.pipeline.checking import check, open_sources
from blr_dask.pipeline.evaluating import KeyedEvaluation, evaluate
from blr_dask.pipeline.folder import cataloguing, current, writing
from blr_dask.pipeline.predicting import predict
from blr_dask.pipeline.reporting import needs_data, report
from blr_dask.pipeline.totalling import WrittenTotals, totals
from blr_dask.pipeline.training import Candidate, candidate, gated_evaluation, publish, train
from blr_dask.pipeline.withdrawing import Restored, rollback, warn_of_withdrawn_predictions

__all__ = [
    "Candidate", "KeyedEvaluation", "Restored", "WrittenTotals", "backtest", "candidate", "cataloguing", "check",
    "current", "evaluate", "gated_evaluation", "kept_backtest", "needs_data", "open_sources", "predict",
    "publish", "report", "rollback", "totals", "train", "warn_of_withdrawn_predictions",
    "writing",
]  # fmt: skip
