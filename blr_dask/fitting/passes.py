"""The passes of one fit, which take the square-root form once the Gram form turns out to lose the answer."""

import logging
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

from blr_dask.arrays.block import Block
from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import NoRowsError
from blr_dask.execution.reduction import reduced_with_cache
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitting.accumulate import Accumulated, Accumulation
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.solver import RoundingAmplification, Solution, Solver
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.fitting.structures.dense import Dense
from blr_dask.fitting.survey import Findings
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import Measured, NoiseEstimate, Whitener
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Prior
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")
_WIDEST_LOG_EFFECT = 3.0  # a prior standard deviation. A level with no events needs some prior to have a mode


@dataclass(frozen=True)
class Pass:
    """What one pass yields: statistics, what the rows held, how many were read, and the keys of what is saved."""

    sums: PartitionStatistics
    findings: Findings
    rows_read: int = 0
    cache_keys: Sequence[str] = ()

    def no_rows(self) -> NoRowsError:
        """The error for a pass that kept no row."""
        return NoRowsError(f"No rows are left to fit. {self.findings.counts.why_empty()}.")


class Passes:
    """Passes over a fit's `rows`, or over a sample of them in memory. `qr_reason`, once set, stays."""

    def __init__(
        self,
        spec: ModelSpec,
        work: Accumulation,
        rows: RowSet | Block,
        cache: StatisticsCache | None = None,
        qr_reason: str | None = None,
    ) -> None:
        self.spec = spec
        self.rows = rows
        self.cache = cache
        self.qr_reason = qr_reason
        self._work = replace(work, generation=cache.generation if cache else None)
        self.starts: Sequence[Posterior] = ()  # where the next search starts

    @property
    def structure(self) -> PooledStructure[Any]:
        """The structure that the next pass of a pooled fit accumulates."""
        assert isinstance(self._work.structure, PooledStructure)
        return self._work.structure

    @property
    def solver(self) -> Solver:
        """What solves the statistics of the next pass."""
        return Solver(self.spec.prior, self._work.features, self._work.target_shifts, self.structure)

    def work(self, whitener: Whitener, also_sum_unwhitened: bool) -> Accumulation:
        """What the next pass does with each partition."""
        return replace(self._work, whitener=whitener, also_sum_unwhitened=also_sum_unwhitened)

    def accumulate(
        self, label: str, whitener: Whitener, also_sum_unwhitened: bool = False, is_dense: bool = False
    ) -> Pass:
        """One pass. One whose whitener yields other columns than [Φ | t] must be dense, and is in the Gram form."""
        work = self.work(whitener, also_sum_unwhitened)
        if is_dense:
            work = replace(work, structure=Dense())
        rows = self.rows
        if isinstance(rows, Block):
            with single_threaded():
                whole = Accumulated(work.summed([rows], copy(whitener)), Findings())
            done = Pass(work.closed(whole), whole.findings)
        else:
            found = reduced_with_cache(
                label, work, rows.table, work.pipeline.request, rows.partitions, self.cache
            )
            done = Pass(work.closed(found.result), found.result.findings, found.rows_read, found.keys)
        if not done.sums.statistics:
            raise done.no_rows()
        return done

    def fit(
        self,
        whitener: Whitener,
        variance: float | None,
        also_sum_unwhitened: bool = False,
        is_rough: bool = False,
    ) -> tuple[Pass, Solution]:
        """One pass and one solve, and both again if that shows the need for the square-root form.

        The search `is_rough` in a round that others will follow. A sample's fit needs no wider prior.
        """
        prior = self.spec.prior.rough() if is_rough else self.spec.prior
        if isinstance(self.rows, Block):
            prior = prior.limited(0.0)
        elif self.spec.likelihood.link != "identity":
            prior = prior.limited(_WIDEST_LOG_EFFECT)
        while True:
            done, solution = self.fit_once(whitener, prior, variance, also_sum_unwhitened)
            if not self.switch_to_qr(solution.amplification):
                self.starts = solution.posteriors
                return done, solution

    def fit_once(
        self, whitener: Whitener, prior: Prior, variance: float | None, also_sum_unwhitened: bool
    ) -> tuple[Pass, Solution]:
        """One pass, and the solve of its statistics on the client."""
        done = self.accumulate("Fitting", whitener, also_sum_unwhitened)
        solver = replace(self.solver, prior=prior)
        return done, solver.solve(done.sums, whitener.key_for, variance, self.starts)

    def measure(self, estimate: NoiseEstimate) -> Measured:
        """The pass that a noise estimate asks for."""
        while True:
            uses_qr = estimate.follows_solver and self.structure.uses_qr
            whitener = estimate.whitener(uses_qr)
            sums = self.accumulate(
                "Estimating the noise", whitener, is_dense=not estimate.follows_solver
            ).sums
            statistics = {key: reduce(add, sums.folds(key)) for key, _ in sums.statistics}
            measured = Measured(statistics, sums.reached, self.solver.log_evidence)
            if uses_qr or not estimate.follows_solver:
                return measured
            if not self.switch_to_qr(
                self.solver.amplification(estimate.typical(measured), self.spec.noise.known_variance)
            ):
                return measured

    def switch_to_qr(self, amplification: RoundingAmplification) -> bool:
        """Take the square-root form from now on, if rounding calls for it and the job and the structure allow it."""
        if amplification.magnification <= self.spec.prior.tolerated or self.spec.solver != "auto":
            return False
        structure = self._work.structure.in_qr_form(self._work.features, len(self._work.targets))
        if structure is None:
            return False
        self._work = replace(self._work, structure=structure)
        self.qr_reason = amplification.describe()
        log.info("Reading every row again in the square-root form (QR): %s.", self.qr_reason)
        return True
