"""A fit in the user's units: the posterior and the statistics as xarray."""

from typing import Any

import numpy as np
import xarray as xr

from blr_dask.engine.fitted import Fitted

_VECTOR, _MATRIX = ("target", "feature"), ("target", "feature", "feature_2")


def _labels(fitted: Fitted) -> dict[str, Any]:
    names = np.array(fitted.features.names, object)
    return {"target": np.array(fitted.spec.target, object), "feature": names, "feature_2": names}


def posterior(fitted: Fitted) -> xr.Dataset:
    structure, every = fitted.features.structure, np.arange(fitted.features.size)
    covariances = [each.weight_covariance(structure, every, every) for each in fitted.posteriors]
    variables = {
        "weight_mean": (_VECTOR, np.array([each.weights for each in fitted.posteriors])),
        "weight_std": (_VECTOR, np.array([each.weight_std(structure) for each in fitted.posteriors])),
        "weight_covariance": (_MATRIX, np.array(covariances)),
    }
    return xr.Dataset(variables, _labels(fitted))


def statistics(fitted: Fitted) -> xr.Dataset:
    """ΦᵀΣe⁻¹Φ and ΦᵀΣe⁻¹t. Where the noise variance is zero or undefined, Σe is taken without it."""
    shift, size = fitted.features.structure.shift, fitted.features.size
    grams, moments = [], []
    for target, (statistic, each) in enumerate(zip(fitted.statistics, fitted.posteriors, strict=True)):
        shifted = statistic.gram()[:size] / (each.noise_variance if each.noise_variance > 0 else 1.0)
        grams.append(shift.T @ shifted[:, :size] @ shift)
        moments.append(shift.T @ (shifted[:, size + target] + fitted.target_shifts[target] * shifted[:, 0]))
    return xr.Dataset(
        {"gram": (_MATRIX, np.array(grams)), "moment": (_VECTOR, np.array(moments))}, _labels(fitted)
    )


def published(fitted: Fitted) -> xr.Dataset:
    """The arrays in a version's Zarr group."""
    return posterior(fitted).merge(statistics(fitted), compat="override")
