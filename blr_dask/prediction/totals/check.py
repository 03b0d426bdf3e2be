"""Whether the totals of rows with known targets err by as little as the model says."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from blr_dask.errors import BlrError
from blr_dask.fitted import Fitted
from blr_dask.noise import Ar1Noise
from blr_dask.prediction import evaluation_rows
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals.groups import TotalGroups, open_for_totals, total_request
from blr_dask.prediction.totals.sums import GroupTotals, add_up
from blr_dask.sources import Request

log = logging.getLogger("blr_dask")
_NOTABLE = 1.5  # times the predicted variance, at which a 90% interval covers 82%
_FALSE_ALARMS = 1e-3


class Excess(NamedTuple):
    """The `factor` by which one target's totals had more variance than predicted, and a `warning` that says so."""

    factor: float
    target: int
    warning: str


def excesses(fitted: Fitted, source: Any, settings: TotalSettings, held_out: bool = True) -> list[Excess]:
    """Where totals err by too much on the holdout of the model's own source, or on every row of another."""
    choose = evaluation_rows.held_out if held_out else evaluation_rows.whole_source
    try:
        table = open_for_totals(fitted, source, settings)
        own = total_request(settings, table) | Request(levels=fitted.spec.noise.ordering)
        chosen = choose(fitted, source, own)
        pipeline = chosen.rows.pipeline
        rows = replace(
            chosen.rows, pipeline=replace(pipeline, required=pipeline.required | own, strict=False)
        )
        groups = TotalGroups.of(rows, settings)
        residuals = add_up(chosen.model, rows, groups, settings, of_residuals=True)
    except BlrError as error:
        log.info("The totals were not checked against known targets. %s", error)
        return []
    found = (_excess(fitted, residuals, target) for target in range(len(fitted.spec.target)))
    return [each for each in found if each]


def _excess(fitted: Fitted, residuals: GroupTotals, target: int) -> Excess | None:
    """A χ² test of the groups' standardised errors, beyond any excess that their rows show one by one."""
    variance = residuals.variance[target]
    used = np.isfinite(residuals.value[target]) & np.isfinite(variance) & (variance > 0)
    if not used.any():
        return None
    ratio = np.mean(residuals.value[target, used] ** 2 / variance[used])
    of_rows = np.mean(residuals.squares[target, used] / residuals.own_variance[target, used])
    excess = ratio / max(of_rows, 1.0)
    # The groups may all share the weights' error, which makes them count as fewer.
    shared = np.mean(residuals.model_variance[target, used] / variance[used])
    freedom = max(1 / (1 / used.sum() + shared**2), 1.0)
    if excess < _NOTABLE or chdtrc(freedom, freedom * excess) > _FALSE_ALARMS:
        return None
    remedy = "Add a categorical term for the groups, a `drift`, or inputs that explain what their rows share"
    if fitted.groups:
        remedy = "`per` takes its groups to be independent. Add inputs that explain what they share"
    if not isinstance(fitted.spec.noise, Ar1Noise):
        remedy += "; for rows in order of time, use `noise: {kind: ar1}`"
    warning = (
        f"On {used.sum():,} groups with known targets, the totals of {fitted.spec.target[target]!r} err by "
        f"{np.sqrt(ratio):.3g} times their predicted deviation, and single rows by {np.sqrt(of_rows):.2g} times. "
        f"The noise is more correlated than the model says, so the totals' deviations were widened "
        f"{np.sqrt(excess):.3g} times. {remedy}."
    )
    return Excess(float(excess), target, warning)
