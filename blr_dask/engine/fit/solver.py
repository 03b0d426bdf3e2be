"""Accumulate, solve, and take the square-root form when the Gram form turns out to lose the answer."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import TypeVar

import numpy as np
from dask.delayed import Delayed

from blr_dask.core.block import Block, Floats
from blr_dask.core.priors import Evidence
from blr_dask.core.solve.conditioning import amplification
from blr_dask.core.solve.posterior import Posterior
from blr_dask.core.solve.problem import Problem, problems
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.core.threads import single_threaded
from blr_dask.engine.dask import graph
from blr_dask.engine.fit.accumulate import Accumulation, PartitionStatistics, summed
from blr_dask.engine.fit.survey import Findings
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap
from blr_dask.noise.base import Whitener
from blr_dask.rows.counts import RowCounts

T = TypeVar("T")
log = logging.getLogger("blr_dask")
_THREADED_FROM = 2048  # features; a smaller solve gains little from threads, and its bits would follow them
_WIDEST_WEIGHTS = 1e10


@dataclass(frozen=True)
class Solved:
    """`statistics` and `posteriors` have one entry for each target."""

    statistics: list[Statistic]
    posteriors: list[Posterior]
    counts: RowCounts
    warnings: list[str]


class Trials:
    """Fits under one whitener after another, on the rows that `accumulated` passes over."""

    def __init__(
        self,
        spec: ModelSpec,
        settings: Accumulation,
        accumulated: Callable[[Accumulation, str], PartitionStatistics],
        findings: Delayed | None = None,
        reason: str | None = None,
    ) -> None:
        self._spec, self._settings, self._accumulated, self._findings = (
            spec,
            settings,
            accumulated,
            findings,
        )
        self.reason = reason  # for the square-root form, which once taken is kept
        self._latest: Sequence[Posterior] = ()  # where the next search starts

    @property
    def features(self) -> FeatureMap:
        return self._settings.features

    @property
    def target_shifts(self) -> Floats:
        return self._settings.target_shifts

    @property
    def is_root(self) -> bool:
        return self.reason is not None

    def _partial(self, whitener: Whitener, is_root: bool, label: str) -> PartitionStatistics:
        result = self._accumulated(replace(self._settings, whitener=whitener, is_root=is_root), label)
        if not result.statistics:
            raise BlrError(f"No rows are left to fit. {result.counts.why_empty()}.")
        if not all(np.isfinite(each.matrix).all() for each in result.statistics.values()):
            raise BlrError("The sums of squares overflow float64. Rescale the largest inputs or the target.")
        return result

    def run(
        self, whitener: Whitener, is_root: bool = False
    ) -> tuple[Mapping[str, Statistic], Mapping[str, Sequence[float]]]:
        result = self._partial(whitener, is_root, "Estimating the noise")
        return {key: reduce(add, result.folds(key)) for key, _ in result.statistics}, result.reached

    def fit(self, whitener: Whitener, variance: float | None) -> Sequence[Posterior]:
        return self.solved(whitener, variance).posteriors

    def solved(self, whitener: Whitener, variance: float | None) -> Solved:
        result = self._partial(whitener, self.is_root, "Fitting")
        with nullcontext() if self.features.size >= _THREADED_FROM else single_threaded():
            solved, (loss, cause) = self._solve(result, whitener, variance)
        if self._switched(loss, cause):
            return self.solved(whitener, variance)
        if loss > 1e10:
            solved.warnings.append(
                f"With `solver: gram` the answer is in doubt: {_why(loss, cause)}. Use `solver: auto`."
            )
        self._latest = solved.posteriors
        return solved

    def _switched(self, loss: float, cause: str) -> bool:
        if loss <= self._spec.prior.tolerated or self._spec.solver != "auto":
            return False
        self.reason = _why(loss, cause)
        log.info("Reading every row again in the square-root form (QR): %s.", self.reason)
        return True

    def _problems(self, statistic: Statistic, variance: float | None) -> list[Problem]:
        return problems(statistic, self.features.intercept, variance, self.target_shifts)

    def _solve(
        self, result: PartitionStatistics, whitener: Whitener, variance: float | None
    ) -> tuple[Solved, tuple[float, str]]:
        prior, structure = self._spec.prior, self.features.structure
        solved, losses = Solved([], [], result.counts, []), [(1.0, "")]
        key = None
        for target in range(len(self.target_shifts)):
            if key != (key := whitener.key_for(target)):
                folds = result.folds(key)
                whole = reduce(add, folds)
                wholes, splits = self._problems(whole, variance), self._splits(folds, variance)
            earlier = self._latest[target] if self._latest else None
            pairs = [(others[target], own[target]) for others, own in splits]
            posterior = prior.solve(wholes[target], structure, pairs, earlier)
            typical = posterior.noise_variance * np.exp(whole.log_det / whole.rows)
            largest = np.einsum("ij,ij->i", posterior.factor, posterior.factor).max()
            solved.statistics.append(whole)
            solved.posteriors.append(replace(posterior, is_delicate=not largest < 1e5 * typical))
            if not whole.is_root:
                losses.append(amplification(whole.matrix, wholes[target], structure, posterior))
                if (spread := np.exp(min(np.ptp(result.reached.get(key, [0.0])), 700))) > _WIDEST_WEIGHTS:
                    losses.append((spread, "the noise variances differ hugely"))
        return solved, max(losses)

    def _splits(
        self, folds: list[Statistic], variance: float | None
    ) -> list[tuple[list[Problem], list[Problem]]]:
        if self._spec.prior.fold_count == 1:
            return []
        if len(folds) < 2:
            raise BlrError(
                "Cross-validation needs rows in two folds at least, and it divides each file on its own. "
                "Join very small files, or give `prior.strength` a number."
            )
        return [
            (
                self._problems(reduce(add, folds[:at] + folds[at + 1 :]), variance),
                self._problems(own, variance),
            )
            for at, own in enumerate(folds)
        ]

    def _fits(self, statistic: Statistic, variance: float | None) -> list[tuple[Problem, Posterior]]:
        prior = self._spec.prior if self._spec.prior.has_evidence else Evidence()
        with single_threaded():
            return [
                (each, prior.solve(each, self.features.structure))
                for each in self._problems(statistic, variance)
            ]

    def log_evidence(self, statistic: Statistic, variance: float | None) -> float:
        return sum(fit.figures["log_evidence"] or 0.0 for _, fit in self._fits(statistic, variance))

    def leaves_gram(self, statistic: Statistic, variance: float | None) -> bool:
        gram, structure = statistic.matrix, self.features.structure
        losses = (amplification(gram, each, structure, fit) for each, fit in self._fits(statistic, variance))
        return self._switched(*max(losses))

    def on_sample(self, work: Callable[["Trials"], T]) -> T:
        assert self._findings is not None
        job = partial(_on_sample, work, self._spec, replace(self._settings, cache=None), self.reason)
        return graph.applied(job, self._findings, "sample")


def _why(loss: float, cause: str) -> str:
    return f"the Gram form loses about {min(np.log10(loss), 16):.0f} of 16 digits, since {cause}"


def _on_sample(
    work: Callable[[Trials], T], spec: ModelSpec, settings: Accumulation, reason: str | None, found: Findings
) -> T:
    if not found.samples:
        raise BlrError(f"Too few rows are left to learn the noise from. {found.counts.why_empty()}.")
    sample = Block.joined(found.samples)

    def accumulated(each: Accumulation, label: str) -> PartitionStatistics:
        return summed(each.pieces([sample], copy(each.whitener)), each.is_root)

    return work(Trials(spec, settings, accumulated, None, reason))
