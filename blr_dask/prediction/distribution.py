"""The predictive distribution in the targets' own units, under the job's transform and calibration."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erf, ndtr

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Floats
from blr_dask.fitted import Fitted
from blr_dask.prediction.scoring import Scores

_DEVIATIONS = np.geomspace(1e-3, 30, 200)  # at which a histogram's moments are tabulated


@dataclass(frozen=True)
class Moments:
    """The mean and the variances of a prediction, in the targets' units."""

    mean: Floats
    variance: Floats
    model_variance: Floats
    noise_variance: Floats


class _Smearing:
    """The first two moments of e^(sz), for any deviation s, where z follows a sketch of n residuals.

    Under heavy tails one residual could outweigh all the others, so each value counts for at most √n times
    the mean. That bias vanishes as n grows.
    """

    def __init__(self, counts: Floats) -> None:
        middles, shares = sketch.histogram(counts)
        root = np.sqrt(counts.sum())
        centre = np.median(middles)
        values = np.exp(np.clip(np.outer(_DEVIATIONS, middles - centre), -300, 300))
        room = 1 - root * (1 - np.cumsum(shares))
        # If the values after bin j are capped, cap = √n·(the sum up to j + cap·the share after j).
        caps = np.min(root * np.cumsum(values * shares, axis=1)[:, room > 0] / room[room > 0], axis=1)
        values = np.minimum(values, caps[:, None])
        means = values @ shares
        self._slopes = centre + np.log(means) / _DEVIATIONS
        self._spreads = np.log1p((values / means[:, None] - 1) ** 2 @ shares) / _DEVIATIONS**2

    def __call__(self, deviation: Floats) -> tuple[Floats, Floats]:
        """log E[y] and log(E[y²]/E[y]²), for y = e^(sz). For a normal z they are s²/2 and s²."""
        slope, spread = (np.interp(deviation, _DEVIATIONS, each) for each in (self._slopes, self._spreads))
        return slope * deviation, spread * deviation**2


class Distribution:
    """What scores mean for the targets. Arrays are (targets, rows), after any axis of their own.

    With an `offset`, the scores are of log(t + offset).
    """

    def __init__(self, fitted: Fitted) -> None:
        transform = fitted.spec.target_transform
        self.offset = transform.offset if transform else None
        self.intervals = "normal" if fitted.sketches is None else "calibrated"
        self._sketches: list[Floats | None] = [None] * len(fitted.spec.target)
        self._smearings = []
        if fitted.sketches is not None:
            self._sketches = list(fitted.sketches)
        if transform and fitted.smearing_sketches is not None:
            self._smearings = [_Smearing(counts) for counts in fitted.smearing_sketches]

    def untransformed(self, values: Floats) -> Floats:
        """Values on the model's scale, in the targets' units."""
        if self.offset is None:
            return values
        with np.errstate(over="ignore"):
            return np.expm1(values) if self.offset else np.exp(values)

    def moments(self, scores: Scores) -> Moments:
        """Under a transform, the model variance is that of E[t | w], and the noise variance is the rest."""
        if self.offset is None:
            return Moments(scores.mean, scores.variance, scores.model_variance, scores.noise_variance)
        lift = scores.variance / 2
        spread = scores.variance
        if self._smearings:
            pairs = zip(self._smearings, scores.deviation, strict=True)
            lift, spread = np.stack([smearing(deviation) for smearing, deviation in pairs], axis=1)
        with np.errstate(over="ignore", invalid="ignore"):
            square = np.exp(2 * (scores.mean + lift))
            variance = square * np.expm1(spread)
            model_variance = square * np.expm1(np.minimum(scores.model_variance, spread))
            return Moments(
                mean=self.untransformed(scores.mean + lift),
                variance=variance,
                model_variance=model_variance,
                noise_variance=variance - model_variance,
            )

    def standard_quantiles(self, chances: Floats) -> Floats:
        """The quantiles of the standardised error: (chances, targets, 1)."""
        return np.array([sketch.quantiles(counts, chances) for counts in self._sketches]).T[:, :, None]

    def bounds(self, level: float) -> Floats:
        """The standard quantiles at the two ends of an interval."""
        return self.standard_quantiles(np.array([1 - level, 1 + level]) / 2)

    def quantiles(self, scores: Scores, standard: Floats) -> Floats:
        """Each row's values at these standard quantiles."""
        with np.errstate(invalid="ignore"):
            return self.untransformed(scores.mean + np.where(standard == 0, 0.0, standard * scores.deviation))

    def exceedance(self, scores: Scores, thresholds: Floats) -> Floats:
        """The chance of a value above each threshold: (thresholds, targets, rows)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.offset is not None:
                thresholds = np.log(np.maximum(thresholds + self.offset, 0.0))
            excess = thresholds[:, None, None] - scores.mean
            z = excess / scores.deviation
        chances = [sketch.chance_above(counts, z[:, target]) for target, counts in enumerate(self._sketches)]
        is_certain = (scores.deviation == 0) & ~np.isnan(excess)
        return np.where(is_certain, excess < 0, np.stack(chances, axis=1))

    def nlpd(self, scores: Scores, observed: Floats) -> Floats:
        """−log density of the normal or lognormal, at values `observed` on the model's scale."""
        normal = 0.5 * (np.log(2 * np.pi * scores.variance) + (observed - scores.mean) ** 2 / scores.variance)
        return normal if self.offset is None else normal + observed

    def crps(self, scores: Scores, observed: Floats) -> Floats:
        """The ranked probability score of the same distribution."""
        residual = observed - scores.mean
        deviation = scores.deviation
        z = np.where(residual == 0, 0.0, residual / deviation)
        side = erf(z / np.sqrt(2))
        if self.offset is None:
            return residual * side + deviation * (np.sqrt(2) * np.exp(-z * z / 2) - 1) / np.sqrt(np.pi)
        mean = np.exp(scores.mean + scores.variance / 2)
        return np.exp(observed) * side - 2 * mean * (ndtr(z - deviation) - ndtr(-deviation / np.sqrt(2)))
