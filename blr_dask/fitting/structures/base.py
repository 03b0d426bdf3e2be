"""What the fit needs to know about the pattern of zeros in ZᵀZ, where Z is the whitened [Φ | t]."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

from blr_dask.arrays.block import Floats
from blr_dask.execution.memory import Limits, Projection
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.memory import projected
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import Whitened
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


class Accumulator(Protocol):
    """A running sum of whitened rows."""

    def add(self, piece: Whitened) -> None:
        """Take in some rows."""

    def statistic(self) -> Any:
        """The statistic of all the rows so far. It merges with others by `+`, and lists its `arrays`."""


@dataclass(frozen=True, kw_only=True)
class Structure(ABC):
    """How a statistic is accumulated and saved, and how much memory that takes. It travels to the workers."""

    @property
    def uses_qr(self) -> bool:
        """Whether it keeps the R of Z = QR, and not ZᵀZ."""
        return False

    @abstractmethod
    def in_qr_form(self, features: FeatureMap, targets: int) -> "Structure | None":
        """The structure that takes over when the Gram form loses the answer; None if none can."""

    @abstractmethod
    def accumulator(self, like: Tile) -> Accumulator:
        """What sums tiles that have the columns of this one."""

    @abstractmethod
    def saved(self, statistic: Any, features: FeatureMap) -> Any:
        """A partition's statistic as plain values, with its columns named so that a later map can place them."""

    @abstractmethod
    def restored(self, tree: Any, features: FeatureMap, targets: int) -> Any:
        """A saved statistic in the columns of this map; None if the map lacks one of its features."""

    @abstractmethod
    def checked_memory(
        self, read_bytes: int, spec: ModelSpec, features: FeatureMap, partitions: int, limits: Limits
    ) -> Projection:
        """The memory that a fit will need. Refuses one that needs more than the limits."""


class _KernelAccumulator:
    """A kernel, with a count of the rows that it has taken in and their log|C|."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._rows = 0
        self._log_det = 0.0

    def add(self, piece: Whitened) -> None:
        self._kernel.add(piece.tile[:])  # which is contiguous
        self._rows += piece.tile.rows
        if piece.log_variances is not None:
            self._log_det += float(piece.log_variances.sum())

    def statistic(self) -> Statistic:
        return self._kernel.statistic(self._rows, self._log_det)


@dataclass(frozen=True, kw_only=True)
class PooledStructure(Structure, Generic[P]):
    """The structure of one model of all the rows, which the client solves.

    The `Covariance` of the posterior that it solves for gives the variance of rows, or of their sums.
    `remark` is a sentence that a refusal for lack of memory adds, to say why this structure was chosen.
    """

    remark: str = ""

    @abstractmethod
    def kernel(self, like: Tile) -> Kernel:
        """The arithmetic that sums tiles with the columns of this one."""

    def accumulator(self, like: Tile) -> Accumulator:
        return _KernelAccumulator(self.kernel(like))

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

    def checked_memory(
        self, read_bytes: int, spec: ModelSpec, features: FeatureMap, partitions: int, limits: Limits
    ) -> Projection:
        targets = len(spec.target)
        sizes = self.dense_size(features, targets), self.sparse_bytes(features, targets)
        projection = replace(projected(read_bytes, spec, *sizes, partitions), remark=self.remark)
        projection.refuse_beyond(limits)
        return projection

    def dense_size(self, features: FeatureMap, targets: int) -> int:
        """How many columns of Z lie in the statistic's dense block."""
        return features.size + targets

    def sparse_bytes(self, features: FeatureMap, targets: int) -> int:
        """The client's memory for all but the dense block. A worker needs half as much."""
        return 0
