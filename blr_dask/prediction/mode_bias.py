"""The step from the posterior's mode to its mean, for a factor whose levels each have little information.

A level's posterior is skewed under a log or logit link, and the intercept at the joint mode makes up for that.
So the levels' prior is centred in the wrong place, by a share of the variance that the rows leave to a fitted
level. This is the first-order correction of Tierney and Kadane, and of Breslow and Lin.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Block, Floats
from blr_dask.families import Family
from blr_dask.features.map import FeatureMap
from blr_dask.features.novelty import novelties
from blr_dask.fitted import Fitted
from blr_dask.prediction.scoring import Scores


@dataclass(frozen=True)
class ModeBias:
    """One target's. `factor` is the levels' prior, narrowed to the posterior variance of a typical fitted level.

    No row's levels leave more than the `largest` variance, so any more is due to other terms.
    """

    target: int
    family: Family
    features: FeatureMap
    factor: sparse.csr_array
    largest: float

    @staticmethod
    def of(fitted: Fitted, target: int) -> "ModeBias | None":
        """None unless the family has a link, and some factor's levels have a prior."""
        features = fitted.features
        family = fitted.families[target]
        prior = fitted.posteriors[target].level_prior if fitted.posteriors else None
        places = [place for basis, place in zip(features.bases, features.places, strict=True) if basis.levels]
        if family.link == "identity" or not (prior and places and features.intercept):
            return None
        dof = np.clip(fitted.posteriors[target].dof(fitted.statistics[target]), 1e-12, 1)
        variances = np.append(0, prior.factor.power(2).sum(axis=1)) * (1 - dof)
        shares = np.zeros(features.size)
        for place in places:  # a level pulls on the intercept in proportion to its degrees of freedom
            shares[place] = np.average(1 - dof[place], weights=dof[place])
        factor = sparse.diags_array(np.sqrt(shares[1:])) @ prior.factor
        return ModeBias(target, family, features, factor, sum(variances[place].max() for place in places))

    def removed(self, scores: Scores, block: Block, exposure: Floats) -> Floats:
        """The rows' η, moved so that the family's mean there is the mean of the target."""
        linear = scores.mean[self.target]
        novel = np.zeros(block.rows)
        if len(rows := np.flatnonzero(scores.level_variance[self.target] > 0)):
            for novelty in novelties(self.features, self.features.encoded(block[rows])):
                novel[rows[novelty.rows]] += novelty.variance(self.factor)
        known = (scores.model_variance - scores.level_variance - scores.extrapolation_variance)[self.target]
        step = self.family.step_to_mean(linear, exposure, np.minimum(known, self.largest), novel)
        return linear + np.nan_to_num(step)  # a mean stands even where the variances are undefined
