"""A model for each group, from one pass. An update searches for every group's precisions and rho again.

Import this lazily: it compiles.
"""

import logging
import math
from collections import Counter
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from blr_dask.errors import NoRowsError
from blr_dask.execution.memory import Limits
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.fitted import Fitted
from blr_dask.fitting import preparation
from blr_dask.fitting.groups.accumulate import GroupAccumulation
from blr_dask.fitting.groups.layout import GroupLayout
from blr_dask.fitting.groups.shards import GroupPass, run_pass
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.solver import RoundingAmplification
from blr_dask.fitting.survey import Finder, Surveyor
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import Ar1Noise
from blr_dask.noise.ar1 import LONGEST_GAP, WANDERING
from blr_dask.per import GroupColumn, GroupModels
from blr_dask.rows.dimensions import dimension_labels
from blr_dask.solvers.groups.posteriors import GroupPosteriors
from blr_dask.solvers.groups.solver import GroupSolver
from blr_dask.sources import Table
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")
_TOLERATED = 1e7
_DOUBTS = {
    "exact": "are fitted exactly, so their intervals have no width. Give `noise.variance` if it is known.",
    "dependent": (
        "have linearly dependent features, so their weights are the minimum-norm solution. Remove a feature or "
        "choose another prior to make them unique."
    ),
    "unsettled": (
        "have precisions whose search stopped before it converged. Remove terms that repeat each other, or give "
        "a `normal` prior."
    ),
    "wandering": (
        f"have a rho beyond ±{WANDERING}: their noise cannot be told from a random walk, so the intercept is all "
        "but undetermined. Use longer series, add what the features lack, or give `noise.rho`."
    ),
}


@dataclass(frozen=True)
class GroupFit:
    """The models, the pass that made them, and what a pooled fit also ends with."""

    models: GroupModels
    done: GroupPass
    noise_state: State
    loss: RoundingAmplification
    qr_reason: str | None
    warnings: list[str]


def _work(
    training: TrainingRows, prepared: Prepared, layout: GroupLayout, cache: StatisticsCache | None
) -> GroupAccumulation:
    pipeline = training.rows.pipeline
    limits = Limits.here()
    spec = training.source.spec
    needed = {*prepared.features.levels, *spec.noise.ordering}
    levels = tuple(name for name in pipeline.required.levels if name in needed or name not in layout.cells)
    return GroupAccumulation(
        features=prepared.features,
        targets=spec.target,
        target_shifts=prepared.centres * prepared.features.intercept,
        pipeline=replace(pipeline, required=replace(pipeline.required, levels=levels)),
        layout=layout,
        shards=range(layout.shards),
        uses_qr=prepared.qr_reason is not None,
        room=int(0.7 * limits.worker),
        generation=cache.generation if cache else None,
    )


def extend(
    training: TrainingRows, earlier: Fitted, layout: GroupLayout, cache: StatisticsCache | None
) -> Prepared:
    """The earlier map, on the levels that the source holds now, as preparation.extend."""
    spec = training.source.spec
    rows = training.rows
    features = earlier.features
    prepared = Prepared(features, FeatureMap((), (), True), earlier.centres, earlier.qr_reason, [])
    if not (features.levels or spec.missing == "keep" or any(term.needs_cells for term in features.terms)):
        return prepared
    finder = Finder(features.terms, features.states)
    work = _work(training, prepared, layout, cache)
    found = preparation.survey(
        rows, Surveyor(rows.pipeline, finder, Limits.here(), statistics_key=work.key), cache
    )
    features = features.extended(found.survey(rows.pipeline.columns), keeps_all=spec.prior.has_fixed_size)
    return replace(prepared, features=features, surveys=1)


