"""The models of all rows up to each of several points in time, from one statistic for each period between them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, takewhile
from math import inf
from operator import add, call

from blr_dask.execution import graph
from blr_dask.execution.memory import Limits, Projection
from blr_dask.execution.row_sets import by_fold
from blr_dask.features.base import State
from blr_dask.fitted import Fitted
from blr_dask.fitting import preparation, staleness
from blr_dask.fitting.loop import Fit, assembled, fit_rows, with_mean_correction
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.passes import Pass, Passes
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.reweighting import reweighted
from blr_dask.fitting.solver import THREADED_FROM, Solution
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.fitting.survey import Finder, Findings
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.split import Periods
from blr_dask.solvers.posterior import Posterior

log = logging.getLogger("blr_dask")


def prefix_models(rows: TrainingRows, time: str, ends: Sequence[float]) -> Iterator[Fitted]:
    """For each of the rising `ends`, the model of the rows with `time` up to it.

    As in a run of nightly updates, a model keeps the knots and the learned noise of the one before, while
    those suit its rows. Where statistics of periods would not add up to a fit, each model is fitted alone.
    """
    spec = rows.source.spec
    is_tied = spec.per or spec.noise.is_correlated or spec.prior.fold_count > 1 or not spec.is_normal
    if is_tied or time in staleness.placed_columns(spec.all_terms):
        log.info(
            "Each fold is fitted alone, which is slower, because the model has `per`, a family, correlated "
            "noise, cross-validation or knots along %s.",
            time,
        )
        yield from (fit_rows(rows.until(time, end), None, None).fitted for end in ends)
        return
    latest = None
    while ends:
        models = _sharing_knots(rows, time, ends)
        for model, end in zip(models, ends, strict=False):
            latest = with_mean_correction(Fit(model, 0), rows.until(time, end), latest).fitted
            yield latest
        latest = None  # the next models have other knots
        ends = ends[len(models) :]


def _sharing_knots(rows: TrainingRows, time: str, ends: Sequence[float]) -> list[Fitted]:
    """The first model, and as many more as its knots suit. Memory decides only how many passes they take."""
    spec = rows.source.spec
    first = rows.until(time, ends[0])
    prepared = preparation.place(first, None)
    passes = Passes(spec, prepared.accumulation(first), first.rows, qr_reason=prepared.qr_reason)
    noise_state = reweighted(first, prepared, passes)[0]
    prepared = replace(prepared, qr_reason=passes.qr_reason)
    findings = _findings(rows, prepared, time, ends)
    placed = findings[0].counts.ranges
    findings = list(
        takewhile(lambda each: not staleness.outgrown(spec.all_terms, placed, each.counts.ranges), findings)
    )
    limits = Limits.here()
    spare = limits.worker - prepared.checked(first).worker(limits.threads)
    room = max(spare // (100 * prepared.features.size**2), 1)
    models: list[Fitted] = []
    while (done := len(models)) < len(findings):
        starts = models[0].posteriors if models else ()
        own = findings[done : done + room]
        models += _sharing_a_pass(rows, time, ends[done:], prepared, noise_state, own, starts)
    return models


def _sharing_a_pass(
    rows: TrainingRows,
    time: str,
    ends: Sequence[float],
    prepared: Prepared,
    noise_state: State,
    findings: Sequence[Findings],
    first_starts: Sequence[Posterior],
) -> list[Fitted]:
    """The models that have these `findings`, or the first few if the others' statistic has another structure."""
    spec = rows.source.spec
    first = rows.until(time, ends[0])
    maps = [prepared.features.extended(each.survey(first.rows.pipeline.columns)) for each in findings]
    structures = [replace(prepared, features=each).accumulation(first).structure for each in maps]
    count = len([*takewhile(lambda each: type(each) is type(structures[0]), structures)])
    maps = maps[:count]
    findings = findings[:count]
    last = rows.until(time, ends[count - 1])
    pipeline = replace(last.rows.pipeline, folds=Periods(time, tuple(ends[: len(maps)])))
    last = replace(last, rows=replace(last.rows, pipeline=pipeline))
    whole = replace(prepared, features=maps[-1])
    projection = whole.checked(last)
    passes = Passes(spec, whole.accumulation(last), last.rows, qr_reason=prepared.qr_reason)
    whitener = spec.noise.whitener(noise_state)
    while True:
        sums = passes.accumulate("Fitting", whitener).sums
        solves = []
        for fold, features in enumerate(maps):
            own = _up_to(sums, fold)
            structure = passes.structure if passes.structure.uses_qr else structures[fold]
            if features.size < maps[-1].size:
                saved = own.as_tree(maps[-1], passes.structure)
                moved = PartitionStatistics.from_tree(saved, features, len(spec.target), structure)
                assert moved, "the map has every feature that these rows use"
                own = moved
            assert isinstance(structure, PooledStructure)
            solver = replace(passes.solver, features=features, structure=structure)
            solves.append(partial(solver.solve, own, whitener.key_for, spec.noise.known_variance))
        solutions = _solved(solves, first_starts, projection)
        if not passes.switch_to_qr(max(each.amplification for each in solutions)):
            break
    return [
        assembled(
            last,
            replace(prepared, features=features),
            noise_state,
            Pass(PartitionStatistics(), found),
            solution,
            passes.qr_reason,
        )
        for features, found, solution in zip(maps, findings, solutions, strict=True)
    ]


def _solved(
    solves: Sequence[Callable[..., Solution]], starts: Sequence[Posterior], projection: Projection
) -> list[Solution]:
    """Every search starts from the first model, so the others can run side by side, on workers that have the room."""
    first = [] if starts else [solves[0]()]
    others = [partial(solve, starts or first[0].posteriors) for solve in solves[len(first) :]]
    limits = Limits.here()
    if projection.features >= THREADED_FROM or projection.client * limits.threads > limits.worker:
        return first + [solve() for solve in others]
    return first + graph.mapped("solving", call, others)


def _up_to(sums: PartitionStatistics, last_fold: int) -> PartitionStatistics:
    """The folds up to this one, as one."""
    total = PartitionStatistics(reached=sums.reached)
    for (key, fold), statistic in sorted(sums.statistics.items()):
        if fold <= last_fold:
            total += PartitionStatistics({(key, 0): statistic})
    return total


def _findings(rows: TrainingRows, prepared: Prepared, time: str, ends: Sequence[float]) -> list[Findings]:
    """What the rows up to each end hold. Those up to the first are read only if its survey did not."""
    pipeline = replace(rows.until(time, ends[0]).rows.pipeline, audits_all=False)
    read = rows.periods(time, [*ends, inf], pipeline)
    if prepared.findings is None:
        read = replace(rows.rows, pipeline=read.pipeline)
    finder = Finder(prepared.features.terms, prepared.features.states)
    work = partial(_found_by_fold, finder, read.pipeline, len(ends) + 1)
    first, *later, _ = read.reduced("Surveying", work, lambda left, right: list(map(add, left, right)))
    return list(accumulate([prepared.findings or first, *later]))


def _found_by_fold(finder: Finder, pipeline: RowPipeline, count: int, part: PartitionInput) -> list[Findings]:
    found = [Findings()] * count
    for block in pipeline.kept(part, RowCounts()):
        for fold, own in by_fold(block):
            found[fold] += replace(finder(own), counts=RowCounts.of(own, pipeline.columns))
    return found
