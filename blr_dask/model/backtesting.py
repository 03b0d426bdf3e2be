"""The backtest, as users call it."""

from typing import Any

from blr_dask.errors import warn
from blr_dask.execution.notebook import notebook_progress
from blr_dask.fitting import backtest as engine
from blr_dask.model_spec import ModelSpec


def backtest(
    source: Any, *, by: str, horizon: Any, folds: int = 5, interval: float = 0.9, **keys: Any
) -> dict[str, Any]:
    """Score each of the last `folds` spans of `horizon` along `by`, with the model of all rows up to its start.

    The other keys are those of `fit`. The result is what `blr backtest --json` prints.
    """
    settings = engine.BacktestSettings(by=by, horizon=horizon, folds=folds, interval=interval)
    if keys.get("intervals") == "calibrated":
        keys = {"holdout": {"by": by, "last": horizon}, **keys}  # earlier folds stand in for a holdout
    with notebook_progress():
        result = engine.backtest(source, ModelSpec.parse(keys), settings)
    warn(*result["warnings"])
    return result
