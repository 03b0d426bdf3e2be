"""Totals as the variables of a prediction, with a dimension for each column that groups the rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.execution.row_sets import RowSet
from blr_dask.families.distribution import TotalMoments
from blr_dask.families.normal import NormalDistribution
from blr_dask.fitted import Fitted
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.forecast import (
    leading_dimensions,
    refuse_target_clash,
    units_attribute,
    variance_attribute,
)
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals.check import excesses
from blr_dask.prediction.totals.groups import TotalGroups, open_for_totals, total_request
from blr_dask.prediction.totals.sums import GroupTotals, add_up
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request, Table
from blr_dask.sources.schema import folded

MOST_VALUES = 50_000_000  # of the quantiles and the exceedances of one target


def total(
    fitted: Fitted, source: Any, settings: TotalSettings, training: Any = None, known: Any = None
) -> tuple[xr.Dataset, list[str]]:
    """The totals over every row of a source, and warnings about them.

    They are checked on that source if it has the targets, and else on the holdout of `training`, if given.
    Any other rows whose targets are `known` check them too. Where they err by too much, their variance is raised
    to match the worst check.
    """
    refuse_target_clash(fitted.spec.target)
    spec = fitted.spec
    table = open_for_totals(fitted, source, settings)
    request = spec.inputs() | total_request(settings, table) | Request(levels=spec.noise.ordering)
    rows = RowSet.of(table, RowPipeline(request, noise=spec.working_noise), spec.chunk_rows)
    groups = TotalGroups.of(rows, settings)
    _refuse_outputs(groups, settings)
    totals = add_up(fitted, rows, groups, settings, of_residuals=False)
    checks = [] if known is None else excesses(fitted, known, settings, held_out=False)
    if _has_targets(spec, table):
        checks += excesses(fitted, source, settings, held_out=False)
    elif training is not None:
        checks += excesses(fitted, training, settings)
    found = {each.target: each for each in sorted(checks)}
    factors = [[found[target].factor if target in found else 1.0] for target in range(len(spec.target))]
    totals = replace(totals, variance=totals.variance * factors)

    leading = leading_dimensions(settings)

    def laid_out(values: Floats, empty: float, suffix: str, attributes: dict[str, str]) -> xr.Variable:
        first = {str(leading[suffix].name): len(values)} if suffix in leading else {}
        cells = np.full((*first.values(), groups.count), empty, values.dtype)
        cells[..., totals.groups] = values
        sizes = {**first, **groups.sizes}
        return xr.Variable(tuple(sizes), cells.reshape(tuple(sizes.values())), attributes)

    variables = {}
    has_units = settings.average or not settings.weight
    for target, name in enumerate(spec.target):
        for suffix, values in _variables(fitted, totals, settings, target).items():
            units = units_attribute(fitted, name, suffix) if has_units else {}
            variables[f"{name}_{suffix}"] = laid_out(values, np.nan, suffix, units)
    variables["rows"] = laid_out(totals.rows.astype(np.int64), 0, "rows", {})
    coordinates = groups.coordinates(table) | {str(each.name): each for each in leading.values() if each.size}
    if clash := variables.keys() & {*coordinates, *groups.sizes}:
        raise BlrError(f"Two outputs would be named {min(clash)!r}. Rename that column.")
    is_linear = spec.is_normal and not spec.transform
    attributes: dict[str, Any] = variance_attribute(fitted) if is_linear else {"variance": "approximate"}
    if spec.transform or settings.interval or settings.quantiles or settings.exceed:
        attributes["intervals"] = "normal" if is_linear else "two moments"
    if settings.interval:
        attributes["interval"] = settings.interval
    warnings = [*_warnings(totals, settings), *(each.warning for each in found.values())]
    return xr.Dataset(variables, coordinates, attributes).drop_encoding(), warnings


def _refuse_outputs(groups: TotalGroups, settings: TotalSettings) -> None:
    if clash := {str(each.name) for each in leading_dimensions(settings).values() if each.size} & {
        *groups.sizes
    }:
        raise BlrError(f"Two outputs would be named {min(clash)!r}. Rename that column.")
    if (count := groups.count * (len(settings.quantiles) + len(settings.exceed))) > MOST_VALUES:
        raise BlrError(
            f"The groups' `quantiles` and `exceed` make {count:,} values, and the limit is {MOST_VALUES:,}. "
            "Ask for fewer, or total by fewer columns."
        )


def _has_targets(spec: ModelSpec, table: Table) -> bool:
    derived, stored = spec.derivation.divided(Request(spec.target))
    needed = (*stored.names, *spec.derivation.of(derived.names).inputs)
    return set(map(folded, needed)) <= set(map(folded, table.kinds))


@np.errstate(all="ignore")
def _variables(
    fitted: Fitted, totals: GroupTotals, settings: TotalSettings, target: int
) -> dict[str, Floats]:
    """One target's variables by suffix. A total with a negative weight, such as a contrast, is taken as normal."""
    divisor = np.where(totals.weights == 0, np.nan, totals.weights) if settings.average else 1.0
    mean = totals.value[target] / divisor
    variance = totals.variance[target] / divisor**2
    found = {"mean": mean, "variance": variance, "model_variance": totals.model_variance[target] / divisor**2}
    moments = TotalMoments(
        mean=mean,
        variance=variance * _widening(fitted, target) ** 2,
        weights=totals.weights / divisor,
        exposure=totals.exposure / divisor,
        is_plain=not (settings.weight or settings.average),
    )
    normal = NormalDistribution(moments.mean, moments.variance)
    own = Distribution(fitted).likelihoods[target].total(moments)
    is_own = (totals.negative == 0) & (variance > 0)
    for suffix, chances in settings.chances(with_median=fitted.has_median).items():
        quantiles = np.array([np.where(is_own, own.at_score(z), normal.at_score(z)) for z in ndtri(chances)])
        found[suffix] = quantiles if suffix == "quantile" else quantiles[0]
    if settings.exceed:
        thresholds = np.array(settings.exceed)
        found["exceedance"] = np.array([np.where(is_own, own.above(t), normal.above(t)) for t in thresholds])
    return found


def _widening(fitted: Fitted, target: int) -> float:
    """How much larger than predicted the calibrating rows' errors were. Under a transform, the moments have it."""
    if fitted.sketches is None or fitted.spec.transform:
        return 1.0
    middles, shares = sketch.histogram(fitted.sketches[target])
    return max(float(np.sqrt(middles**2 @ shares)), 1.0)


def _warnings(totals: GroupTotals, settings: TotalSettings) -> list[str]:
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
