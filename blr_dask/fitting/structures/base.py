"""What the fit needs to know about the pattern of zeros in ZᵀZ, where Z is the whitened [Φ | t]."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from blr_dask.arrays.block import Floats
from blr_dask.features.map import FeatureMap
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.priors import Prior
from blr_dask.solvers.problem import Problem
from blr_dask.statistics.kernels import Kernel
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile


class HasTotals(Protocol):
    """One target's regression, in whatever shape a structure solves it."""

    @property
    def totals(self) -> Problem:
        """A dense problem on the same rows, which knows their count and the target's sum of squares."""


P = TypeVar("P", bound=HasTotals)


@dataclass(frozen=True, kw_only=True)
class Structure(ABC, Generic[P]):
    """How a statistic is accumulated, saved and solved, and how much memory that takes.

    Two steps belong to the values that it makes. Statistics merge with `+`, and the posterior's
    `Covariance` gives the variance of rows or of their sums.

    A structure travels to the workers, so it must be small. `remark` is a sentence that a refusal for lack
    of memory adds, to say why this structure was chosen.
    """

    remark: str = ""

    @abstractmethod
    def kernel(self, like: Tile) -> Kernel:
        """What sums tiles that have the columns of this one."""

    @abstractmethod
    def saved(self, statistic: Statistic, features: FeatureMap) -> Any:
        """A partition's statistic as plain values, with its columns named so that a later map can place them."""

    @abstractmethod
    def restored(self, tree: Any, features: FeatureMap, targets: int) -> Statistic | None:
        """A saved statistic in the columns of this map; None if it has other features or another structure."""

    def completed(self, statistic: Statistic) -> Statistic:
        """The statistic of all the rows, as it is solved and kept in the model."""
        return statistic

    @abstractmethod
    def problems(
        self, statistic: Statistic, intercept: bool, variance: float | None, target_shifts: Floats
    ) -> Sequence[P]:
        """Each target's regression. `variance` is σ² where it is known."""

    @abstractmethod
    def solve(
        self,
        problem: P,
        prior: Prior,
        features: FeatureMap,
        folds: Sequence[tuple[P, P]],
        start: Posterior | None,
    ) -> Posterior:
        """One target's posterior. `folds` serve cross-validation, and a search may begin at `start`."""

    @abstractmethod
    def in_qr_form(self, features: FeatureMap, targets: int) -> "Structure[Any] | None":
        """The structure that takes over when the Gram form loses the answer; None if none can."""

    @property
    def uses_qr(self) -> bool:
        """Whether it keeps the R of Z = QR, and not ZᵀZ."""
        return False

    def dense_size(self, features: FeatureMap, targets: int) -> int:
        """How many columns of Z lie in the statistic's dense block."""
        return features.size + targets

    def sparse_bytes(self, features: FeatureMap, targets: int) -> int:
        """The client's memory for all but the dense block. A worker needs half as much."""
        return 0
