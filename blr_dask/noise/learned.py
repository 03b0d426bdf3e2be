"""Noise whose log variance η = ψ(a)ᵀg is learned, with a feature map ψ of its own.

Rounds alternate a weighted fit of the mean with a Fisher scoring step for g, which regresses η + u − 1 on ψ
under the evidence prior; u = (r² + model variance)·e^(−η). The model variance keeps a rare level, whose few
residuals are near zero, from being taken for a quiet one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.base import State, Term
from blr_dask.features.map import FeatureMap
from blr_dask.features.novelty import novelties
from blr_dask.features.registry import Terms
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.noise.base import (
    MeanFit,
    MeanModel,
    Measured,
    Noise,
    NoiseEstimate,
    Settled,
    Whitened,
    Whitener,
)
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.solvers.priors import Evidence
from blr_dask.solvers.problem import problems
from blr_dask.solvers.surface import MANY_WEIGHTS
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

MOST_ROUNDS = 12
_LARGEST_RATIO = 25.0  # a residual past five deviations counts as five, so one outlier cannot widen a region
_MARGIN = 2.0  # how far η may go beyond the range that it took on the training rows
_SETTLED = 0.1  # a scoring step of this size leaves an error near its square
_AMPLE_ROWS = 50  # for each weight. With more, the sample's mean hardly depends on how its rows are weighted
_LOCAL_STEP = 0.25  # the size given to a step that moves only a few rows far
_ROUNDS_A_MEAN = 4  # while only a few rows move
_HEAVY_TAILED = 1.5  # mean r²/σ²
_MEAN_LOG_CHI_SQUARE = -1.2704


@dataclass(frozen=True)
class LogVariance:
    """The function η. `weights` is (targets, features), and `bounds` (targets, 2) its lowest and highest.

    `priors` are each target's prior factor of the weights, once they are final.
    """

    features: FeatureMap
    weights: Floats
    bounds: Floats
    priors: Sequence[csr_array] = ()

    def of_tile(self, tile: Tile, encoded: Block, target: int) -> Floats:
        logs = tile.times(np.pad(self.weights[target], (0, tile.size - self.features.size)))
        for novelty in novelties(self.features, encoded) if self.priors else ():
            logs[novelty.rows] += novelty.variance(self.priors[target]) / 2  # the mean of a lognormal
        return np.clip(logs, *self.bounds[target])

    def __call__(self, block: Block) -> Floats:
        """The variances, (targets, rows)."""
        tiler = Tiler(self.features)
        encoded = self.features.encoded(block)
        result = np.empty((len(self.weights), block.rows))
        step = tile_rows(tiler.width)
        for start in range(0, block.rows, step):
            tile = tiler(rows := encoded[start : start + step])
            for target, row in enumerate(result):
                row[start : start + step] = self.of_tile(tile, rows, target)
        return np.exp(result)

    def identity(self) -> Any:
        return [self.features.states, self.features.identity(), self.weights, self.bounds, self.priors]


class _TargetWhitener(Whitener):
    """The whitener of learned noise. Each target has its own weights, and so its own statistic."""

    def __init__(self, current: LogVariance) -> None:
        self.current = current
        self.own_features = current.features
        self.tiler: Tiler | None = None

    def identity(self) -> Any:
        return self.current.identity()

    def key_for(self, target: int) -> str:
        return str(target)

    def own_tile(self, tile: Tile, block: Block) -> tuple[Tile, Block]:
        """[ψ | a spare column], and the rows in ψ's numbering of levels."""
        if self.shares_tiles:
            size = self.current.features.size + 1
            is_kept = tile.columns < size
            return replace(tile, size=size, columns=tile.columns[is_kept], dense=tile.dense[is_kept]), block
        self.tiler = self.tiler or Tiler(self.current.features, 1)
        encoded = self.current.features.encoded(block)
        return self.tiler(encoded, [np.zeros(block.rows)]), encoded

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        own, encoded = self.own_tile(tile, block)
        for target in range(len(self.current.weights)):
            logs = self.current.of_tile(own, encoded, target)
            yield Whitened(tile.scaled(np.exp(-logs / 2)), block.folds, logs, str(target))


