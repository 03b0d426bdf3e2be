"""What a noise model must do. Σe = σ²C: a whitener applies C^(-1/2), and σ² is known or estimated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from blr_dask.core.block import FOLD, Block, Flags, Floats
from blr_dask.core.solve.posterior import Posterior
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.core.statistics.tile import Tile
from blr_dask.features.base import State, Term
from blr_dask.features.map import FeatureMap
from blr_dask.spec import Spec

T = TypeVar("T")
Variances = Callable[[Block], Floats]  # the diagonal of C at a block's rows: (targets or 1, rows or 1)
Edges = dict[str, Any]  # JSON values, and under "rows" an array of rows of [Φ | t]


@dataclass(frozen=True)
class Whitened:
    """Rows for the statistic named `key`, with each one's fold and its share of log|C|."""

    tile: Tile
    folds: Floats | None
    log_variances: Floats | None = None
    key: str = ""


class Whitener:
    """Leaves rows as they are. Each partition gets its own copy, which sees the rows in order.

    Partitions and tiles start at multiples of `stride` source rows.
    """

    stride = 1

    def identity(self) -> Any:
        """Equal for whiteners that give the same statistics."""
        return None

    def key_for(self, target: int) -> str:
        return ""

    def marked(self, block: Block) -> Block:
        """Sees each block before any row is dropped, and may add columns to it."""
        return block

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        yield Whitened(tile, block.numbers.get(FOLD))

    def edges(self) -> Edges | None:
        """What the partition's neighbours need from it, once it has been read."""
        return None

    def joined(self, left: Edges, right: Edges) -> tuple[Edges, list[Whitened]]:
        """The edges of two adjacent runs as one, and the rows that can now be whitened."""
        raise NotImplementedError

    def closed(self, edges: Edges) -> list[Whitened]:
        """The rows still waiting at the edges of the whole table."""
        raise NotImplementedError


class Trial(Protocol):
    """Passes over the training rows, for a noise model that must be estimated before the final one."""

    @property
    def features(self) -> FeatureMap: ...

    @property
    def target_shifts(self) -> Floats: ...

    @property
    def is_root(self) -> bool:
        """Whether the fit has taken the square-root form."""

    def run(
        self, whitener: Whitener, is_root: bool = False
    ) -> tuple[Mapping[str, Statistic], Mapping[str, Sequence[float]]]:
        """By key: the statistic of all folds, and the range of the log variances."""

    def leaves_gram(self, statistic: Statistic, variance: float | None) -> bool:
        """Take the square-root form from now on, if this Gram statistic loses the answer."""

    def fit(self, whitener: Whitener, variance: float | None) -> Sequence[Posterior]:
        """Each target's posterior, given σ² or estimating it."""

    def log_evidence(self, statistic: Statistic, variance: float | None) -> float:
        """Summed over the targets."""

    def on_sample(self, work: "Callable[[Trial], T]") -> T:
        """Run `work` on a worker, with a trial that has only the survey's sample of the rows."""


class Noise(Spec):
    """`sample_rows` is how large a sample `learn` wants; `copies` how many statistics a pass may hold."""

    sample_rows: ClassVar[int] = 0

    @property
    def numbers(self) -> tuple[str, ...]:
        """Columns that it reads, to fit and to predict."""
        return ()

    @property
    def levels(self) -> tuple[str, ...]:
        return ()

    @property
    def ordering(self) -> tuple[str, ...]:
        """Categorical columns that only the fit reads."""
        return ()

    @property
    def terms(self) -> tuple[Term, ...]:
        """Terms of its own, whose states `learn` is given."""
        return ()

    @property
    def known_variance(self) -> float | None:
        return 1.0

    @property
    def stride(self) -> int:
        return 1

    @property
    def passes(self) -> int:
        """How many passes `learn` usually makes."""
        return 0

    def copies(self, targets: int) -> int:
        return 1

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        return self

    def check(self, rows: int) -> list[str]:
        """Refuse a table of this many rows, or return warnings about it."""
        return []

    def faults(self, block: Block) -> Iterator[tuple[str, Flags, str]]:
        """A column, its rows that are not allowed, and why."""
        return iter(())

    def weightless(self, block: Block) -> Flags | None:
        """Rows that count for nothing."""
        return None

    def learn(self, trial: Trial, term_states: list[State]) -> State:
        """The state's "figures" go to the summary, and its "warnings" to the user."""
        return {}

    def doubts(self, posterior: Posterior) -> tuple[str, ...]:
        """Warnings that the final fit raises about this noise."""
        return ()

    def whitener(self, state: State) -> Whitener:
        return Whitener()

    def variances(self, state: State) -> Variances:
        return _unit


def _unit(block: Block) -> Floats:
    return np.ones((1, 1))
