"""A model with `per` applied to a block of rows: each row goes to its own group's posterior."""

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.features.novelty import novelties
from blr_dask.fitted import Fitted
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import Scorer, tiles

_ROUNDING = 1e-7  # what may be left of the terms of a row's product with a probe


class GroupScorer(Scorer):
    """A row gets NaN if its group has no fit, or if it has a level that no group had."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        assert fitted.groups
        self._models = fitted.groups

    def unmasked(self, block: Block) -> Block:
        """Without the cells that have no target now and had none in the fit."""
        return block.where(~(self._models.masks(block) & np.isnan(block.numbers[self.targets[0]])))

    def _groups(self, block: Block) -> Integers:
        places = self._models.places(block)
        return np.where(np.isnan(self._models.posteriors.noise_variance[places, 0]), -1, places)

    def _noise_scales(self, block: Block) -> Floats:
        groups = self._groups(block)
        return np.where(groups < 0, np.nan, self._models.posteriors.noise_variance[groups].T)

    def _score(self, block: Block, whole: Flags, variance: Floats | None) -> tuple[Floats, Floats, Outcome]:
        from blr_dask.statistics.packed import squared_norms  # which loads the compiler

        posteriors = self._models.posteriors
        groups = self._groups(block.where(whole))
        encoded = self.features.encoded(block.where(whole))
        mean = np.empty((len(self.targets), encoded.rows))
        is_open, is_new = np.zeros((2, encoded.rows), bool)
        for rows, tile in tiles(self.features, encoded):
            features = np.ascontiguousarray(tile.full())
            own = groups[rows]
            mean[:, rows] = np.einsum("rtf,fr->tr", posteriors.mean.take(own, axis=0), features)
            if variance is not None:
                variance[:, rows] = squared_norms(posteriors.root, own, features)
            if posteriors.probes.size:
                terms = posteriors.probes[own] * features.T[:, :, None]
                is_open[rows] = (np.abs(terms.sum(axis=1)) > _ROUNDING * np.abs(terms).sum(axis=1)).any(
                    axis=1
                )
        for novelty in novelties(self.features, encoded):
            is_new[novelty.rows] = True
        is_groupless = (groups < 0) | is_new
        mean[:, is_groupless | is_open] = np.nan
        outcome = Outcome(
            rows=block.rows,
            incomplete=block.rows - encoded.rows,
            inestimable=int(np.count_nonzero(is_open & ~is_groupless)),
            groupless=int(np.count_nonzero(is_groupless)),
            far=self._far(encoded),
            notes=block.notes,
        )
        return mean, np.where(np.isnan(mean), np.nan, 0.0), outcome


def scorer_for(fitted: Fitted) -> Scorer:
    """The scorer of any model."""
    return GroupScorer(fitted) if fitted.groups else Scorer(fitted)