class _ScoringWhitener(_TargetWhitener):
    """Yields [ψ | working response]. A `rough` step regresses log r², which is right from any start."""

    def __init__(
        self, current: LogVariance, mean: MeanModel, fits: Sequence[Posterior], floors: Floats, rough: bool
    ) -> None:
        super().__init__(current)
        self.shifts = mean.target_shifts
        self.floors = floors
        self.rough = rough
        self.predictors = [
            Predictor(fit, mean.features.slots > 0, len(fits), fitted_rows=True) for fit in fits
        ]
        self.means = [fit.mean for fit in fits]

    def identity(self) -> Any:
        return ["scoring", self.current.identity(), self.means, self.floors, self.rough]

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        own, encoded = self.own_tile(tile, block)
        for target, predictor in enumerate(self.predictors):
            residual = tile.dense[target - len(self.predictors)] - (
                predictor.mean(tile) - self.shifts[target]
            )
            squares = residual**2 + np.nan_to_num(predictor.variance(tile)) + self.floors[target]
            if self.rough:
                reached = own.dense[-1] = np.log(squares) - _MEAN_LOG_CHI_SQUARE
            else:
                reached = self.current.of_tile(own, encoded, target)
                own.dense[-1] = reached + np.minimum(squares * np.exp(-reached), _LARGEST_RATIO) - 1
            yield Whitened(own, None, reached, str(target))


@dataclass(frozen=True)
class _ScoringStage:
    """Rounds that go on until η moves by less than `tolerance`, as a root mean square."""

    on_sample: bool
    tolerance: float
    rough: bool = False


_STAGES = (_ScoringStage(True, 1.5, rough=True), _ScoringStage(True, 0.2), _ScoringStage(False, _SETTLED))


