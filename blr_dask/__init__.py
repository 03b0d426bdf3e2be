"""Exact Bayesian linear regression on tables far larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from blr_dask.errors import BlrError, BlrWarning, GateError

if TYPE_CHECKING:
    from blr_dask.families import Binomial, Gamma, NegativeBinomial, NormalFamily, Poisson, StudentT, Tweedie
    from blr_dask.features import (
        Auto,
        Calendar,
        Categorical,
        Constant,
        Custom,
        Drift,
        Fourier,
        Gaussian,
        Holidays,
        Linear,
        Polynomial,
        Product,
        RandomFourier,
        Sigmoid,
        Spline,
    )
    from blr_dask.model import Model, backtest, fit, load
    from blr_dask.noise import Ar1Noise, BlockNoise, ConstantNoise, LearnedNoise, PerRowNoise
    from blr_dask.solvers.priors import Evidence, Flat, Normal, Penalty

__all__ = [
    "Ar1Noise", "Auto", "Binomial", "BlockNoise", "BlrError", "BlrWarning", "Calendar", "Categorical", "Constant",
    "ConstantNoise", "Custom", "Drift", "Evidence", "Flat", "Fourier", "Gamma", "GateError", "Gaussian", "Holidays",
    "LearnedNoise", "Linear", "Model", "NegativeBinomial", "Normal", "NormalFamily", "Penalty", "PerRowNoise",
    "Poisson", "Polynomial", "Product", "RandomFourier", "Sigmoid", "Spline", "StudentT", "Tweedie", "backtest",
    "fit", "load",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `blr --help` answers at once."""
    if name == "__version__":
        return import_module("importlib.metadata").version("blr-dask")
    if name in __all__:
        for module in ("solvers.priors", "families", "features", "noise", "model"):
            if found := getattr(import_module(f"blr_dask.{module}"), name, None):
                if hasattr(found, "model_rebuild"):
                    found.model_rebuild()  # until it is built, `help` and editors see none of its keys
                return found
    raise AttributeError(f"module 'blr_dask' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
