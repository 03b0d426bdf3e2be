"""What each row brings to its group's total."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.families.distribution import Predictive


@dataclass(frozen=True)
class RowShares:
    """Each row's part of the total's `value`, and the factors by which its errors enter the total.

    `known` multiplies the features of fitted weights, and `novel` those of new ones: (1 or targets, rows).
    `noise` is the weighted deviation of its noise, by order (see `correlation`): (orders, targets, rows).
    `variance` is what the row would add if it shared no error. All of them include the row's weight.
    """

    value: Floats
    variance: Floats
    known: Floats
    novel: Floats
    noise: Floats

    @staticmethod
    def of(predictives: Sequence[Predictive], weights: Floats, orders: Floats) -> "RowShares":
        """Those of each target's predictive. `orders` divides the noise variance among the orders."""
        is_linear = all(np.isscalar(each.known_slope) for each in predictives)
        sloped = predictives[:1] if is_linear else predictives  # the targets can share one sum of features
        return RowShares(
            value=weights * np.array([each.mean for each in predictives]),
            variance=weights**2 * np.array([each.variance for each in predictives]),
            known=np.array([weights * each.known_slope for each in sloped]),
            novel=np.array([weights * each.novel_slope for each in sloped]),
            noise=weights * np.sqrt(orders * np.array([each.noise_variance for each in predictives])),
        )


def finite(factors: Floats) -> Floats:
    """With 0 for what is not finite. A row without a prediction spoils its own group's value, and no other's."""
    return np.where(np.isfinite(factors), factors, 0.0)
