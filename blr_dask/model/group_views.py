"""The models of a `per` fit in a summary, and as a version stores them."""

from typing import Any

import numpy as np
import xarray as xr

from blr_dask.arrays.block import Floats
from blr_dask.fitted import Fitted
from blr_dask.model.stored_keys import GROUP_POSTERIORS
from blr_dask.per import GroupColumn, GroupModels


def storable(posterior: xr.Dataset) -> xr.Dataset:
    """Without the coordinates whose names a version's folder cannot give to an array."""
    odd = [
        name for name in map(str, posterior.coords) if not name.isidentifier() or name.startswith("array_")
    ]
    return posterior.drop_vars(odd)


def _median(values: Floats) -> Any:
    """Over the groups, leaving out NaN."""
    return np.ma.median(np.ma.masked_invalid(values), axis=0).filled(np.nan)


def group_summary(fitted: Fitted) -> dict[str, Any]:
    """The keys of a summary that `per` adds or changes. Each figure is the median over the groups."""
    models = fitted.groups
    assert models
    found = models.posteriors
    figures = {"mean": _median(found.weights), "std": _median(found.weight_std)}
    figures |= {
        name: _median(found.figure(name)) for name in ("noise_variance", "effective_dof", "r_squared")
    }
    noise = {"kind": fitted.spec.noise.written()["kind"], **fitted.noise_state.get("figures", {})}
    if fitted.spec.noise.is_correlated:
        noise["rho"] = round(float(_median(found.rho[:, None])[0]), 5)
    return {
        "per": {"columns": fitted.spec.per, "groups": len(models), "fitted": found.is_fitted.sum()},
        "noise": noise,
        "targets": {
            name: {key: values[target] for key, values in figures.items()}
            | {"variance_is_approximate": False}
            for target, name in enumerate(fitted.spec.target)
        },
    }


def groups_tree(models: GroupModels) -> dict[str, Any]:
    """As plain values and arrays."""
    columns = [[each.name, list(each.labels), each.dtype, each.attributes] for each in models.columns]
    return {"columns": columns, "codes": models.codes, "posteriors": GROUP_POSTERIORS.tree(models.posteriors)}


def groups_of(tree: dict[str, Any]) -> GroupModels:
    """The inverse of `groups_tree`."""
    columns = [GroupColumn(*each) for each in tree["columns"]]
    return GroupModels(columns, tree["codes"], GROUP_POSTERIORS.value(tree["posteriors"]))
