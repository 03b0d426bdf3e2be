"""Draws of the levels that drift, which are the same function on any rows."""

from collections.abc import Callable

import numpy as np

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.keyed import grouped
from blr_dask.errors import BlrError
from blr_dask.solvers.drift.chains import Smoother
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.drift.process import Process
from blr_dask.solvers.drift.sums import CommonPeriods

_MOST_DRAWN_STEPS = 20_000_000


def drawn_levels(
    posterior: DriftPosterior,
    cells: Integers,
    deviations: Floats,
    random: Callable[[int], np.random.Generator],
) -> Floats:
    """(rows, draws): the levels' sum about its mean, over σ. The weights and the knots err by `deviations`.

    This is Matheron's rule: a path from the prior, corrected by the data. `random` gives each series its own
    stream, so a draw is the same function on any rows.
    """
    count = deviations.shape[1]
    values = np.empty((len(cells), count))
    series, members = grouped(cells[:, :1])
    for key, rows in zip(series[:, 0].tolist(), np.split(members.indices, members.indptr[1:-1]), strict=True):
        query = posterior.table.query(cells[rows])
        weights = query.chains.weights[:, None]
        noise, steps = random(2 * (key % 2**64)).spawn(2)
        path = _path(posterior.processes[0], query.chains.ages, steps, count)
        sums = -(posterior.table.links[query.met] @ deviations)
        errors = np.sqrt(weights) * query.spread(noise.standard_normal(sums.shape))
        correction = Smoother(query.chains, posterior.processes[0]).times(
            query.spread(sums) - weights * path - errors
        )
        values[rows] = (path + correction)[query.places]
    if posterior.common:
        periods = CommonPeriods(posterior.common, cells[:, 2])
        values += _drawn_common(periods, deviations[posterior.knot_rows], random(1))[periods.members]
    return values


def _drawn_common(periods: CommonPeriods, knots: Floats, random: np.random.Generator) -> Floats:
    """Each period's value, given draws at the knots."""
    values = periods.values(knots)
    if len(periods.new):
        centres = periods.prior.knots.centres
        ages = np.append(centres, periods.periods[periods.new]) - centres[0]
        at_knots, at_new = np.split(
            _path(periods.prior.process, ages, random, knots.shape[1]), [len(centres)]
        )
        values[periods.new] += at_new - periods.interpolation @ at_knots
    return values


def _path(process: Process, ages: Integers, random: np.random.Generator, count: int) -> Floats:
    """Draws from the prior at these ages, which do not depend on what other ages are asked for."""
    if (periods := int(np.abs(ages).max())) * count > _MOST_DRAWN_STEPS:
        raise BlrError(
            f"A path of {periods:,} periods times {count:,} draws passes the limit of {_MOST_DRAWN_STEPS:,}. Ask "
            "for fewer `draws` at a time, each time with another seed."
        )
    forward, backward = random.spawn(2)
    unshocked, shocks = process.path(forward, max(int(ages.max()), 0) + 1, count)
    values = (unshocked + shocks)[np.maximum(ages, 0)]
    if len(early := np.flatnonzero(ages < 0)):
        normal = backward.standard_normal((-int(ages.min()), count))[-1 - ages[early]]
        values[early] = unshocked[0] + np.sqrt(process.shock + process.change(-ages[early]))[:, None] * normal
    return values
