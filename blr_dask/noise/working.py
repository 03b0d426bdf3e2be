"""The working response and weights of iteratively reweighted least squares (IRLS), as a noise model.

About a linear predictor η, a row's log likelihood is approximately that of a normal target η + score/W with
the variance dispersion/W, where W is its Fisher information. So a round of IRLS is an ordinary weighted pass,
and a partition's statistic is a quadratic expansion of its log likelihood, which merges like any other.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats
from blr_dask.families import AnyFamily, Family
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import Tiler
from blr_dask.noise.base import Noise, Whitened, Whitener
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.statistics.tile import Tile

_FAR = 0.75  # a change in a log or in log odds, past which a row's expansion is in doubt
_START_ROWS = 2**16
_OVERDISPERSED = 1.5  # mean squared Pearson residual


class StepSums(NamedTuple):
    """How the last step moved the rows' η: sums weighted by W, and a count of the rows that moved `far`."""

    weight: float = 0.0
    squares: float = 0.0
    earlier_squares: float = 0.0
    product_with_earlier: float = 0.0
    far: float = 0.0


class FitSums(NamedTuple):
    """Weighted sums over the rows. The `deviance` lacks the working residuals' squares, which the solver has."""

    rows: float
    weight: float
    exposure: float
    information: float
    target: float
    target_squares: float
    error_squares: float
    deviance: float


@dataclass(frozen=True)
class IrlsStep:
    """A move of each target's η, by a `share` of the way to a fit's. An earlier night's has its own `features`."""

    predictors: Sequence[Predictor]
    share: float = 1.0
    features: FeatureMap | None = None

    def linear(self, target: int, tile: Tile, block: Block) -> Floats:
        """The fit's η at a block's rows, which have this tile."""
        own = Tiler(self.features)(self.features.encoded(block)) if self.features else tile
        return self.predictors[target].mean(own)


@dataclass(frozen=True)
class WorkingWhitener(Whitener):
    """Expands each target's log likelihood about the η to which the `steps` lead.

    The first step is taken in full, and the later ones only as far as each row can trust them. Where they
    lead nowhere, a row starts near its own target. `stamp` names this expansion, and `kept` maps the keys of partitions
    whose earlier expansion is still in use to those under which it is saved.
    """

    noise: "WorkingNoise"
    families: Sequence[Family] = ()
    shifts: Sequence[float] = ()
    typical: Sequence[float] = ()
    steps: Sequence[IrlsStep] = ()
    finds_mode: bool = False
    stamp: str = ""
    kept: Mapping[str, str] = field(default_factory=dict)

    def key_for(self, target: int) -> str:
        return str(target)

    def saved_as(self, key: str) -> str:
        return self.kept.get(key) or f"{key[:16]}{self.stamp[:16]}"

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        exposure = self.noise.exposures(block)
        weight = self.noise.weights(block)
        for target, family in enumerate(self.families):
            observed = block.numbers[self.noise.targets[target]]
            linear, moves = self._walked(target, tile, block)
            if (is_unfitted := np.isnan(linear)).any():
                linear = np.where(is_unfitted, family.start(observed, exposure, self.typical[target]), linear)
            score, information = family.scoring(observed, linear, exposure)
            if self.finds_mode:
                information = family.safer_weights(observed, linear)
            residual = score / information
            information = information * weight
            root = np.sqrt(information)
            working = tile.scaled(root)
            working.dense[target - len(self.families)] = root * (linear + residual - self.shifts[target])
            totals = {}
            if moves:  # otherwise this round cannot be the last
                mean = family.mean(linear, exposure)
                shifted = observed - self.shifts[target]
                fit = FitSums(
                    rows=block.rows,
                    weight=weight.sum(),
                    exposure=np.dot(weight, exposure),
                    information=information.sum(),
                    target=np.dot(weight, shifted),
                    target_squares=np.dot(weight, shifted**2),
                    error_squares=np.dot(weight, (observed - mean) ** 2),
                    deviance=np.dot(weight, family.deviance(observed, mean, exposure))
                    - np.dot(information, residual**2),
                )
                totals[f"fit {target}"] = np.array(fit)
                totals[f"step {target} {self.stamp}"] = np.array(_step_sums(information, moves, family))
            yield Whitened(working, block.folds, key=str(target), totals=totals)

    def _walked(self, target: int, tile: Tile, block: Block) -> tuple[Floats, list[Floats]]:
        """The η at the end of the steps, or NaN, and the move that each one after the first asked for."""
        if not self.steps:
            return np.full(block.rows, np.nan), []
        family = self.families[target]
        linear = self.steps[0].linear(target, tile, block)
        moves = []
        for step in self.steps[1:]:
            move = step.linear(target, tile, block) - linear
            is_short = np.abs(move).max() <= 1
            linear = linear + step.share * (move if is_short else family.trusted(linear, move))
            moves.append(move)
        return linear, moves


