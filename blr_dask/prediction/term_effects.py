"""Each term's effect on a fitted model's mean: over the training rows, and in new ones."""

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.features.basis import as_matrix
from blr_dask.features.decomposition import by_term, by_view, decomposed
from blr_dask.features.novelty import novelties
from blr_dask.fitted import Fitted
from blr_dask.prediction.scoring import tiles
from blr_dask.statistics.statistic import Statistic


class Moments:
    """Means over the training rows, with the weights that a statistic of them gave each."""

    def __init__(self, fitted: Fitted, statistic: Statistic) -> None:
        self.features = fitted.features
        self.rows = fitted.counts.rows
        self._statistic = statistic
        pairs = zip(self.features.bases, self.features.places, strict=True)
        ones = np.zeros(statistic.size)
        ones[next((place for basis, place in pairs if basis.sums_to_one), slice(0))] = 1.0
        sums = statistic.times(ones)
        self._weight = float(ones @ sums) or self.rows
        # Unknown, and zero, if no basis makes a constant.
        self.means = sums[: self.features.size] / self._weight

    def gram(self, these: Integers, those: Integers) -> Floats | sparse.csr_array:
        """The mean of each product of two features."""
        return self._statistic.cross(these, those) / self._weight

    def deviations(self, weights: Floats) -> Floats:
        """The standard deviations of the functions with these weights (features, functions)."""
        if self.features.intercept:
            return np.sqrt(self._statistic.variances(weights))
        padded = np.pad(weights, ((0, self._statistic.size - len(weights)), (0, 0)))
        squares = np.sum(padded * self._statistic.times(padded), axis=0) / self._weight
        return np.sqrt(np.maximum(squares - (self.means @ weights) ** 2, 0.0))


def row_moments(fitted: Fitted, target: int) -> Moments:
    """Of the training rows as they are. A model without that statistic gives the whitened one."""
    return Moments(fitted, fitted.unwhitened or fitted.statistics[target])


class TermEffects:
    """The mean as a sum over `names`: the intercept, if there is one, then each term, and last any drifts.

    With an intercept, each term's effect has a mean of zero over the training rows.
    `weights` has a sparse (features, names) matrix for each target.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.features = features = fitted.features
        terms = by_term(by_view(features))
        self._drifts = [each.drift for each in fitted.posteriors if each.drift]
        levels = features.drift.labels if features.drift else []
        self.names = ("intercept", *terms, *levels) if features.intercept else (*terms, *levels)
        self.owners = np.zeros(features.size, int)  # each feature's place in `names`
        for place, effects in enumerate(terms.values(), features.intercept):
            for effect in effects:
                self.owners[effect.columns] = place
        self.weights = [
            self._split(posterior.mean, row_moments(fitted, target))
            for target, posterior in enumerate(fitted.posteriors)
        ]
        self._unseen_means = [
            each.level_prior.mean if each.level_prior else np.nan for each in fitted.posteriors
        ]

    def _split(self, mean: Floats, moments: Moments) -> sparse.csr_array:
        weights = sparse.csr_array(shape := (self.features.size, len(self.names)))
        for part in decomposed(by_view(self.features), mean[:, None], moments.gram, moments.rows):
            places = (part.columns, np.full(len(part.columns), self.owners[part.columns[0]]))
            weights += sparse.csr_array((part.weights[:, 0], places), shape)
        if not self.features.intercept:
            return weights
        constants = -(moments.means @ weights)
        constants[0] = moments.means @ mean
        return weights + sparse.csr_array((constants, ([0] * shape[1], range(shape[1]))), shape)

    def __call__(self, encoded: Block) -> Floats:
        """(targets, names, rows), for rows that the model can predict."""
        result = np.empty((len(self.weights), len(self.names), encoded.rows))
        for rows, tile in tiles(self.features, encoded):
            entries = as_matrix((tile.index, tile.value), tile.size)
            for effects, weights in zip(result, self.weights, strict=True):
                effects[:, rows] = weights[tile.columns].T @ tile.dense + (entries @ weights).T
        for effects, drift in zip(result, self._drifts, strict=False):
            if encoded.cells is not None and encoded.rows:
                centres = drift.moments()[:, :1] * self.features.intercept
                effects[-len(centres) :] = drift.means(encoded.cells) - centres
                effects[0] += centres.sum()
        for novelty in novelties(self.features, encoded):
            used = sparse.coo_array(novelty.features)
            places = (self.owners[used.col + self.features.intercept], novelty.rows[used.row])
            for effects, mean in zip(result, self._unseen_means, strict=True):
                np.add.at(effects, places, mean * used.data)
        return result
