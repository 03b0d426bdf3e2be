"""What a family must do: give each row a distribution, and give IRLS its scores and weights."""

from collections.abc import Iterator, Mapping
from typing import ClassVar, Literal, Protocol, Self

import numpy as np
from scipy.special import exprel

from blr_dask.arrays.block import Flags, Floats
from blr_dask.families.distribution import LinearPrediction, Predictive, RowDistribution, TotalMoments
from blr_dask.spec import Spec

Shapes = dict[str, float]


class Likelihood(Protocol):
    """What a prediction asks of a fitted family, or of the lognormal that a transform makes of the normal."""

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        """The rows with a target that it cannot have, and why."""

    def predictive(self, linear: LinearPrediction) -> Predictive:
        """The distribution of new rows, with the uncertainty of the weights included."""

    def total(self, moments: TotalMoments) -> RowDistribution:
        """A distribution with these moments, on the values that such a sum can take."""

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        """Each row's unit deviance."""


class Family(Spec):
    """The distribution of a target given its linear predictor η, as a job names it.

    `shape_bounds` limits each shape that the fit estimates, from at most `shape_rows` rows, if the job leaves it
    out. A family that `has_dispersion` has a variance that is known only up to a factor, which the solver
    estimates. If it `weighs_likelihood`, a row's weight multiplies its log likelihood; else it divides its
    dispersion.
    """

    link: ClassVar[Literal["identity", "log", "logit"]] = "identity"
    shape_bounds: ClassVar[Mapping[str, tuple[float, float]]] = {}
    shape_rows: ClassVar[int] = 2**17
    has_dispersion: ClassVar[bool] = False
    has_safer_weights: ClassVar[bool] = False
    weighs_likelihood: ClassVar[bool] = False

    @property
    def name(self) -> str:
        """Its `kind`."""
        return self.written()["kind"]

    @property
    def free_shapes(self) -> list[str]:
        """The shapes that have no value yet."""
        return [name for name in self.shape_bounds if getattr(self, name) is None]

    @property
    def known_dispersion(self) -> float | None:
        """The factor of the variance function, or None if the solver estimates it."""
        return None if self.has_dispersion else 1.0

    def having(self, shapes: Shapes) -> Self:
        """The family with these shapes."""
        return self.model_copy(update=shapes)

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        """The rows with a target that this family cannot have, and the remedy. A missing value is no fault."""
        return iter(())

    def mean(self, linear: Floats, exposure: Floats) -> Floats:
        """The target's mean at this η."""
        return linear

    def start(self, target: Floats, exposure: Floats, typical: float) -> Floats:
        """An η near each row's own target, where IRLS can begin. `typical` is a target per unit of exposure."""
        return target

    def scoring(self, target: Floats, linear: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        """Each row's score and Fisher information for η, at a dispersion of 1."""
        raise NotImplementedError

    def safer_weights(self, target: Floats, linear: Floats) -> Floats:
        """If it `has_safer_weights`, row weights that find the mode more surely than the information does."""
        raise NotImplementedError

    def trusted(self, linear: Floats, step: Floats) -> Floats:
        """The part of each row's step in η that a quadratic expansion can vouch for.

        Newton's step for a mean that must grow k-fold is k − 1, where log k is right.
        """
        sizes = np.abs(step)
        return np.copysign(np.minimum(sizes, 1 + np.log(np.maximum(sizes, 1))), step)

    def deviance(self, target: Floats, mean: Floats, exposure: Floats) -> Floats:
        """Each row's unit deviance."""
        raise NotImplementedError

    def predictive(self, linear: LinearPrediction) -> Predictive:
        """The distribution of new rows, with the uncertainty of the weights included."""
        raise NotImplementedError

    def total(self, moments: TotalMoments) -> RowDistribution:
        """A distribution with these moments, on the values that such a sum can take."""
        raise NotImplementedError

    def step_to_mean(self, linear: Floats, exposure: Floats, known: Floats, novel: Floats) -> Floats:
        """What η at the mode lacks, given the posterior variance of a row's `known` levels.

        `novel` is the variance that a typical fitted level has, for each of the row's levels that is new.
        """
        raise NotImplementedError

    def guessed_shapes(self, target: Floats, mean: Floats) -> Shapes:
        """Where the search for the shapes begins."""
        return {}


class LogLinkFamily(Family):
    """A family whose mean is μ = exposure·e^η, and whose variance is dispersion·μ·`variance_over_mean`(μ)."""

    link: ClassVar[Literal["log"]] = "log"

    def variance_over_mean(self, mean: Floats) -> Floats | float:
        """The variance function V(μ), over μ."""
        raise NotImplementedError

    def faults(self, target: Floats, exposure: Floats) -> Iterator[tuple[Flags, str]]:
        yield target < 0, f"`family: {self.name}` allows no target below 0. Use `normal`, or a `where`"
        yield (target > 0) & (exposure == 0), "its `exposure` is 0, so the target must be 0. Correct either"

    def mean(self, linear: Floats, exposure: Floats) -> Floats:
        return exposure * np.exp(np.clip(linear, -200, 200))

    def start(self, target: Floats, exposure: Floats, typical: float) -> Floats:
        return np.log((target / exposure + typical) / 2)

    def scoring(self, target: Floats, linear: Floats, exposure: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(linear, exposure)
        ratio = self.variance_over_mean(mean)
        return (target - mean) / ratio, mean / ratio

    def step_to_mean(self, linear: Floats, exposure: Floats, known: Floats, novel: Floats) -> Floats:
        """The skew follows the power of μ in V(μ)/μ, which is 0 for the Poisson and 1 for the gamma."""
        mean = np.maximum(self.mean(linear, exposure), 1e-100)
        power = np.log(self.variance_over_mean(1.01 * mean) / self.variance_over_mean(mean)) / np.log(1.01)
        return power * known + (power - 0.5) * novel

    def predictive_mean(self, linear: LinearPrediction) -> Floats:
        """The mean of new rows.

        Only weights that the fit never met lift it by half their variance. The true posterior of the others is
        skewed, which cancels their lift under the Poisson. `step_to_mean` has what is left under the others.
        """
        return self.mean(linear.mean + linear.level_variance / 2, linear.exposure)


def under_log_link(
    distribution: RowDistribution, linear: LinearPrediction, mean: Floats, noise_variance: Floats
) -> Predictive:
    """The predictive of a target whose mean is lognormal, as it is when its log is linear in the weights."""
    known = linear.model_variance - linear.level_variance
    return Predictive(
        distribution=distribution,
        mean=mean,
        model_variance=mean**2 * np.expm1(linear.model_variance),
        noise_variance=noise_variance,
        known_slope=mean * np.sqrt(exprel(known)),
        novel_slope=mean * np.sqrt(np.exp(known) * exprel(linear.level_variance)),
    )