@dataclass(frozen=True)
class _ScoringRounds(NoiseEstimate):
    """The log variance after some scoring steps. Its first weights come from a fit with constant noise."""

    mean: MeanModel
    current: LogVariance
    fits: Sequence[Posterior] = ()
    floors: Floats | None = None
    searches: Sequence[Posterior | None] = ()
    stages: tuple[_ScoringStage, ...] = _STAGES
    rounds: int = 0
    keeps_mean: bool = False

    @property
    def state(self) -> None:
        return None

    @property
    def on_sample(self) -> bool:
        return self.stages[0].on_sample

    def weighting(self) -> tuple[Whitener, float | None] | None:
        if self.keeps_mean:
            return None
        return (Whitener(), None) if self.floors is None else (_TargetWhitener(self.current), 1.0)

    def given(self, fit: MeanFit) -> "_ScoringRounds":
        fits = fit.posteriors
        if self.floors is not None:
            return replace(self, fits=fits)
        variances = np.nan_to_num([each.noise_variance for each in fits], nan=1.0)
        floors = np.maximum(1e-12 * variances, 1e-100)
        start = np.log(np.maximum(variances, floors))
        features = self.current.features
        current = LogVariance(
            features, np.outer(start, np.eye(1, features.size)), np.column_stack([start, start])
        )
        return replace(self, current=current, fits=fits, floors=floors, searches=[None] * len(fits))

    def whitener(self, uses_qr: bool) -> Whitener:
        assert self.floors is not None
        return _ScoringWhitener(self.current, self.mean, self.fits, self.floors, self.stages[0].rough)

    def concluded(self, measured: Measured) -> NoiseEstimate:
        assert self.floors is not None
        searches, steps, sizes = zip(
            *(self._step(measured.statistics[str(t)], t) for t in range(len(self.fits))), strict=True
        )
        reached = np.array([measured.reached[str(t)] for t in range(len(self.fits))])
        bounds = np.maximum(reached + np.array([-_MARGIN, _MARGIN]), np.log(self.floors)[:, None])
        current = replace(self.current, weights=self.current.weights + steps, bounds=bounds)
        stepped = replace(self, current=current, searches=searches, rounds=self.rounds + 1)
        has_settled = max(sizes) < self.stages[0].tolerance
        if not has_settled and stepped.rounds < MOST_ROUNDS:
            is_sure = measured.statistics["0"].rows > _AMPLE_ROWS * self.mean.features.size
            is_costly = self.mean.features.size > MANY_WEIGHTS
            can_wait = is_costly and max(sizes) <= _LOCAL_STEP and stepped.rounds % _ROUNDS_A_MEAN > 0
            keeps_mean = can_wait or (is_sure and self.on_sample and not self.stages[0].rough)
            return replace(stepped, keeps_mean=keeps_mean)
        if len(self.stages) > 1:
            return replace(stepped, stages=self.stages[1:], rounds=0, keeps_mean=False)
        return Settled(stepped._final_state(has_settled))

    def _step(self, statistic: Statistic, target: int) -> tuple[Posterior, Floats, float]:
        """The regression of the working response, the step to take towards it, and that step's size."""
        features = self.current.features
        (problem,) = problems(statistic, True, None, np.zeros(1))
        prior = Evidence().rough() if self.on_sample else Evidence()
        found = prior.limited(0.0).solve(problem, features.structure, (), self.searches[target])
        step = found.mean - self.current.weights[target]
        gram = statistic.matrix[:-1, :-1]
        size = np.sqrt(max(step @ gram @ step, 0.0) / statistic.rows)
        if self.stages[0].rough:
            return found, step, size
        # Scoring overshoots upwards, since u − 1 stands in for log u: temper each local weight, then the whole.
        local = ~features.dense
        significant = local & (np.abs(step) > 0.3) & (step**2 * np.diag(gram) > 50)
        tempered = np.where(local, np.arcsinh(step), step)
        tempered[0] += (step - tempered) @ gram[0] / statistic.rows
        return found, tempered / max(size, 1.0), max(size, _LOCAL_STEP * significant.any())

    def _final_state(self, has_settled: bool) -> State:
        unsettled = (
            f"The learned noise had not settled after {MOST_ROUNDS} rounds. Check the coverage by "
            "segment, and give `noise.features` fewer or smoother terms."
        )
        return {
            "terms": self.current.features.states,
            "keeps_missing": self.current.features.keeps_missing,
            "weights": self.current.weights,
            "bounds": self.current.bounds,
            "priors": [each.level_prior.factor for each in self.searches if each and each.level_prior],
            "warnings": [] if has_settled else [unsettled],
        }


class LearnedNoise(Noise):
    """Independent noise whose log variance is linear in `features` and an intercept."""

    kind: Literal["learned"] = "learned"
    features: Terms = Field(min_length=1)

    @property
    def sample_rows(self) -> int:
        return 50_000

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for term in self.features for name in term.numbers)

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(name for term in self.features for name in term.levels)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.features

    @property
    def passes(self) -> int:
        return 2

    def copies(self, targets: int) -> int:
        return 2 * targets

    def expanded(self, groups: Mapping[str, tuple[str, ...]]) -> Self:
        return self.model_copy(update={"features": tuple(term.expanded(groups) for term in self.features)})

    def estimate(self, mean: MeanModel, own: FeatureMap) -> NoiseEstimate:
        return _ScoringRounds(
            mean, LogVariance(own, weights=np.empty((0, own.size)), bounds=np.empty((0, 2)))
        )

    def doubts(self, posterior: Posterior) -> tuple[str, ...]:
        if (ratio := posterior.figures["noise_variance_ml"]) < _HEAVY_TAILED:
            return ()
        return (
            f"Squared residuals average {ratio:.3g} times the learned variance, so the intervals may be too "
            "narrow. If the target has outliers or heavy tails, remove the outliers or use `intervals: "
            "calibrated`.",
        )

    def whitener(self, state: State) -> Whitener:
        return _TargetWhitener(self.variances(state))

    def variances(self, state: State) -> LogVariance:
        features = FeatureMap(self.features, state["terms"], True, state.get("keeps_missing", False))
        return LogVariance(features, state["weights"], state["bounds"], state["priors"])
