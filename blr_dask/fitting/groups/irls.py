"""The rounds of IRLS under `per`. Each group converges by itself, and all share the family's shapes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats
from blr_dask.errors import BlrError
from blr_dask.features.base import State
from blr_dask.fitting.irls import IrlsRounds
from blr_dask.noise.base import MeanFit, NoiseEstimate, Settled
from blr_dask.noise.working import IrlsStep
from blr_dask.per import GroupModels
from blr_dask.prediction.scoring import tiles
from blr_dask.solvers.priors import Evidence
from blr_dask.statistics.tile import Tile

_MOST_ROUNDS = 20
_RUNNING_AWAY = 1.3  # the growth of a deviation in one round. Under separation it is √e


@dataclass(frozen=True, kw_only=True)
class GroupStep(IrlsStep):
    """A move towards each row's own group's fit. Its `models` have nothing but their means."""

    models: GroupModels

    def linear(self, target: int, tile: Tile, block: Block) -> Floats:
        means = self.models.posteriors.mean[self.models.places(block), target]
        return np.einsum("rf,fr->r", means, tile.full()[: means.shape[1]])


@dataclass(frozen=True)
class GroupRounds(IrlsRounds):
    """With the `models` of the round before. A group that has not settled in the end is left without a fit."""

    models: GroupModels | None = None

    def given(self, fit: MeanFit) -> NoiseEstimate:
        models = fit.groups
        assert isinstance(models, GroupModels)
        is_last = self.rounds >= _MOST_ROUNDS
        unsettled = self._unsettled(models, is_last)
        if self.spec.likelihood.has_safer_weights and not self.finds_mode:
            return Settled(self._final_state(models, np.zeros(len(models), bool)))
        if (is_last or not unsettled.any()) and not self.finds_mode:
            return Settled(self._final_state(models, unsettled))
        bare: dict[str, Any] = {name: np.empty(0) for name in vars(models.posteriors) if name != "mean"}
        step = GroupStep((), models=replace(models, posteriors=replace(models.posteriors, **bare)))
        return replace(
            self,
            steps=[*self.steps, step],
            latest=[models.posteriors.mean],
            models=models,
            shapes=self._shapes_after(step, models),
            finds_mode=self.finds_mode and bool(unsettled.any()) and not is_last,
            rounds=self.rounds + 1,
        )

    def _unsettled(self, models: GroupModels, is_last: bool) -> Flags:
        """The groups whose weights still move, or whose deviations still grow, as where there is no mode.

        The evidence prior holds every weight but the first, and moves the others' deviations as it searches.
        """
        if self.models is None:
            return np.ones(len(models), bool)
        now = models.posteriors
        before = self.models.posteriors
        has_search = isinstance(self.spec.prior, Evidence)
        tolerance = 1.0 if is_last else 0.02 if has_search else 1e-6
        deviations = np.maximum(now.weight_std, before.weight_std)
        moves = np.abs(now.weights - before.weights) > tolerance * deviations + 1e-9 * np.abs(now.weights)
        grows = now.weight_std > _RUNNING_AWAY * before.weight_std
        if has_search:
            grows = grows[..., :1] & self.mean.features.intercept
        return np.asarray(moves.any(axis=(1, 2)) | grows.any(axis=(1, 2)))

    def _shapes_after(self, step: GroupStep, models: GroupModels) -> list[dict[str, float]]:
        if not (self.sample and self.spec.likelihood.free_shapes):
            return list(self.shapes)
        features = self.mean.features
        rows = features.encoded(self.sample)
        linear = np.concatenate([step.linear(0, tile, rows[some]) for some, tile in tiles(features, rows)])
        leverage = np.nansum(models.posteriors.effective_dof) / models.posteriors.rows.sum()
        return self.shapes_of(linear[None], [leverage])

    def _final_state(self, models: GroupModels, unsettled: Flags) -> State:
        """It blanks the unsettled groups in place, and every R², which is of the working response."""
        found = models.posteriors
        advice = "Their target may have one outcome only, or be separated by a term. Make `per` coarser"
        if not (found.is_fitted & ~unsettled).any():
            raise BlrError(f"None of the {len(models):,} groups converged. {advice}.")
        for values in (
            found.mean,
            found.weights,
            found.weight_std,
            found.noise_variance,
            found.effective_dof,
        ):
            values[unsettled] = np.nan
        found.r_squared[:] = np.nan
        warnings = []
        if len(places := np.flatnonzero(unsettled)):
            warnings.append(
                f"{len(places):,} of {len(models):,} groups, such as {models.name(places[0])}, did not "
                f"converge, so their weights and predictions are NaN. {advice}, or use products with a "
                "`categorical` term."
            )
        return {"shapes": list(self.shapes), "expansions": [], "warnings": warnings}
