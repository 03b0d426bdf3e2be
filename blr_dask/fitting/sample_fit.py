"""A model of rows in memory, by the usual rounds, on which `auto` can try a family or a noise model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.families.base import Likelihood
from blr_dask.families.distribution import LinearPrediction, Predictive
from blr_dask.families.lognormal import Lognormal
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.accumulate import Accumulation
from blr_dask.fitting.expansions import SavedExpansions
from blr_dask.fitting.irls import IrlsRounds, linear_predictors
from blr_dask.fitting.passes import Passes
from blr_dask.fitting.reweighting import irls
from blr_dask.fitting.structures.choice import chosen_structure
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import MeanModel, Shape
from blr_dask.noise.working import WorkingNoise
from blr_dask.prediction.scoring import tiles
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.solvers.priors import Evidence

_WILD_ROWS = 10
_REACH = 2.0  # times the largest residual that is not among those
_LEAST_SHARE = 0.3  # of the mean information
_ENOUGH_INFORMATION = 0.1  # that of a count whose mean is 0.1


@dataclass(frozen=True)
class _Damping:
    """What keeps a working response fit for a search, which takes it for a regression with normal noise.

    A row that is predicted almost surely has almost no information. The terms that made it sure would then seem
    worthless (the Hauck-Donner effect), so no row counts for less than `least_information`. And under a log link,
    a row whose mean is predicted k times too low has a residual near k. One such row could hold all the variance
    and hide every term, so no Pearson residual exceeds `largest_residual`.
    """

    least_information: float
    largest_residual: float

    @staticmethod
    def of(score: Floats, information: Floats, dispersion: float) -> "_Damping":
        """That which suits the rows of a fit."""
        least = float(np.fmin(_LEAST_SHARE * information.mean(), _ENOUGH_INFORMATION * dispersion))
        sizes = np.sort(np.abs(score) / np.sqrt(np.maximum(information, least)))
        return _Damping(least, _REACH * float(sizes[-1 - min(_WILD_ROWS, len(sizes) // 50)]))

    def __call__(self, score: Floats, information: Floats) -> tuple[Floats, Floats]:
        """Each row's step in η, and its weight."""
        weights = np.maximum(information, self.least_information)
        longest = self.largest_residual / np.sqrt(weights)
        return np.clip(score / weights, -longest, longest), weights


@dataclass(frozen=True)
class SampleFit:
    """The posteriors of a `spec` that has ordinary terms and no drift. A level that it never met has no effect.

    Under a family, it has `dampings` for the targets' working responses.
    """

    spec: ModelSpec
    features: FeatureMap
    noise_state: State
    posteriors: Sequence[Posterior]
    dampings: Sequence[_Damping] = ()

    @staticmethod
    def of(spec: ModelSpec, rows: Block) -> "SampleFit":
        """The fit of rows whose targets are in their own units, under the evidence prior."""
        spec = spec.model_copy(update={"prior": Evidence().limited(0.0), "solver": "gram"})
        if transform := spec.target_transform:
            rows = transform.applied(rows)
        features = FeatureMap.learned(spec.features, rows, intercept=True, keeps_missing=True)
        is_linear = spec.likelihood.link == "identity"
        shifts = np.array([np.median(rows.numbers[name]) * is_linear for name in spec.target])
        structure = chosen_structure(spec, features, uses_qr=False)
        work = Accumulation(features, spec.target, shifts, spec.pipeline(spec.request()), structure)
        passes = Passes(spec, work, rows)
        mean = MeanModel(features, shifts, Shape({}))
        noise = spec.working_noise
        if spec.is_normal:
            estimate = noise.estimate(mean, FeatureMap.learned(noise.terms, rows, True, keeps_missing=True))
        else:
            estimate = IrlsRounds.first(spec, mean, rows, SavedExpansions(passes, rows.rows, ()))
        state, last = irls(estimate, passes, passes)
        _, solution = last or passes.fit(noise.whitener(state), noise.known_variance)
        fit = SampleFit(spec, features, state, solution.posteriors)
        if spec.is_normal:
            return fit
        dampings = [
            _Damping.of(score, information, posterior.noise_variance)
            for (_, score, information), posterior in zip(fit._expansions(rows), fit.posteriors, strict=True)
        ]
        return replace(fit, dampings=dampings)

    def _likelihood(self, target: int) -> Likelihood:
        if transform := self.spec.target_transform:
            return Lognormal(transform.offset)
        return self.spec.likelihood.having({} if self.spec.is_normal else self.noise_state["shapes"][target])

    def predictive(self, target: int, rows: Block) -> Predictive:
        """One target's predictive distribution at rows of unit weight."""
        posterior = self.posteriors[target]
        predictor = Predictor(posterior, self.features.slots > 0)
        mean, variance = np.empty((2, rows.rows))
        for some, tile in tiles(self.features, self.features.encoded(rows)):
            mean[some] = predictor.mean(tile)
            variance[some] = predictor.variance(tile)
        ones = np.ones(rows.rows)
        variances = self.spec.noise.variances(self.noise_state)(rows)
        dispersion = posterior.noise_variance * variances[target % len(variances)] * ones
        exposure = rows.numbers[self.spec.exposure] if self.spec.exposure else ones
        linear = LinearPrediction(mean, variance, 0 * ones, dispersion, exposure, ones)
        return self._likelihood(target).predictive(linear)

    def working_response(self, rows: Block) -> tuple[dict[str, Floats], Floats]:
        """Under a family, each target's working response of IRLS at these rows, and weights for them all.

        A row's weight is the geometric mean of its information on each target, whatever the other rows are.
        """
        responses = {}
        weights = np.ones(rows.rows)
        expansions = zip(self.spec.target, self.dampings, self._expansions(rows), strict=True)
        for name, damped, (linear, score, information) in expansions:
            step, own = damped(score, information)
            responses[name] = linear + step
            weights *= own ** (1 / len(self.dampings))
        return responses, weights * self._noise.weights(rows)

    @property
    def _noise(self) -> WorkingNoise:
        noise = self.spec.working_noise
        assert isinstance(noise, WorkingNoise)
        return noise

    def _expansions(self, rows: Block) -> Iterator[tuple[Floats, Floats, Floats]]:
        """For each target, the rows' η, their scores and their information."""
        linear = linear_predictors(self.features, self.posteriors, rows)
        for name, own, shapes in zip(self.spec.target, linear, self.noise_state["shapes"], strict=True):
            family = self.spec.likelihood.having(shapes)
            score, information = family.scoring(rows.numbers[name], own, self._noise.exposures(rows))
            yield own, score, information
