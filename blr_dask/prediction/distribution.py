"""A fitted model's predictive distributions: its family's, with the calibration applied."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from blr_dask.arrays import sketch
from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.families.base import Likelihood
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution
from blr_dask.families.lognormal import Lognormal, LognormalDistribution, Smearing
from blr_dask.families.normal import NormalDistribution
from blr_dask.families.student import StudentisedNormal
from blr_dask.fitted import Fitted
from blr_dask.prediction.ceiling import Ceiling
from blr_dask.prediction.mode_bias import ModeBias
from blr_dask.prediction.scoring import Scores, has_inputs, tiles

_FEW_DOF = 30  # of the noise variance. With so many, a normal 95% interval covers 94%
_NORMAL_DOF = 1e12
_GOLDEN = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Calibration:
    """One target's sketch of the normal scores of held-out rows; None if they are taken to be standard normal."""

    counts: Floats | None

    def scores(self, chances: Floats) -> Floats:
        """The normal scores at which the family's quantiles have these chances on held-out rows."""
        return sketch.quantiles(self.counts, chances)

    def above(self, distribution: RowDistribution, threshold: float) -> Floats:
        """Each row's chance of a value above the threshold."""
        values = np.array(threshold)
        chances = distribution.above(values)
        if self.counts is None or distribution.cannot_reach(threshold):
            return chances
        scores = distribution.score(values)
        return np.where(np.isinf(scores), chances, sketch.chance_above(self.counts, scores))


class Distribution:
    """What turns a model's scores into each target's predictive distribution."""

    def __init__(self, fitted: Fitted) -> None:
        spec = fitted.spec
        self._targets = spec.target
        self._exposure = spec.exposure
        self._weight = None if spec.is_normal else next(iter(spec.noise.numbers), None)
        self._transform = spec.target_transform
        self._correction = fitted.mean_correction
        self._features = fitted.features
        self._biases = [ModeBias.of(fitted, target) for target in range(len(spec.target))]
        self._ceilings = [Ceiling.of(fitted, target) for target in range(len(spec.target))]
        self.intervals = "normal" if fitted.sketches is None else "calibrated"
        sketches = [None] * len(spec.target) if fitted.sketches is None else list(fitted.sketches)
        self.calibrations = [Calibration(counts) for counts in sketches]
        self._groups = fitted.groups
        is_few = (fitted.residual_dof < _FEW_DOF) & spec.is_normal & fitted.has_student_intervals
        self._dof = np.where(is_few, fitted.residual_dof, _NORMAL_DOF) if is_few.any() else None
        self.likelihoods: list[Likelihood] = [*fitted.families]
        if self._transform:
            errors = fitted.smearing_sketches
            smearings = [None] * len(spec.target) if errors is None else [Smearing(each) for each in errors]
            self.likelihoods = [
                Lognormal(self._transform.offset, each, fitted.floor(name))
                for each, name in zip(smearings, spec.target, strict=True)
            ]

    def __call__(self, scores: Scores, block: Block) -> list[Predictive]:
        """Each target's predictive distribution at the block's rows."""
        corrections = self._corrections(block)
        exposure = self.exposure(block)
        weight = block.numbers[self._weight] if self._weight else np.ones(block.rows)
        with np.errstate(all="ignore"):
            means = [
                bias.removed(scores, block, exposure) if bias else mode
                for bias, mode in zip(self._biases, scores.mean, strict=True)
            ]
            means = [
                ceiling.applied(mean, scores) if ceiling else mean
                for ceiling, mean in zip(self._ceilings, means, strict=True)
            ]
            predictives = [
                likelihood.predictive(
                    LinearPrediction(
                        mean=means[target],
                        model_variance=scores.model_variance[target],
                        level_variance=scores.level_variance[target],
                        extrapolation_variance=scores.extrapolation_variance[target],
                        dispersion=scores.noise_variance[target],
                        exposure=exposure,
                        mean_correction=corrections[target],
                        weight=weight,
                    )
                )
                for target, likelihood in enumerate(self.likelihoods)
            ]
        if self._dof is None:
            return predictives
        dofs = self._dof[:, self._groups.places(block)] if self._groups else self._dof
        return [
            replace(each, distribution=_studentised(each.distribution, dof))
            for each, dof in zip(predictives, dofs, strict=True)
        ]

    @np.errstate(all="ignore")
    def normal_scores(self, scores: Scores, kept: Block) -> Floats:
        """Those of the kept rows' targets: (targets, rows). For the normal family, errors over their deviation."""
        pairs = zip(self(scores, kept), self.observed(kept), strict=True)
        residuals = (QuantileResiduals.of(each.distribution, observed) for each, observed in pairs)
        return np.array([each.drawn(kept.positions) for each in residuals])

    def _corrections(self, block: Block) -> list[Floats | None]:
        """What each target's mean needs added on the scale of η, if it needs anything."""
        if self._correction is None:
            return [None] * len(self._targets)
        whole = np.flatnonzero(has_inputs(self._features, block))
        values = np.zeros((len(self._targets), block.rows))
        for rows, tile in tiles(self._features, self._features.encoded(block[whole])):
            values[:, whole[rows]] = [tile.times(each) for each in self._correction]
        return list(values)

    def exposure(self, block: Block) -> Floats:
        """Each row's exposure."""
        return block.numbers[self._exposure] if self._exposure else np.ones(block.rows)

    def observed(self, kept: Block) -> Floats:
        """The targets (targets, rows) in their own units, of rows that a pipeline has kept and transformed."""
        names = map(self._transform.original, self._targets) if self._transform else self._targets
        return np.array([kept.numbers[name] for name in names])

    def untransformed(self, values: Floats) -> Floats:
        """Transformed targets, in their own units."""
        if self._transform is None:
            return values
        with np.errstate(over="ignore"):
            return np.expm1(values) if self._transform.offset else np.exp(values)


