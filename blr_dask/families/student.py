"""Student's t, for a target with a few wild values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.special import betaln, ndtr, ndtri, stdtr, stdtrit

from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.families.base import Family, Shapes
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments
from blr_dask.families.normal import NormalDistribution
from blr_dask.spec import Positive

_MOST_DF = 1000.0


@dataclass(frozen=True)
class StudentDistribution(RowDistribution):
    """mean + scale·t, where t has `df` degrees of freedom."""

    mean: Floats
    scale: Floats
    df: Floats

    def above(self, values: Floats) -> Floats:
        return stdtr(self.df, (self.mean - values) / self.scale)

    def score(self, values: Floats) -> Floats:
        errors = (values - self.mean) / self.scale
        return -np.sign(errors) * ndtri(stdtr(self.df, -np.abs(errors)))

    def quantile(self, chance: float) -> Floats:
        return self.mean + self.scale * stdtrit(self.df, chance)

    def log_density(self, values: Floats) -> Floats:
        squares = ((values - self.mean) / self.scale) ** 2
        constant = betaln(0.5, self.df / 2) + np.log(np.sqrt(self.df) * self.scale)
        return -(self.df + 1) / 2 * np.log1p(squares / self.df) - constant

    def mean_above(self, values: Floats) -> Floats:
        spread = (self.df * self.scale**2 + (values - self.mean) ** 2) / (self.df - 1)
        return self.mean * self.above(values) + spread * np.exp(self.log_density(values))

    def half_mean_difference(self) -> Floats:
        ratio = np.exp(betaln(0.5, self.df - 0.5) - 2 * betaln(0.5, self.df / 2))
        return 2 * self.scale * np.sqrt(self.df) / (self.df - 1) * ratio


@dataclass(frozen=True)
class StudentisedNormal(NormalDistribution):
    """A normal whose `variance` is an estimate with `df` degrees of freedom, which makes it Student's t."""

    df: Floats

    def at_score(self, score: float) -> Floats:
        return (
            self.mean - np.sign(score) * stdtrit(self.df, ndtr(-abs(score))) * self.deviation
            if score
            else self.mean
        )

    def score(self, values: Floats) -> Floats:
        return StudentDistribution(np.zeros(1), np.ones(1), self.df).score(super().score(values))

    def log_density(self, values: Floats) -> Floats:
        return StudentDistribution(self.mean, self.deviation, self.df).log_density(values)

    def crps(self, values: Floats) -> Floats:
        """The formula needs a mean, which one degree of freedom does not give."""
        scores = StudentDistribution(self.mean, self.deviation, np.maximum(self.df, 1.01)).crps(values)
        return np.where(self.variance == 0, np.abs(values - self.mean), scores)


class StudentT(Family):
    """The target is η + scale·t, where t has `df` degrees of freedom. Above 2 of them, it has a variance."""

    kind: Literal["student_t"] = "student_t"
    df: Annotated[float, Field(gt=2)] | None = None
    scale: Positive | None = None
    shape_bounds: ClassVar[Mapping[str, tuple[float, float]]] = {
        "df": (2.05, _MOST_DF),
        "scale": (1e-100, 1e100),
    }
    has_safer_weights: ClassVar[bool] = True

    @property
    def _shapes(self) -> tuple[float, float]:
        """Until they are estimated, the family is all but normal."""
        return self.df or _MOST_DF, self.scale or 1.0

    def scoring(self, target: Floats, linear: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        df, scale = self._shapes
        score = (target - linear) * self.safer_weights(target, linear)
        return score, np.full(len(target), (df + 1) / (df + 3) / scale**2)

    def safer_weights(self, target: Floats, linear: Floats) -> Floats:
        """Those of the EM algorithm."""
        df, scale = self._shapes
        return (df + 1) / (df * scale**2 + (target - linear) ** 2)

    def trusted(self, linear: Floats, step: Floats) -> Floats:
        return step

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        df, scale = self._shapes
        return (df + 1) * np.log1p(((target - mean) / scale) ** 2 / df)

    def predictive(self, linear: LinearPrediction) -> Predictive:
        """The weights' normal error adds to the squared scale, and to the degrees of freedom (Satterthwaite)."""
        df, scale = self._shapes
        squared = scale**2 / linear.weight
        both = squared + linear.model_variance
        distribution = StudentDistribution(linear.mean, np.sqrt(both), df * (both / squared) ** 2)
        mean = linear.mean if linear.mean_correction is None else linear.mean + linear.mean_correction
        return Predictive(distribution, mean, linear.model_variance, squared * df / (df - 2))

    def total(self, moments: TotalMoments) -> RowDistribution:
        return NormalDistribution(moments.mean, moments.variance)

    def guessed_shapes(self, target: Floats, mean: Floats) -> Shapes:
        """The likelihood has no maximum if two thirds of the rows can be fitted exactly."""
        size = float(np.median(np.abs(target - mean)))
        is_tied = np.unique_counts(target).counts.max() > 0.6 * len(target)
        if self.scale is None and (is_tied or size <= 1e-12 * np.median(np.abs(target))):
            raise BlrError(
                "Most targets are equal, or are fitted exactly, so `family: student_t` would take all the others "
                "for wild rows. Use another family, or give `family.scale`."
            )
        return {"df": 4.0, "scale": self.scale or 1.3 * size}
