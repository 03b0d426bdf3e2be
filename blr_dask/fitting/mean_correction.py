"""The regression that makes the means add up to the total, under a transform or Student's t.

Back-transforming gives the mean e^(η + σ²/2) only if the noise is normal with the variance σ². Skewed noise, or
a spread that differs between segments, makes it too high for some rows and too low for others. So the ratio of
each target to that mean is regressed on the same features, by IRLS with a log link and the evidence prior. The
first round only tests whether there is anything to correct, and is usually the last.

Likewise, the centre of Student's t is the mean only if the noise is symmetric. Its residuals need that one round.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.families import StudentT
from blr_dask.features import Drift, Product
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.fitted import Fitted
from blr_dask.fitting.accumulate import Accumulation
from blr_dask.fitting.passes import Passes
from blr_dask.fitting.structures.choice import chosen_structure
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.noise.base import MeanFit, NoiseEstimate, Settled, Variances, Whitened, Whitener
from blr_dask.noise.working import IrlsStep
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.solvers.priors import Evidence
from blr_dask.statistics.tile import Tile

_MOST_ROUNDS = 8
_NEGLIGIBLE = 0.01  # a root mean square of the log of the correction
_SETTLED = 0.03  # a step of that size, which leaves an error near its square
_BEYOND_CHANCE = 15.0  # χ², over twice the degrees of freedom
_POWER = 1.25
_FEW_FEATURES = 400  # a larger model is corrected by its main effects alone, which are quick to solve
_GROWTH = 4  # of the rows, after which an update estimates it again


@dataclass(frozen=True)
class _RatioWhitener(Whitener):
    """The working response of the ratios, about the `weights` (targets, features) of the log of the correction.

    Rows count as under a Tweedie of _POWER. That is near the Poisson, whose fitted totals match exactly, and
    neglects small rows less. No ratio counts for more than `largest`. If it `is_test`, rows count equally, as
    lognormal noise would have them. The part of a ratio that is linear in the residual is then left out too,
    since the fit of the logs has judged that.
    """

    model: IrlsStep
    centres: Floats
    noise_scales: Floats
    variances: Variances
    largest: float
    weights: Floats
    is_test: bool

    def key_for(self, target: int) -> str:
        return str(target)

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        count = len(self.weights)
        power = 0.0 if self.is_test else 2 - _POWER
        noise = np.broadcast_to(self.noise_scales[:, None] * self.variances(block), (count, block.rows))
        for target in range(count):
            linear = self.model.linear(target, tile, block)
            residual = tile.dense[target - count] - linear
            correction = tile.times(np.pad(self.weights[target], (0, count)))
            lift = noise[target] / 2 + correction
            ratio = np.exp(np.minimum(residual - lift, np.log(self.largest)))
            step = ratio - 1 - self.is_test * residual
            root = np.exp(np.clip(linear + lift - self.centres[target], -30, 30) * power / 2)
            working = tile.scaled(root)
            working.dense[target - count] = root * (correction + step)
            totals = {str(target): np.array([root @ root, root**2 @ step**2])}
            yield Whitened(working, None, key=str(target), totals=totals)


@dataclass(frozen=True)
class _ResidualWhitener(Whitener):
    """The residuals in units of each target's scale. None counts for more than `largest`."""

    model: IrlsStep
    scales: Floats
    largest: float

    def key_for(self, target: int) -> str:
        return str(target)

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        for target, scale in enumerate(self.scales):
            column = target - len(self.scales)
            residual = (tile.dense[column] - self.model.linear(target, tile, block)) / scale
            working = tile.scaled(np.ones(1))
            working.dense[column] = residual = np.clip(residual, -self.largest, self.largest)
            totals = {str(target): np.array([tile.rows, residual @ residual])}
            yield Whitened(working, None, key=str(target), totals=totals)