def _studentised(distribution: RowDistribution, dof: Floats) -> RowDistribution:
    if isinstance(distribution, LognormalDistribution):
        return replace(
            distribution, logs=StudentisedNormal(distribution.logs.mean, distribution.logs.variance, dof)
        )
    assert isinstance(distribution, NormalDistribution)
    return StudentisedNormal(distribution.mean, distribution.variance, dof)


@dataclass(frozen=True)
class QuantileResiduals:
    """Where observed values lie in their distributions, as the normal scores from `low` to `high`.

    The two are equal for a continuous value. One that has a mass, such as a count, spans a range of scores, and
    is judged as if it were spread evenly over that mass (Dunn and Smyth).
    """

    low: Floats
    high: Floats

    @staticmethod
    def of(distribution: RowDistribution, observed: Floats) -> "QuantileResiduals":
        """Those of each row's value."""
        high = distribution.score(observed)
        if (mass := distribution.mass(observed)) is None:
            return QuantileResiduals(high, high)
        return QuantileResiduals(np.where(mass > 0, -ndtri(np.minimum(ndtr(-high) + mass, 1)), high), high)

    def share_between(self, lower: float, upper: float) -> Floats:
        """How much of each value lies between two normal scores. For a right model its mean is the level."""
        share = np.where(np.isnan(self.high), np.nan, (lower <= self.high) & (self.high <= upper))
        if self.low is self.high:
            return share
        mass = ndtr(self.high) - ndtr(self.low)
        inside = ndtr(np.minimum(self.high, upper)) - ndtr(np.maximum(self.low, lower))
        return np.where(mass > 0, np.maximum(inside, 0) / mass, share)

    def drawn(self, positions: Integers) -> Floats:
        """One score for each row, from its range. The draw follows from the row's position in the table."""
        if self.low is self.high:
            return self.high
        shares = (positions * _GOLDEN + 0.5) % 1
        return ndtri((1 - shares) * ndtr(self.low) + shares * ndtr(self.high))
