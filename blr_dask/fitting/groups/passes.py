"""The passes of a fit under `per`. Import this lazily: it compiles.

Each shard of the groups is solved on the workers where its merge ends. So no process holds every group's
statistic, and the client receives only posteriors.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed

from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import NoRowsError
from blr_dask.execution import graph
from blr_dask.execution.memory import Limits
from blr_dask.execution.reduction import Shards, reduced_with_cache
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.spelling import spelling_warnings
from blr_dask.fitting.accumulate import Accumulated
from blr_dask.fitting.groups.accumulate import GroupAccumulation
from blr_dask.fitting.groups.census import GroupCensus
from blr_dask.fitting.groups.layout import GroupLayout
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.passes import Pass, Passes
from blr_dask.fitting.solver import RoundingAmplification, Solution
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import Ar1Noise
from blr_dask.noise.ar1_whitening import LONGEST_GAP
from blr_dask.noise.base import Whitener
from blr_dask.per import GroupColumn, GroupModels
from blr_dask.rows.dimensions import dimension_labels
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.groups.posteriors import GroupPosteriors
from blr_dask.solvers.groups.solver import GroupSolver, Solved
from blr_dask.solvers.priors import Prior
from blr_dask.sources import Table
from blr_dask.statistics.by_group import GroupStatistic

log = logging.getLogger("blr_dask")
_SOLVES = 8  # tasks for each shard
_FEWEST_GROUPS = 2048  # that are worth a task


class GroupPasses(Passes):
    """The passes of a fit under `per`.

    On a table, the `census` names the groups. On a grid it is None, and every cell is one.
    """

    def __init__(self, census: GroupCensus | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._census = census

    def fit_once(
        self, whitener: Whitener, prior: Prior, variance: float | None, also_sum_unwhitened: bool
    ) -> tuple[Pass, Solution]:
        work = self.work(whitener, also_sum_unwhitened)
        assert isinstance(work, GroupAccumulation)
        assert isinstance(self.rows, RowSet)
        noise = self.spec.noise
        rho = noise.rho if isinstance(noise, Ar1Noise) else 0.0
        solver = GroupSolver(prior, work.features.structure, work.target_shifts, variance, rho, LONGEST_GAP)
        done, batches = self._swept(work, solver, self.rows)
        if not batches:
            raise done.no_rows()
        layout = work.structure.layout
        if self._census:
            models = _of_members(self.rows.table, layout, self._census, batches)
            done = replace(done, cache_keys=[*done.cache_keys, *self._census.cache_keys])
        else:
            models = _of_cells(self.rows.table, layout, batches)
        cause = "some group's fit is almost exact, or its features dependent"
        amplification = RoundingAmplification(max(batch.amplification for batch in batches), cause)
        return done, Solution([], [], amplification, models, _warnings(self.spec, models, batches))

    def _swept(self, work: GroupAccumulation, solver: GroupSolver, rows: RowSet) -> tuple[Pass, list[Solved]]:
        """Accumulate and solve every shard, a few at a time if a worker has no room for all."""
        sweeps = work.structure.sweeps(self.spec, work.features, Limits.here())
        if len(sweeps) > 1:
            log.info(
                "Reading the rows %d times, since a worker has room for only some of the cells.", len(sweeps)
            )
        finish = partial(_solving, graph.shared(work), graph.shared(solver))
        reduced = partial(
            reduced_with_cache,
            "Fitting",
            table=rows.table,
            request=work.pipeline.request,
            partitions=rows.partitions,
            cache=self.cache,
        )
        found = [reduced(replace(work, shards=each), shards=Shards(each, finish)) for each in sweeps]
        findings, solves = zip(*(shard for sweep in found for shard in sweep.result), strict=True)
        keys = [key for sweep in found for key in sweep.keys]
        done = Pass(PartitionStatistics(), findings[0], max(sweep.rows_read for sweep in found), keys)
        return done, [batch for shard in solves for task in shard for batch in task]


def _solving(work: Delayed, solver: Delayed, shard: Delayed) -> tuple[Delayed, list[Delayed]]:
    """The tasks that follow a shard's merge: its findings, and its solved batches."""
    pieces = delayed(_divided)(work, shard)
    return shard.findings, [delayed(_solve)(solver, pieces[piece]) for piece in range(_SOLVES)]


def _divided(work: GroupAccumulation, shard: Accumulated) -> list[GroupStatistic | None]:
    """The shard's final statistic, in pieces to solve."""
    if not (statistics := work.closed(shard).statistics):
        return [None] * _SOLVES
    (whole,) = statistics.values()
    step = max(-(-len(whole.keys) // _SOLVES), _FEWEST_GROUPS)
    return [whole.part(piece * step, (piece + 1) * step) for piece in range(_SOLVES)]


def _solve(solver: GroupSolver, statistic: GroupStatistic | None) -> list[Solved]:
    with single_threaded():
        return solver(statistic) if statistic else []


def _of_cells(table: Table, layout: GroupLayout, batches: Sequence[Solved]) -> GroupModels:
    columns = [GroupColumn.of(table, name, dimension_labels(table, name)) for name in layout.cells]
    parts = [batch.posteriors for batch in batches]
    places = [batch.keys for batch in batches]
    return GroupModels(columns, None, GroupPosteriors.gathered(parts, places, layout.cell_count))


def _of_members(
    table: Table, layout: GroupLayout, census: GroupCensus, batches: Sequence[Solved]
) -> GroupModels:
    columns = []
    codes = []
    ranks = []
    for name, labels in zip(layout.per, census.labels.T, strict=True):
        own, distinct = pd.factorize(labels, sort=True)
        columns.append(GroupColumn.of(table, name, distinct.tolist()))
        codes.append(own)
        ranks.append(np.argsort(np.argsort(columns[-1].values, kind="stable"))[own])
    order = np.lexsort(ranks[::-1])
    keys = pd.Index(census.keys[order])
    places = [keys.get_indexer(batch.keys) for batch in batches]
    if any((each < 0).any() for each in places):
        raise OSError("The source gained a group while the job ran. Run it again.")
    posteriors = GroupPosteriors.gathered([batch.posteriors for batch in batches], places, len(keys))
    return GroupModels(columns, np.column_stack(codes)[order], posteriors)


def _warnings(spec: ModelSpec, models: GroupModels, batches: Sequence[Solved]) -> list[str]:
    """One for each thing that is amiss with some groups. Refuses a fit in which none had enough rows."""
    posteriors = models.posteriors
    warnings = spelling_warnings(
        {each.name: each.labels for each in models.columns if each.dtype == "object"}
    )
    doubts = sum((batch.doubts for batch in batches), Counter[Doubt]())
    remedy = (
        "A group needs more rows than it has weights. Under a prior other than `flat` it needs only three "
        "rows, if the weights leave some residual"
    )
    if isinstance(spec.noise, Ar1Noise) and spec.noise.rho is None:
        remedy += f". To estimate rho it needs one more row, and two rows at most {LONGEST_GAP} steps apart"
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
    return warnings + [doubt.in_groups(doubts[doubt], len(models)) for doubt in Doubt if doubts[doubt]]