def _step_sums(information: Floats, moves: Sequence[Floats], family: Family) -> StepSums:
    last = moves[-1]
    sums = StepSums(weight=information.sum(), squares=np.dot(information, last**2))
    if family.link == "identity":  # whose η is in units of one row's deviation
        sums = sums._replace(weight=len(last))
    else:
        sums = sums._replace(far=float(np.count_nonzero(np.abs(last) > _FAR)))
    if len(moves) == 1:
        return sums
    earlier = information * moves[-2]
    return sums._replace(
        earlier_squares=np.dot(earlier, moves[-2]), product_with_earlier=np.dot(earlier, last)
    )


class WorkingNoise(Noise):
    """What stands for the noise when a `family` is not normal. `exposure` and `weight` name columns."""

    family: AnyFamily
    targets: tuple[str, ...]
    exposure: str | None = None
    weight: str | None = None

    @property
    def sample_rows(self) -> int:
        return self.family.shape_rows if self.family.free_shapes else _START_ROWS

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for name in (self.exposure, self.weight) if name)

    @property
    def known_variance(self) -> float | None:
        return self.family.known_dispersion

    @property
    def passes(self) -> int:
        return 2

    def copies(self, targets: int) -> int:
        return targets

    def exposures(self, block: Block) -> Floats:
        """Each row's exposure."""
        return block.numbers[self.exposure] if self.exposure else np.ones(block.rows)

    def weights(self, block: Block) -> Floats:
        """Each row's weight."""
        return block.numbers[self.weight] if self.weight else np.ones(block.rows)

    def faults(self, block: Block) -> Iterator[tuple[str, Flags, str]]:
        for name, what in ((self.exposure, "an exposure"), (self.weight, "a weight")):
            if name:
                yield name, block.numbers[name] < 0, f"{what} must not be negative"
        for name in self.targets:
            if name in block.numbers:  # rows to predict have none
                if self.exposure and self.family.link == "log":  # which may only stand in for `auto`'s choice
                    remedy = "Correct it, leave it out with `where`, or drop `exposure`"
                    yield name, block.numbers[name] < 0, f"an `exposure` allows no target below 0. {remedy}"
                for rows, reason in self.family.faults(block.numbers[name], self.exposures(block)):
                    yield name, rows, reason

    def weightless(self, block: Block) -> Flags | None:
        if not (self.exposure or self.weight):
            return None
        return (self.exposures(block) == 0) | (self.weights(block) == 0)

    def doubts(self, posterior: Posterior) -> tuple[str, ...]:
        remedies = {"poisson": "Use `family: negative_binomial`"}
        if self.exposure:
            remedies["binomial"] = "Add terms for what the trials of a row share"
        ratio = posterior.figures["noise_variance_ml"]
        if self.weight or self.family.name not in remedies or ratio < _OVERDISPERSED:
            return ()
        return (
            f"The target varies {ratio:.3g} times as much as `family: {self.family.name}` allows, so intervals and "
            f"`model` standard errors are too narrow. {remedies[self.family.name]}.",
        )

    def whitener(self, state: State) -> Whitener:
        """One that can only name what an earlier fit saved."""
        return WorkingWhitener(self, kept={each["key"]: each["saved_as"] for each in state["expansions"]})