@dataclass(frozen=True)
class CorrectionRounds(NoiseEstimate):
    """The correction on its way to being final, for a `fitted` model whose features lie at these `places`."""

    working: _RatioWhitener | _ResidualWhitener
    fitted: Fitted
    places: Integers
    rounds: int = 0

    @staticmethod
    def first(fitted: Fitted, places: Integers) -> "CorrectionRounds":
        """The round that tests the mean of this model."""
        posteriors = fitted.posteriors
        rows = fitted.counts.rows
        predictors = [Predictor(each.without_covariance(), False) for each in posteriors]
        model = IrlsStep(predictors, features=fitted.features)
        largest = 4 * np.sqrt(rows)
        if not fitted.spec.transform:
            units = np.array([each["scale"] for each in map(dict, fitted.families)])
            return CorrectionRounds(_ResidualWhitener(model, units, largest), fitted, places)
        # A fitted row's residual is smaller than a new row's noise, by its leverage.
        scales = [each.noise_variance * (1 - each.figures["effective_dof"] / rows) for each in posteriors]
        ratios = _RatioWhitener(
            model=model,
            centres=fitted.centres,
            noise_scales=np.array(scales),
            variances=fitted.spec.noise.variances(fitted.noise_state),
            largest=largest,
            weights=np.zeros((len(posteriors), len(places))),
            is_test=True,
        )
        return CorrectionRounds(ratios, fitted, places)

    @property
    def state(self) -> None:
        return None

    @property
    def measures(self) -> bool:
        return False

    def weighting(self) -> tuple[Whitener, float | None]:
        return self.working, None

    def given(self, fit: MeanFit) -> NoiseEstimate:
        """The next round, or the end. What a step takes off the squared working residuals measures its size."""
        rows = self.fitted.counts.rows
        weight, squares = np.array([fit.totals[str(each)] for each in range(len(fit.posteriors))]).T
        gains = squares - np.array([each.figures["noise_variance_ml"] for each in fit.posteriors]) * rows
        sizes = np.sqrt(np.abs(gains) / weight)
        if not self.rounds and not any(map(_is_needed, fit.posteriors, gains, sizes)):
            return Settled({"rows": rows, "weights": None})
        means = np.array([each.mean for each in fit.posteriors])
        if isinstance(self.working, _ResidualWhitener):
            return self._settled(means * self.working.scales[:, None])
        steps = means - self.working.weights
        weights = self.working.weights + np.arcsinh(steps)  # scoring overshoots a ratio far above 1
        is_small = sizes.max() < _SETTLED and np.abs(steps).max() < 0.3
        if not self.working.is_test and (is_small or self.rounds == _MOST_ROUNDS):
            return self._settled(weights)
        working = replace(self.working, weights=weights, is_test=False)
        return replace(self, working=working, rounds=self.rounds + 1)

    def _settled(self, weights: Floats) -> NoiseEstimate:
        placed = np.zeros((len(weights), self.fitted.features.size))
        placed[:, self.places] = weights
        return Settled({"rows": self.fitted.counts.rows, "weights": placed})


def first_round(fitted: Fitted, training: TrainingRows) -> tuple[CorrectionRounds, Passes]:
    """The estimate of a model's correction, and the passes over its rows that it needs."""
    features, places = _regressors(fitted.features)
    spec = fitted.spec.model_copy(update={"prior": Evidence().rough().limited(0.0)})
    structure = chosen_structure(spec, features, fitted.qr_reason is not None)
    work = Accumulation(features, spec.target, np.zeros(len(spec.target)), training.rows.pipeline, structure)
    return CorrectionRounds.first(fitted, places), Passes(spec, work, training.rows)


def _regressors(whole: FeatureMap) -> tuple[FeatureMap, Integers]:
    """The features of a model's correction, and their places among the model's own."""
    is_large = whole.size > _FEW_FEATURES and whole.intercept
    kept = []
    for at, term in enumerate(whole.terms):
        is_product = isinstance(term, Product) or any(
            whole.bases[each].margins for each in whole.positions_of_terms[at]
        )
        if not (isinstance(term, Drift) or (is_large and is_product)):
            kept.append(at)
    terms = [whole.terms[at] for at in kept]
    features = FeatureMap(terms, [whole.states[at] for at in kept], whole.intercept, whole.keeps_missing)
    places = np.arange(whole.size)
    if is_large:
        bases = [0, *(position for at in kept for position in whole.positions_of_terms[at])]
        places = np.concatenate([places[whole.places[position]] for position in bases])
    return features, places


def _is_needed(posterior: Posterior, gain: float, size: float) -> bool:
    by_chance = (2 * posterior.figures["effective_dof"] + _BEYOND_CHANCE) * posterior.noise_variance
    return bool(size > _NEGLIGIBLE and gain > by_chance)


def applies_to(fitted: Fitted) -> bool:
    """Whether it is one model under Student's t, or under a transform with noise that was not given outright."""
    spec = fitted.spec
    if isinstance(spec.family, StudentT):
        return not spec.per
    is_estimated = spec.noise.known_variance is None or bool(spec.noise.terms)
    has_noise = all(each.noise_variance > 0 for each in fitted.posteriors)
    return bool(spec.transform) and not spec.per and is_estimated and has_noise


def carried_over(earlier: Fitted | None, fitted: Fitted) -> State | None:
    """An earlier model's correction, in this one's features; None if it is due to be estimated again."""
    state = earlier.noise_state.get("mean_correction") if earlier else None
    if not (earlier and state):
        return None
    if fitted.spec.transform and fitted.counts.rows > _GROWTH * state["rows"]:
        return None  # but never under Student's t, whose updates must stay cheap
    if state["weights"] is None:
        return state
    places = fitted.features.places_of(earlier.features.labels(np.arange(earlier.features.size)))
    weights = np.zeros((len(fitted.posteriors), fitted.features.size))
    weights[:, places[places >= 0]] = state["weights"][:, places >= 0]
    return {**state, "weights": weights}
