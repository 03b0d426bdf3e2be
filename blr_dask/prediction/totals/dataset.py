"""Totals as the variables of a prediction, with a dimension for each column that groups the rows."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.execution import plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.forecast import refuse_target_clash, units_attribute, variance_attribute
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals.check import held_out_warnings
from blr_dask.prediction.totals.groups import Groups, open_for_totals, total_request
from blr_dask.prediction.totals.sums import Totals, add_up
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, Table
from blr_dask.sources.schema import folded


def total(
    fitted: Fitted, source: Any, settings: TotalSettings, training: Any = None
) -> tuple[xr.Dataset, list[str]]:
    """The totals over every row of a source, and warnings about them.

    They are checked on that source if it has the targets, and else on the holdout of `training`, if given.
    """
    refuse_target_clash(fitted.spec.target)
    spec = fitted.spec
    table = open_for_totals(fitted, source, settings)
    request = spec.inputs() | total_request(settings, table) | Request(levels=spec.noise.ordering)
    rows = RowSet(table, plan.plan(table, request, spec.chunk_rows), RowPipeline(request, noise=spec.noise))
    groups = Groups.of(rows, settings)
    totals = add_up(fitted, rows, groups, settings, of_residuals=False)

    def laid_out(values: Floats, empty: float, attributes: dict[str, str]) -> xr.Variable:
        cells = np.full(groups.count, empty, values.dtype)
        cells[totals.groups] = values
        return xr.Variable(tuple(groups.sizes), cells.reshape(tuple(groups.sizes.values())), attributes)

    variables = {}
    has_units = settings.average or not settings.weight
    for target, name in enumerate(spec.target):
        for suffix, values in _variables(fitted, totals, settings, target).items():
            units = units_attribute(fitted, name, suffix) if has_units else {}
            variables[f"{name}_{suffix}"] = laid_out(values, np.nan, units)
    variables["rows"] = laid_out(totals.rows.astype(np.int64), 0, {})
    coordinates = groups.coordinates(table)
    if clash := variables.keys() & {*coordinates, *groups.sizes}:
        raise BlrError(f"Two outputs would be named {min(clash)!r}. Rename that column.")
    attributes: dict[str, Any] = {"variance": "approximate"} if spec.transform else variance_attribute(fitted)
    if spec.transform or settings.interval:
        attributes["intervals"] = "two moments" if spec.transform else "normal"
    if settings.interval:
        attributes["interval"] = settings.interval
    warnings = _warnings(totals, settings)
    if _has_targets(spec, table):
        warnings += held_out_warnings(fitted, source, settings, held_out=False)
    elif training is not None:
        warnings += held_out_warnings(fitted, training, settings)
    return xr.Dataset(variables, coordinates, attributes).drop_encoding(), warnings


def _has_targets(spec: ModelSpec, table: Table) -> bool:
    derived, stored = spec.derivation.divided(Request(spec.target))
    needed = (*stored.names, *spec.derivation.of(derived.names).inputs)
    return set(map(folded, needed)) <= set(map(folded, table.kinds))


def _variables(fitted: Fitted, totals: Totals, settings: TotalSettings, target: int) -> dict[str, Floats]:
    divisor = np.where(totals.weights == 0, np.nan, totals.weights) if settings.average else 1.0
    mean = totals.value[target] / divisor
    variance = totals.variance[target] / divisor**2
    found = {"mean": mean, "variance": variance, "model_variance": totals.model_variance[target] / divisor**2}
    transform = fitted.spec.target_transform
    points = {}
    if transform:
        points["median"] = 0.0
    if settings.interval:
        reach = float(ndtri((1 + settings.interval) / 2)) * _widening(fitted, target)
        points |= {"lower": -reach, "upper": reach}
    for suffix, z in points.items():
        with np.errstate(all="ignore"):
            found[suffix] = mean + z * np.sqrt(variance)
            if transform:
                shift = transform.offset * totals.weights / divisor
                skewed = _lognormal_quantile(mean + shift, variance, z) - shift
                found[suffix] = np.where((totals.negative == 0) & (variance > 0), skewed, found[suffix])
    return found


def _lognormal_quantile(mean: Floats, variance: Floats, z: float) -> Floats:
    """Of the lognormal that has these two moments, at a standard normal's quantile z."""
    spread = np.log1p(variance / mean**2)
    return mean * np.exp(z * np.sqrt(spread) - spread / 2)


def _widening(fitted: Fitted, target: int) -> float:
    """How much larger than predicted the calibrating rows' errors were. Under a transform, the moments have it."""
    if fitted.sketches is None or fitted.spec.transform:
        return 1.0
    middles, shares = sketch.histogram(fitted.sketches[target])
    return max(float(np.sqrt(middles**2 @ shares)), 1.0)


def _warnings(totals: Totals, settings: TotalSettings) -> list[str]:
    warnings = totals.outcome.warnings()
    outcome = totals.outcome
    if outcome.incomplete or outcome.unpredicted or outcome.inestimable or outcome.groupless:
        spoilt = np.count_nonzero(np.isnan(totals.variance).any(axis=0))
        cause = f" {outcome.incomplete:,} rows lack an input or a weight." if outcome.incomplete else ""
        warnings.append(
            f"{spoilt:,} of {len(totals.groups):,} totals are NaN, in the mean or the variance, because some of "
            f"their rows cannot be predicted.{cause} Fill those rows, fit with `missing: keep`, or give them a "
            "`weight` of 0 to leave them out."
        )
    if settings.average and (count := np.count_nonzero(totals.weights == 0)):
        warnings.append(
            f"The weights of {count:,} groups add up to 0, so their averages are NaN. For a contrast, leave "
            "`average` out."
        )
    return warnings
