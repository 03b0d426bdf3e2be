"""What a noise model must do. Σe = σ²C: a whitener applies C^(-1/2), and σ² is known or estimated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.features.base import State, Term
from blr_dask.features.map import FeatureMap
from blr_dask.noise.packed_tiles import TileBoundary
from blr_dask.solvers.posterior import Posterior
from blr_dask.spec import Spec
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

Variances = Callable[[Block], Floats]  # the diagonal of C at a block's rows: (targets or 1, rows or 1)


@dataclass(frozen=True)
class Whitened:
    """Rows for the statistic named `key`, with each one's fold and its share of log|C|.

    Its `totals` are any other sums over these rows, which the pass adds up by name.
    """

    tile: Tile
    folds: Integers | None
    log_variances: Floats | None = None
    key: str = ""
    totals: Mapping[str, Floats] = field(default_factory=dict)


class Whitener:
    """What applies C^(-1/2); this one leaves rows as they are. Each partition's copy sees its rows in order.

    Partitions and tiles start at multiples of `stride` source rows. If it needs `own_features`, and they are the
    mean's, the pass sets `shares_tiles`.
    """

    stride = 1
    own_features: FeatureMap | None = None
    shares_tiles = False

    def identity(self) -> Any:
        """Equal for whiteners that give the same statistics."""
        return None

    def key_for(self, target: int) -> str:
        """The key of the statistic that holds this target."""
        return ""

    def saved_as(self, key: str) -> str:
        """The name under which to save the statistics of the partition that has this key."""
        return key

    def marked(self, block: Block) -> Block:
        """Sees each block before any row is dropped, so that it can count the steps of each series."""
        return block

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        """The block's tile, whitened, for each statistic."""
        yield Whitened(tile, block.folds)

    def boundary(self) -> TileBoundary | None:
        """The rows that the partition's neighbours need from it, once it has been read."""
        return None

    def joined(self, left: TileBoundary, right: TileBoundary) -> tuple[TileBoundary, Iterator[Whitened]]:
        """The boundary of two adjacent runs as one, and the rows that can now be whitened."""
        raise NotImplementedError

    def closed(self, whole: TileBoundary) -> Iterator[Whitened]:
        """The rows that still wait at the boundary of the whole table."""
        raise NotImplementedError


@dataclass(frozen=True)
class Measured:
    """What a pass yields to a noise estimate, by the whitener's key.

    `reached` has the range of the log variances. `log_evidence` solves a statistic under the job's prior.
    """

    statistics: Mapping[str, Statistic]
    reached: Mapping[str, Sequence[float]]
    log_evidence: Callable[[Statistic, float | None], float]


@dataclass(frozen=True)
class MeanFit:
    """What a weighted fit yields to a noise estimate: each target's posterior, and the whitener's totals.

    Under `per` it has the models of the `groups` instead.
    """

    posteriors: Sequence[Posterior]
    totals: Mapping[str, Floats]
    groups: object = None


class NoiseEstimate:
    """The row weights of a fit on their way to being final, by iteratively reweighted least squares (IRLS).

    In each round the mean is fitted, if `weighting` says how, and the estimate is `given` that fit. Then, if it
    `measures`, the rows are accumulated under `whitener`, and `concluded` gives the next estimate. Rounds
    `on_sample` see only the survey's sample. They end when `state` is set: its "figures" go to the summary, and
    its "warnings" to the user. Where `given` sets it, the fit that was given is the model's.
    """

    @property
    def state(self) -> State | None:
        raise NotImplementedError

    @property
    def on_sample(self) -> bool:
        return False

    @property
    def measures(self) -> bool:
        """Whether a round has a pass of its own, besides any fit of the mean."""
        return True

    @property
    def may_be_last(self) -> bool:
        """Whether the round's fit of the mean can turn out to be the model's. Any other takes less care."""
        return not self.measures

    @property
    def follows_solver(self) -> bool:
        """Whether the round's statistics take the fit's square-root form, when it has that."""
        return False

    def weighting(self) -> tuple[Whitener, float | None] | None:
        """The whitener and the known σ² under which to fit the mean first."""
        return None

    def given(self, fit: MeanFit) -> "NoiseEstimate":
        """The estimate once it has each target's fitted mean."""
        return self

    def whitener(self, uses_qr: bool) -> Whitener:
        """What the round accumulates."""
        raise NotImplementedError

    def typical(self, measured: Measured) -> Statistic:
        """If it `follows_solver`, a statistic that shows whether the Gram form keeps the answer."""
        raise NotImplementedError

    def concluded(self, measured: Measured) -> "NoiseEstimate":
        """The estimate for the next round."""
        raise NotImplementedError


class Settled(NoiseEstimate):
    """An estimate that needs no more rounds."""

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def state(self) -> State:
        return self._state


@dataclass(frozen=True)
class Shape:
    """The lengths of a source's dimensions, and which of them hold dates."""

    sizes: Mapping[str, int]
    dates: tuple[str, ...] = ()


@dataclass(frozen=True)
class MeanModel:
    """The features of the mean, what was taken from each target before it was accumulated, and the source's shape."""

    features: FeatureMap
    target_shifts: Floats
    shape: Shape


class Noise(Spec):
    """A noise model, as a job names it."""

    is_correlated: ClassVar[bool] = False
    whitens: ClassVar[bool] = True  # whether its whitener changes the rows

    @property
    def sample_rows(self) -> int:
        """How large a sample its estimate wants."""
        return 0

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
        """Terms of its own, which the survey places along with the mean's."""
        return ()

    @property
    def known_variance(self) -> float | None:
        """σ², or None if the fit estimates it."""
        return 1.0

    @property
    def stride(self) -> int:
        """Partitions start at multiples of this many source rows."""
        return 1

    @property
    def passes(self) -> int:
        """How many passes its estimate usually takes."""
        return 0

    def copies(self, targets: int) -> int:
        """How many statistics a pass may hold."""
        return 1

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        """With each (row, column) variable replaced by its columns."""
        return self

    def check(self, sizes: Mapping[str, int]) -> list[str]:
        """Refuse a table with these dimensions, or return warnings about it."""
        return []

    def suits(self, state: State, shape: Shape) -> bool:
        """Whether an earlier fit's state applies to a source of this shape."""
        return True

    def faults(self, block: Block) -> Iterator[tuple[str, Flags, str]]:
        """A column, its rows that are not allowed, and why."""
        return iter(())

    def weightless(self, block: Block) -> Flags | None:
        """Rows that count for nothing."""
        return None

    def estimate(self, mean: MeanModel, own: FeatureMap) -> NoiseEstimate:
        """The first estimate of its parameters. `own` is the map of its own terms."""
        return Settled({})

    def doubts(self, posterior: Posterior) -> tuple[str, ...]:
        """Warnings that the final fit raises about this noise."""
        return ()

    def whitener(self, state: State) -> Whitener:
        """What applies C^(-1/2) to the rows of a fit."""
        return Whitener()

    def variances(self, state: State) -> Variances:
        """What gives the diagonal of C at new rows."""
        return _unit


def _unit(block: Block) -> Floats:
    return np.ones((1, 1))
