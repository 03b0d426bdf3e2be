"""What each row costs a model, and the sums from which an evaluation's figures come."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.families import Binomial
from blr_dask.families.distribution import Predictive
from blr_dask.fitted import Fitted
from blr_dask.prediction.classes import ClassSums
from blr_dask.prediction.distribution import Distribution, QuantileResiduals
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import Scorer

LOSSES = (
    "mae", "bias", "deviance", "nlpd", "crps", "coverage", "width", "interval_score",
    "model_variance", "noise_variance", "squared_loss",
)  # fmt: skip
BATCH_ROWS = 65_536


@dataclass(frozen=True)
class LossSums:
    """Sums over the rows that were predicted, for each target. Those of any models and rows add with `+`.

    `losses` is (LOSSES, targets). The observed values have a `mean`, and `scatter` is their sum of squares
    about it. Only a binomial model has `classes`.
    """

    rows: Floats
    losses: Floats
    mean: Floats
    scatter: Floats
    classes: ClassSums | None = None

    @staticmethod
    def empty(targets: int) -> "LossSums":
        """The sums of no rows."""
        none = np.zeros(targets)
        return LossSums(rows=none, losses=np.zeros((len(LOSSES), targets)), mean=none, scatter=none)

    def __add__(self, other: "LossSums") -> "LossSums":
        rows = self.rows + other.rows
        step = other.mean - self.mean
        share = other.rows / np.maximum(rows, 1)
        with np.errstate(invalid="ignore"):  # an exact fit has infinite densities
            losses = self.losses + other.losses
        scatter = self.scatter + other.scatter + step**2 * share * self.rows
        classes = (
            self.classes + other.classes if self.classes and other.classes else self.classes or other.classes
        )
        return LossSums(rows, losses, self.mean + step * share, scatter, classes)

    def figures(self, target: int) -> dict[str, Any]:
        """One target's evaluation figures. An undefined one is NaN or None."""
        rows = self.rows[target]
        with np.errstate(divide="ignore", invalid="ignore"):
            means = dict(zip(LOSSES, self.losses[:, target] / rows, strict=True))
            spread = self.scatter[target] / rows
        varies = spread > (1e-12 * self.mean[target]) ** 2  # by more than rounding
        explained = 1 - means["squared_loss"] / spread if varies else None
        more = self.classes.figures(target) if self.classes else {}
        return {
            "rows": int(rows),
            "rmse": np.sqrt(means["squared_loss"]),
            "r_squared": explained,
            **means,
            **more,
        }


@dataclass(frozen=True)
class RowLosses:
    """Each row's `losses` (LOSSES, targets, rows), which are 0 where it has no prediction.

    The others are (targets, rows) and in the targets' units, but `standardised` is the normal score of the
    observed value: for the normal family, the residual over its deviation.
    """

    losses: Floats
    observed: Floats
    mean: Floats
    variance: Floats
    standardised: Floats
    outcome: Outcome
    trials: Floats | None = None  # of each row, under the binomial family

    @cached_property
    def is_predicted(self) -> Flags:
        """Which targets of which rows have a prediction."""
        return ~np.isnan(self.mean)

    def sums(self, chosen: Integers | slice = slice(None)) -> LossSums:
        """The sums over all the rows, or over some."""
        counted = self.is_predicted[:, chosen]
        observed = self.observed[:, chosen]
        rows = counted.sum(axis=1).astype(float)
        mean = (observed * counted).sum(axis=1) / np.maximum(rows, 1)
        scatter = ((observed - mean[:, None]) ** 2 * counted).sum(axis=1)
        classes = None
        if self.trials is not None:
            classes = ClassSums.of(observed, self.mean[:, chosen], self.trials[chosen])
        with np.errstate(invalid="ignore"):
            return LossSums(rows, self.losses[:, :, chosen].sum(axis=2), mean, scatter, classes)


class LossScorer:
    """Scores rows against their targets, with intervals of one `level`.

    Blocks come from a pipeline's `kept`, so their targets are present and transformed.
    """

    def __init__(self, fitted: Fitted, level: float) -> None:
        self.scorer = Scorer(fitted)
        self.distribution = Distribution(fitted)
        self._level = level
        self._has_classes = isinstance(fitted.spec.family, Binomial)
        ends = np.array([1 - level, 1 + level]) / 2
        self._bounds = [each.scores(ends) for each in self.distribution.calibrations]

    def losses(self, block: Block) -> RowLosses:
        """What each row of a batch costs."""
        scores = self.scorer(block)
        predictives = self.distribution(scores, block)
        observed = self.distribution.observed(block)
        exposure = self.distribution.exposure(block)
        losses = np.empty((len(LOSSES), *observed.shape))
        standardised = np.empty(observed.shape)
        with np.errstate(all="ignore"):  # an exact fit has no variance
            for target, predictive in enumerate(predictives):
                residuals = QuantileResiduals.of(predictive.distribution, observed[target])
                by_name = self._of_target(target, predictive, observed[target], exposure)
                by_name["coverage"] = residuals.share_between(*self._bounds[target])
                losses[:, target] = [by_name[name] for name in LOSSES]
                standardised[target] = residuals.drawn(block.positions)
        mean = np.array([each.mean for each in predictives])
        losses[:, np.isnan(mean)] = 0.0
        return RowLosses(
            losses=losses,
            observed=observed,
            mean=mean,
            variance=np.array([each.variance for each in predictives]),
            standardised=standardised,
            outcome=scores.outcome,
            trials=exposure if self._has_classes else None,
        )

    def _of_target(
        self, target: int, predictive: Predictive, observed: Floats, exposure: Floats
    ) -> dict[str, Floats]:
        distribution = predictive.distribution
        error = predictive.mean - observed
        lower, upper = (distribution.at_score(score) for score in self._bounds[target])
        miss = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
        likelihood = self.distribution.likelihoods[target]
        is_impossible = np.zeros(len(observed), bool)
        for rows, _ in likelihood.faults(observed, exposure):
            is_impossible |= rows
        return {
            "mae": np.abs(error),
            "bias": error,
            "deviance": np.where(
                is_impossible, np.inf, likelihood.deviance(observed, predictive.mean, exposure)
            ),
            "nlpd": np.where(is_impossible, np.inf, -distribution.log_density(observed)),
            "crps": distribution.crps(observed),
            "width": upper - lower,
            "interval_score": upper - lower + 2 / (1 - self._level) * miss,
            "model_variance": predictive.model_variance,
            "noise_variance": predictive.noise_variance,
            "squared_loss": error**2,
        }


def batches(block: Block) -> list[Block]:
    """The block in runs of a length whose scores take little memory."""
    return [block[start : start + BATCH_ROWS] for start in range(0, block.rows, BATCH_ROWS)]