def fit_groups(
    training: TrainingRows, prepared: Prepared, layout: GroupLayout, cache: StatisticsCache | None
) -> GroupFit:
    """One pass, and a second in the square-root form if the first lost some group's answer."""
    spec = training.source.spec
    features = prepared.features
    qr_reason = prepared.qr_reason
    layout.refuse_large(features.size, len(spec.target))
    spec.prior.check(features.size - features.intercept)
    work = _work(training, prepared, layout, cache)
    solver = GroupSolver(
        prior=spec.prior,
        structure=features.structure,
        target_shifts=work.target_shifts,
        variance=spec.noise.known_variance,
        rho=spec.noise.rho if isinstance(spec.noise, Ar1Noise) else 0.0,
        longest_gap=LONGEST_GAP,
    )
    done = run_pass(work, solver, training.rows, cache)
    if not done.batches:
        raise NoRowsError(f"No rows are left to fit. {done.census.findings.counts.why_empty()}.")
    loss = RoundingAmplification(
        max(batch.loss for batch in done.batches),
        "some group's fit is almost exact, or its features dependent",
    )
    if loss.magnification > _TOLERATED and spec.solver == "auto":
        qr_reason = loss.describe()
        loss = RoundingAmplification()
        log.info("Reading every row again in the square-root form (QR): %s.", qr_reason)
        done = run_pass(replace(work, uses_qr=True), solver, training.rows, cache)
    table = training.source.table
    models = _of_cells(table, layout, done) if layout.cells else _of_members(table, layout, done)
    state: State = (
        {"figures": {"along": layout.along.name}, "axis": asdict(layout.along)} if layout.along else {}
    )
    return GroupFit(models, done, state, loss, qr_reason, _warnings(spec, models, done))


def _of_cells(table: Table, layout: GroupLayout, done: GroupPass) -> GroupModels:
    columns = [GroupColumn.of(table, name, dimension_labels(table, name)) for name in layout.cells]
    parts = [batch.posteriors for batch in done.batches]
    places = [batch.keys for batch in done.batches]
    return GroupModels(
        columns, None, GroupPosteriors.gathered(parts, places, math.prod(layout.cells.values()))
    )


def _of_members(table: Table, layout: GroupLayout, done: GroupPass) -> GroupModels:
    columns = []
    codes = []
    ranks = []
    for name, labels in zip(layout.per, done.census.labels.T, strict=True):
        own, distinct = pd.factorize(labels, sort=True)
        columns.append(GroupColumn.of(table, name, distinct.tolist()))
        codes.append(own)
        ranks.append(np.argsort(np.argsort(columns[-1].values, kind="stable"))[own])
    order = np.lexsort(ranks[::-1])
    keys = pd.Index(done.census.keys[order])
    places = [keys.get_indexer(batch.keys) for batch in done.batches]
    posteriors = GroupPosteriors.gathered([batch.posteriors for batch in done.batches], places, len(keys))
    return GroupModels(columns, np.column_stack(codes)[order], posteriors)


def _warnings(spec: ModelSpec, models: GroupModels, done: GroupPass) -> list[str]:
    """One for each thing that is amiss with some groups. Refuses a fit in which none had enough rows."""
    posteriors = models.posteriors
    warnings = []
    doubts = sum((batch.doubts for batch in done.batches), Counter[str]())
    remedy = "A group needs more rows than it has weights, or a prior and three rows"
    if isinstance(spec.noise, Ar1Noise) and spec.noise.rho is None:
        remedy += f"; and for its rho one more, with two at most {LONGEST_GAP} steps apart"
        doubts["wandering"] = int(np.count_nonzero(np.abs(posteriors.rho) > WANDERING))
    lacking = np.flatnonzero(~posteriors.is_fitted)
    if len(lacking) == len(models):
        raise NoRowsError(
            f"None of the {len(models):,} groups has enough rows. {remedy}. Make `per` coarser."
        )
    if len(lacking) and not posteriors.rows[lacking].any():
        warnings.append(f"{len(lacking):,} of {len(models):,} groups have no rows, so they are NaN.")
    elif len(lacking):
        empty = np.count_nonzero(posteriors.rows == 0)
        fullest = lacking[np.argmax(posteriors.rows[lacking])]
        warnings.append(
            f"{len(lacking):,} of {len(models):,} groups do not have enough rows, so their weights and predictions "
            f"are NaN ({empty:,} have none; {models.name(fullest)} has {posteriors.rows[fullest]:,}). {remedy}."
        )
    return warnings + [
        f"{doubts[name]:,} of {len(models):,} groups {text}" for name, text in _DOUBTS.items() if doubts[name]
    ]
