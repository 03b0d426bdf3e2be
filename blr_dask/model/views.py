"""A fit in the user's units: the posterior and the statistics as xarray."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes
from xarray.core import indexing

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.fitted import Fitted
from blr_dask.fitting.memory import fits_densely

_VECTOR = ("target", "feature")
_MATRIX = ("target", "feature", "feature_2")
_MatrixPart = Callable[[int, Integers, Integers], Floats]  # of a target's matrix, in some rows and columns


class _Matrices(xr.backends.BackendArray):
    """A matrix over the features for each target, of which xarray computes only the part that is selected."""

    def __init__(self, name: str, fitted: Fitted, entries: _MatrixPart) -> None:
        self._name = name
        self._entries = entries
        self.dtype = np.dtype(float)
        self.shape = (len(fitted.posteriors), fitted.features.size, fitted.features.size)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._part)

    def _part(self, key: tuple[Any, ...]) -> Floats:
        chosen = [np.arange(size)[each] for size, each in zip(self.shape, key, strict=True)]
        targets, rows, columns = map(np.atleast_1d, chosen)
        if not fits_densely(int(np.sqrt(len(rows) * len(columns))), len(targets)):
            raise BlrError(
                f"`{self._name}` of {len(rows):,} by {len(columns):,} features would take "
                f"{format_bytes(8 * len(targets) * len(rows) * len(columns))}. Select a part first, as in "
                "`.sel(feature=names, feature_2=names)`, or use `weight_std`, `predictive_covariance` or `total`."
            )
        result = np.empty((len(targets), len(rows), len(columns)))
        for matrix, target in zip(result, targets, strict=True):
            matrix[:] = self._entries(target, rows, columns)
        return result.reshape([len(each) for each in chosen if each.ndim])


def _has_eliminated_weights(fitted: Fitted) -> bool:
    return not fitted.posteriors[0].unit_covariance.is_dense


def _matrices(name: str, fitted: Fitted, entries: _MatrixPart) -> xr.Variable:
    """With a huge factor they are computed when they are read, and otherwise at once."""
    if _has_eliminated_weights(fitted):
        lazy = indexing.LazilyIndexedArray(_Matrices(name, fitted, entries))
        return xr.Variable(_MATRIX, indexing.MemoryCachedArray(lazy))
    every = np.arange(fitted.features.size)
    result = np.empty((len(fitted.posteriors), len(every), len(every)))
    for target, matrix in enumerate(result):
        matrix[:] = entries(target, every, every)
    return xr.Variable(_MATRIX, result)


def _labels(fitted: Fitted) -> dict[str, Any]:
    names = np.array(fitted.features.names, object)
    return {"target": np.array(fitted.spec.target, object), "feature": names, "feature_2": names}


def _covariance(fitted: Fitted, target: int, rows: Integers, columns: Integers) -> Floats:
    posterior = fitted.posteriors[target]
    entries = posterior.with_standard_errors.weight_covariance(fitted.features.structure, rows, columns)
    if posterior.sandwich:
        entries[np.isin(rows, posterior.sandwich.lacking)] = np.nan
        entries[:, np.isin(columns, posterior.sandwich.lacking)] = np.nan
    return entries


def posterior(fitted: Fitted) -> xr.Dataset:
    """The weights' mean, standard deviation and covariance."""
    structure = fitted.features.structure
    variables = {
        "weight_mean": (_VECTOR, np.array([each.weights for each in fitted.posteriors])),
        "weight_std": (
            _VECTOR,
            np.array([each.with_standard_errors.weight_std(structure) for each in fitted.posteriors]),
        ),
        "weight_covariance": _matrices("weight_covariance", fitted, partial(_covariance, fitted)),
    }
    return xr.Dataset(variables, _labels(fitted))


def _noise_variance(fitted: Fitted, target: int) -> float:
    variance = fitted.posteriors[target].noise_variance
    return variance if variance > 0 else 1.0


def _gram(fitted: Fitted, target: int, rows: Integers, columns: Integers) -> Floats:
    left, right = (fitted.features.structure.shift[:, each] for each in (rows, columns))
    ours, theirs = (np.flatnonzero(np.diff(each.indptr)) for each in (left, right))
    gram = left[ours].T @ fitted.statistics[target].cross(ours, theirs) @ right[theirs]
    return (gram if isinstance(gram, np.ndarray) else gram.toarray()) / _noise_variance(fitted, target)


def _moment(fitted: Fitted, target: int) -> Floats:
    statistic = fitted.statistics[target]
    size = fitted.features.size
    unshifted = np.zeros(statistic.size)
    unshifted[0] = fitted.target_shifts[target]
    unshifted[size + target] = 1.0
    return (
        statistic.times(unshifted)[:size] @ fitted.features.structure.shift / _noise_variance(fitted, target)
    )


def statistics(fitted: Fitted) -> xr.Dataset:
    """ΦᵀΣe⁻¹Φ and ΦᵀΣe⁻¹t. Where the noise variance is zero or undefined, Σe is taken without it."""
    moments = np.array([_moment(fitted, target) for target in range(len(fitted.posteriors))])
    variables = {"gram": _matrices("gram", fitted, partial(_gram, fitted)), "moment": (_VECTOR, moments)}
    return xr.Dataset(variables, _labels(fitted))


def published(fitted: Fitted) -> xr.Dataset:
    """The arrays in a version's Zarr group. With a factor eliminated it has no matrices, which would be quadratic."""
    arrays = posterior(fitted).assign(statistics(fitted).data_vars)
    return arrays.drop_dims("feature_2") if _has_eliminated_weights(fitted) else arrays
