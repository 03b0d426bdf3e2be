"""What a solve can find amiss, in the same words for one model and for the groups of `per`."""

from enum import Enum


class Doubt(Enum):
    """The text of a warning. A single model names the features or terms at fault in place of the braces."""

    EXACT_FIT = (
        "the features fit the target exactly, so the likelihood and the evidence are undefined and the "
        "intervals have no width. Give `noise.variance` if it is known."
    )
    NO_SPARE_ROWS = (
        "the rows{} leave nothing to estimate the noise from, so the variances, the likelihood and the evidence "
        "are undefined. Give `noise.variance`, or use more rows or fewer features."
    )
    DEPENDENT = (
        "the features are linearly dependent{}. The rows cannot tell their effects apart, so the weights are the "
        "minimum-norm solution. To make them unique, remove a feature or choose another prior."
    )
    UNSETTLED = (
        "the evidence search stopped before it converged{}. The posterior is exact for the precisions "
        "reported, but better ones may exist. Remove any term that repeats another, or give a `normal` "
        "prior."
    )
    ALIKE_TERMS = (
        "the prior variances are undefined{}, because the rows cannot tell those terms apart. Predictions for "
        "rows like these are not affected, but how the terms share their effect is arbitrary. Remove one, "
        "unless they are parts of one term."
    )
    LIKE_THE_NOISE = (
        "the noise variance is undefined, and so is the prior variance{}, because the rows cannot tell a term "
        "from the noise. That happens when a factor has one row for each level. Predictions count the term as "
        "noise. Remove it, or give `noise.variance`."
    )
    WANDERING = (
        "the estimate of rho{} is so close to ±1 that the noise cannot be told from a random walk: the "
        "residuals wander, and the intercept is barely determined. Add a trend, use a `drift` term in place "
        "of `ar1` noise, or give `noise.rho`."
    )
    UNSIGNED_RHO = (
        "the rows of a series are always an even number of steps apart, which cannot show the sign of rho. It is "
        "taken as positive. Give `noise.rho` if it is not."
    )

    def warning(self, detail: str = "") -> str:
        """For one model."""
        text = self.value.format(detail)
        return text[0].upper() + text[1:]

    def in_groups(self, count: int, groups: int) -> str:
        """For so many of the groups."""
        return f"In {count:,} of {groups:,} groups, {self.value.format('')}"
