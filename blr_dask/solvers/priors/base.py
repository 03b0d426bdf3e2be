"""What a prior must do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from blr_dask.arrays.block import Flags, Floats
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.levels.problem import LevelProblem
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.prior_factors import PriorFactors
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.relaxation import Unshrinking
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.spec import Spec

FoldProblems = Sequence[tuple[Problem, Problem]]  # for each fold: all the other rows, and its own


@dataclass(frozen=True)
class Tuned:
    """A batch's noise variances and log evidences at their best, and its priors there: N(mean, σ²·factor·factorᵀ).

    A noise variance is NaN where no row is left to estimate it.
    A flat prior has neither `mean` nor `factor`. `variances` are those of the components over σ², from which a
    later search may start. `doubts` marks the problems that have each, and `undetermined` is as in a `Posterior`.
    """

    noise_variance: Floats
    log_evidence: Floats
    mean: Floats | None = None
    factor: Floats | None = None
    variances: Floats | None = None
    doubts: dict[Doubt, Flags] = field(default_factory=dict)
    undetermined: Flags | None = None
    unshrinking: Unshrinking | None = None


class Prior(Spec):
    """A prior over the weights, which turns a problem into a posterior.

    `tolerated` is the magnification of rounding error past which `solver: auto` leaves the Gram form.
    """

    tolerated: ClassVar[float] = 1e7
    has_evidence: ClassVar[bool] = True

    @property
    def fold_count(self) -> int:
        """How many statistics it needs, one for each fold of the rows."""
        return 1

    @property
    def has_fixed_size(self) -> bool:
        """Whether it is given weight by weight, so that the features must stay the same."""
        return False

    @property
    def can_eliminate(self) -> bool:
        """Whether it gives every level of a factor the same normal prior about zero, and has `solve_by_level`."""
        return False

    def solve_by_level(
        self, problem: LevelProblem, structure: FeatureStructure, earlier: Posterior | None = None
    ) -> Posterior:
        """As `solve`, with a huge factor eliminated."""
        raise NotImplementedError

    def tuned(
        self, batch: Problem, factors: PriorFactors, start: Floats | None = None, is_trial: bool = False
    ) -> Tuned:
        """For the groups of `per`. Of a trial, only the log evidence and the `variances` are used."""
        raise NotImplementedError

    def rough(self) -> "Prior":
        """A stand-in that may end its search early, for a fit whose mean serves only to learn the noise."""
        return self

    def thorough(self) -> "Prior":
        """A stand-in that never ends its search early, so that its evidence varies smoothly with the problem."""
        return self

    def limited(self, deviation: float) -> "Prior":
        """A stand-in that widens no estimated prior past this standard deviation of an effect. At 0 it widens none."""
        return self

    def check(self, count: int) -> None:
        """Refuse a prior that does not fit `count` weights, the intercept aside."""

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: FoldProblems = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        """`earlier` is the answer to a similar problem on the same features, where a search may start."""
        raise NotImplementedError
