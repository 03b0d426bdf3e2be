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
from blr_dask.errors import BlrError, NoRowsError
from blr_dask.execution import reuse
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitting.accumulate import Accumulation
from blr_dask.fitting.partition_statistics import PartitionStatistics
from blr_dask.fitting.solver import RoundingAmplification, Solution, Solver
from blr_dask.fitting.structures.base import Structure
from blr_dask.fitting.structures.dense import Dense
from blr_dask.fitting.survey import Findings
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import Measured, NoiseEstimate, Whitener
from blr_dask.solvers.posterior import Posterior
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")
_DOUBTFUL_LOSS = 1e10


@dataclass(frozen=True)
class Pass:
    """What one pass yields: statistics, what the rows held, how many were read, and the keys of what is saved."""

    sums: PartitionStatistics
    findings: Findings
    rows_read: int = 0
    cache_keys: Sequence[str] = ()
    warnings: Sequence[str] = ()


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
        self._spec = spec
        self._work = work
        self._rows = rows
        self._cache = cache
        self.solver = Solver(spec.prior, work.features, work.target_shifts, work.structure)
        self.qr_reason = qr_reason
        self._latest: Sequence[Posterior] = ()  # where the next search starts

    @property
    def structure(self) -> Structure[Any]:
        """The structure that the next pass accumulates."""
        return self.solver.structure

    def accumulate(
        self, label: str, whitener: Whitener, also_sum_unwhitened: bool = False, is_dense: bool = False
    ) -> Pass:
        """One pass. One whose whitener yields other columns than [Φ | t] must be dense, and is in the Gram form."""
        structure = Dense() if is_dense else self.structure
        work = replace(
            self._work, whitener=whitener, structure=structure, also_sum_unwhitened=also_sum_unwhitened
        )
        rows = self._rows
        if isinstance(rows, Block):
            with single_threaded():
                done = Pass(work.summed([rows], copy(whitener)), Findings())
        else:
            cache = self._cache
            work = replace(work, generation=cache.generation if cache else None)
            found = reuse.reduced(label, work, rows.table, rows.pipeline.request, rows.partitions, cache)
            whole = found.result
            done = Pass(work.closed(whole), whole.findings, found.rows_read, found.keys)
        if not done.sums.statistics:
            raise NoRowsError(f"No rows are left to fit. {done.findings.counts.why_empty()}.")
        if not done.sums.is_finite:
            raise BlrError("The sums of squares overflow float64. Rescale the largest inputs or the target.")
        return done

    def fit(
        self, whitener: Whitener, variance: float | None, also_sum_unwhitened: bool = False
    ) -> tuple[Pass, Solution]:
        """One pass and one solve, and both again if that shows the need for the square-root form.

        A fit that follows another and adds no plain statistic is a round of the noise, so its search is rough.
        """
        prior = self._spec.prior if also_sum_unwhitened else self._spec.prior.rough()
        while True:
            done = self.accumulate("Fitting", whitener, also_sum_unwhitened)
            solver = replace(self.solver, prior=prior)
            solution = solver.solve(done.sums, whitener.key_for, variance, self._latest)
            if not self.switch_to_qr(solution.loss):
                self._latest = solution.posteriors
                return done, solution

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
                self.solver.loss(estimate.typical(measured), self._spec.noise.known_variance)
            ):
                return measured

    def switch_to_qr(self, loss: RoundingAmplification) -> bool:
        """Take the square-root form from now on, if the loss calls for it and the job allows it."""
        if loss.magnification <= self._spec.prior.tolerated or self._spec.solver != "auto":
            return False
        structure = self.structure.in_qr_form(self._work.features, len(self._work.targets))
        assert structure, "the solver reports only a loss that has a remedy"
        self.solver = replace(self.solver, structure=structure)
        self.qr_reason = loss.describe()
        log.info("Reading every row again in the square-root form (QR): %s.", self.qr_reason)
        return True


def loss_warnings(loss: RoundingAmplification) -> list[str]:
    """A warning if the job kept the Gram form, and that lost most digits."""
    if loss.magnification <= _DOUBTFUL_LOSS:
        return []
    return [f"With `solver: gram` the answer is in doubt: {loss.describe()}. Use `solver: auto`."]
