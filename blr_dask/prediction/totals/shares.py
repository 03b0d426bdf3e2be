"""What each row brings to its group's total."""

from dataclasses import dataclass

import numpy as np
from scipy.special import exprel, factorial

from blr_dask.arrays.block import Floats
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.scoring import Scores

ORDERS = 5  # terms of the series for e^x − 1, where the noise is correlated


@dataclass(frozen=True)
class Shares:
    """Each row's part of the total's `value`, and the factors by which its errors enter the total.

    `known` multiplies the features of fitted weights, and `novel` those of new ones: (1 or targets, rows).
    `noise` is the weighted deviation of its noise, by order (see `correlation`): (orders, targets, rows).
    """

    value: Floats
    known: Floats
    novel: Floats
    noise: Floats


def linear_shares(scores: Scores, values: Floats, weights: Floats) -> Shares:
    """For a sum of these values, on the model's own scale. Nothing is approximated."""
    noise = weights * np.sqrt(scores.noise_variance)
    return Shares(value=weights * values, known=weights[None], novel=weights[None], noise=noise[None])


def lognormal_shares(
    scores: Scores, distribution: Distribution, weights: Floats, is_correlated: bool
) -> Shares:
    """For a sum of exponentials, whose covariances are MᵢMⱼ(e^Cᵢⱼ − 1), for means M and log covariances C.

    The weights' part of that is taken as linear in C, with a slope that is exact for a row with itself, and
    so for rows that share all their error. In between it errs a little on the wide side.
    """
    assert distribution.offset is not None
    moments = distribution.moments(scores)
    known = scores.model_variance - scores.level_variance
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = weights * (moments.mean + distribution.offset)
        fractions = _series(scores.noise_variance, ORDERS if is_correlated else 1)
        return Shares(
            value=weights * moments.mean,
            known=scaled * np.sqrt(exprel(known)),
            novel=scaled * np.sqrt(np.exp(known) * exprel(scores.level_variance)),
            noise=weights * np.sqrt(moments.noise_variance * fractions),
        )


def _series(variance: Floats, orders: int) -> Floats:
    """The fraction of e^variance − 1 in each term of its series. The last term takes all the rest."""
    powers = np.arange(1, orders)[:, None, None]
    leading = variance ** (powers - 1) / factorial(powers) / exprel(variance)
    return np.concatenate([leading, np.maximum(1 - leading.sum(axis=0, keepdims=True), 0.0)])
