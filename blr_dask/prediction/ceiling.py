"""Under a log link or a log transform, a doubtful mean above every target of the fit is drawn back towards them.

A model with many interactions is unsure of a row whose inputs are each familiar but never occurred together. An
error of 3 in η then multiplies the mean by 20, and one such row can outweigh all other errors and spoil a total.
"""

from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.features import Product, Spline
from blr_dask.fitted import Fitted
from blr_dask.prediction.scoring import Scores

_DEVIATION = 0.15  # of the prior on how far η lies above the ceiling


@dataclass(frozen=True)
class Ceiling:
    """The log of a `target`'s `largest` fitted value. A `lognormal` mean grows with the variance of η too."""

    target: int
    largest: float
    lognormal: bool

    @staticmethod
    def of(fitted: Fitted, target: int) -> "Ceiling | None":
        """None unless the model has a `cautious` spline, and nothing in it is meant to leave the fitted range."""
        spec = fitted.spec
        parts = (
            part for term in spec.features for part in (term.of if isinstance(term, Product) else [term])
        )
        is_cautious = any(isinstance(part, Spline) and part.cautious for part in parts)
        may_grow = spec.exposure or spec.drifts or fitted.features.extrapolated
        if may_grow or not is_cautious or not (spec.transform or spec.likelihood.link == "log"):
            return None
        _, largest = fitted.counts.ranges[spec.target[target]]  # after any transform
        return Ceiling(target, largest if spec.transform else float(np.log(largest)), bool(spec.transform))

    def applied(self, linear: Floats, scores: Scores) -> Floats:
        """The rows' η. Its excess over the ceiling shrinks, as under a normal prior, by what the fit left unsure."""
        known = (scores.model_variance - scores.level_variance - scores.extrapolation_variance)[self.target]
        known = np.nan_to_num(known)  # a mean stands even where the variances are undefined
        excess = np.maximum(linear + self.lognormal * known / 2 - self.largest, 0.0)
        return linear - excess * known / (known + _DEVIATION**2)
