"""The weights and figures of a `per` model's groups, as xarray."""

from typing import Any

import numpy as np
import xarray as xr

from blr_dask.fitted import Fitted
from blr_dask.model_spec.pairings import GROUP_FIGURES


def group_posterior(fitted: Fitted) -> xr.Dataset:
    """`weight_mean` and `weight_std` (target, …, feature), and each group's figures (target, …)."""
    models = fitted.groups
    assert models
    found = models.posteriors
    sizes = models.sizes
    targets = fitted.spec.target

    def laid_out(values: Any) -> tuple[list[str], Any]:
        values = np.repeat(values[:, None], len(targets), axis=1) if values.ndim == 1 else values
        dims = ["target", *sizes, "feature"] if values.ndim == 3 else ["target", *sizes]
        return dims, np.moveaxis(values, 1, 0).reshape(
            len(targets), *sizes.values(), *values.shape[2:]
        ).copy()

    variables = {"weight_mean": laid_out(found.weights)}
    for name in GROUP_FIGURES:
        variables[name] = laid_out(found.figure(name))
    labels: dict[str, Any] = {
        "target": np.array(targets, object),
        "feature": np.array(fitted.features.names, object),
    }
    for place, column in enumerate(models.columns):
        if models.codes is None:
            labels[column.name] = (column.name, column.values, column.attributes)
        else:
            labels[column.name] = ("group", column.values[models.codes[:, place]], column.attributes)
    dataset = xr.Dataset(variables, labels)
    if models.codes is None:
        return dataset.transpose("target", *fitted.spec.per, "feature")
    name, *others = fitted.spec.per
    return dataset if others or name == "group" else dataset.set_xindex(name)
