"""A fitted model applied to a block of rows, on the scale on which it was fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.features.map import FeatureMap
from blr_dask.features.novelty import extrapolations, novelties
from blr_dask.features.tiler import Tiler, tile_rows
from blr_dask.fitted import Fitted
from blr_dask.noise.learned import LogVariance
from blr_dask.prediction.outcome import Outcome
from blr_dask.solvers.groups.posteriors import GroupPredictor
from blr_dask.solvers.posterior import LevelPrior
from blr_dask.solvers.predictor import Predictor
from blr_dask.sources import Request
from blr_dask.statistics.tile import Tile

_DRIFT_TILE_VALUES = 2**23  # each tile runs the filter over the whole past of its series
_FAR = 0.25  # of a column's training range, beyond either end


@dataclass(frozen=True)
class Scores:
    """Each row's normal predictive distribution: (targets, rows), with NaN where there is none.

    `level_variance` is the part of `model_variance` that is due to weights, or steps of a drift, which the fit
    never met. `extrapolation_variance` is the part that is due to unknown slopes beyond the training range.
    """

    mean: Floats
    model_variance: Floats
    level_variance: Floats
    extrapolation_variance: Floats
    noise_variance: Floats
    outcome: Outcome

    @cached_property
    def variance(self) -> Floats:
        """Of a new observation."""
        return self.model_variance + self.noise_variance


class Scorer:
    """What a worker needs of a model, which leaves out the statistics.

    Under `per` each row goes to its own group's posterior. It gets NaN if that group has no fit, or if it has
    a level that no group had.
    """

    def __init__(self, fitted: Fitted) -> None:
        spec = fitted.spec
        features = fitted.features
        self.features = features
        self.targets = spec.target
        self._groups = fitted.groups
        self._predictors = [Predictor(each, features.slots > 0) for each in fitted.posteriors]
        self.level_priors: list[LevelPrior | None] = [each.level_prior for each in fitted.posteriors]
        self.level_priors = self.level_priors or [None] * len(self.targets)
        self._drifts = [each.drift for each in fitted.posteriors if each.drift]
        self._scales = np.array([[each.noise_variance] for each in fitted.posteriors])
        self._variances = spec.noise.variances(fitted.noise_state)
        self._noise_inputs = spec.pipeline(Request(spec.working_noise.numbers, spec.noise.levels)).required
        extrapolated = features.extrapolated
        self._known_levels = dict(features.known_levels)
        if isinstance(self._variances, LogVariance):
            extrapolated += self._variances.features.extrapolated
            self._known_levels |= self._variances.features.known_levels
        if fitted.groups:
            self._known_levels |= {column.name: column.known for column in fitted.groups.columns}
        self._near = _near_ranges(fitted, extrapolated)

    def __call__(self, block: Block) -> Scores:
        whole = has_inputs(self.features, block)
        known_variance = np.empty((len(self.targets), np.count_nonzero(whole)))
        mean, level_variance, outcome = self._score(block, whole, known_variance)
        beyond = self._extrapolation_variance(block.where(whole))
        return Scores(
            mean=_placed(mean, whole),
            model_variance=_placed(known_variance + level_variance + beyond, whole),
            level_variance=_placed(level_variance, whole),
            extrapolation_variance=_placed(beyond, whole),
            noise_variance=self._noise_variance(block),
            outcome=replace(outcome, respelled=self._respelled(block)),
        )

    def means(self, block: Block) -> tuple[Floats, Outcome]:
        """The mean alone, which needs no noise column, and what became of the rows."""
        whole = has_inputs(self.features, block)
        mean, _, outcome = self._score(block, whole, None)
        return _placed(mean, whole), replace(outcome, respelled=self._respelled(block))

    def unmasked(self, block: Block) -> Block:
        """Without a grid's cells that have no target now and had none in the fit, such as land in a grid of the sea."""
        if not self._groups:
            return block
        return block.where(~(self._groups.masks(block) & np.isnan(block.numbers[self.targets[0]])))

    def is_complete(self, block: Block) -> Flags:
        """The rows that have all that their mean and their noise need."""
        return has_inputs(self.features, block) & _complete(block, self._noise_inputs)

    def _score(self, block: Block, whole: Flags, variance: Floats | None) -> tuple[Floats, Floats, Outcome]:
        """The mean and the level variance of the `whole` rows. Fills in the known weights' `variance`, if given."""
        encoded = self.features.encoded(block.where(whole))
        mean = np.empty((len(self.targets), encoded.rows))
        ahead = np.zeros(mean.shape)
        groups = self._groups.fitted_places(block.where(whole)) if self._groups else None
        for rows, tile in tiles(self.features, encoded):
            for target, predictor in enumerate(self._predictors_of(groups, rows)):
                mean[target, rows] = np.where(predictor.estimable(tile), predictor.mean(tile), np.nan)
                if variance is not None:
                    variance[target, rows], ahead[target, rows] = predictor.variances(tile)
        level_variance, unseen = self._add_novelties(encoded, mean)
        level_variance += ahead
        groupless = np.zeros(encoded.rows, bool)
        if groups is not None:
            groupless = (groups < 0) | np.isnan(level_variance).any(axis=0)
            mean[:, groupless] = np.nan
            unseen &= ~groupless
        level_variance[np.isnan(mean)] = np.nan
        lost = np.isnan(mean).any(axis=0) & ~groupless
        outcome = Outcome(
            rows=block.rows,
            incomplete=block.rows - encoded.rows,
            unseen=int(np.count_nonzero(unseen)),
            unpredicted=int(np.count_nonzero(lost & unseen)),
            inestimable=int(np.count_nonzero(lost & ~unseen)),
            groupless=int(np.count_nonzero(groupless)),
            far=self._far(encoded),
            notes=block.notes,
        )
        return mean, level_variance, outcome

    def _predictors_of(self, groups: Integers | None, rows: slice) -> Sequence[Predictor | GroupPredictor]:
        """Each target's predictor for some rows of a block, whose groups are given under `per`."""
        if self._groups is None or groups is None:
            return self._predictors
        return [
            GroupPredictor(self._groups.posteriors, target, groups[rows])
            for target in range(len(self.targets))
        ]

    def _add_novelties(self, encoded: Block, mean: Floats) -> tuple[Floats, Flags]:
        """Add the prior mean of new weights in place. Returns their variance, and the rows with a new level."""
        variance = np.zeros(mean.shape)
        unseen = np.zeros(encoded.rows, bool)
        if self._drifts and encoded.cells is not None:
            unseen = self._drifts[0].table.numbers(encoded.cells[:, 0]) < 0
        for novelty in novelties(self.features, encoded):
            unseen[novelty.rows] |= novelty.cells is None
            for target, prior in enumerate(self.level_priors):
                mean[target, novelty.rows] += prior.mean * novelty.features.sum(axis=1) if prior else np.nan
                variance[target, novelty.rows] += novelty.variance(prior.factor) if prior else np.nan
        return variance, unseen

    def _extrapolation_variance(self, block: Block) -> Floats:
        variance = np.zeros((len(self.targets), block.rows))
        for novelty in extrapolations(self.features, block):
            for target, prior in enumerate(self.level_priors):
                variance[target, novelty.rows] += novelty.variance(prior.factor) if prior else 0.0
        return variance

    def _noise_scales(self, block: Block) -> Floats:
        if not self._groups:
            return self._scales
        groups = self._groups.fitted_places(block)
        return np.where(groups < 0, np.nan, self._groups.posteriors.noise_variance[groups].T)

    def _noise_variance(self, block: Block) -> Floats:
        noisy = self.is_complete(block)
        block = block.where(noisy)
        variances = self._noise_scales(block) * self._variances(block)
        if self.features.drift:
            series = self.features.drift.cells(block)[:, 0]
            variances = variances * [each.volatility(series) for each in self._drifts]
        return _placed(np.broadcast_to(variances, (len(self.targets), noisy.sum())), noisy)

    def _respelled(self, block: Block) -> dict[str, int]:
        return {
            f"{label!r} as {level!r} in column {name!r}": count
            for name, known in self._known_levels.items()
            if name in block.levels  # `means` may lack the noise's columns
            for (label, level), count in known.respelled(block.levels[name]).items()
        }

    def _far(self, block: Block) -> dict[str, int]:
        counts = {}
        for name, (low, high) in self._near.items():
            values = block.numbers.get(name, np.empty(0))  # `means` may lack the noise's columns
            if count := int(np.count_nonzero((values < low) | (values > high))):
                counts[name] = count
        return counts


def _near_ranges(fitted: Fitted, names: tuple[str, ...]) -> dict[str, tuple[float, float]]:
    """The values of each column that are not far from training. The range of few rows gets more room."""
    share = _FAR + 10 / max(fitted.counts.rows, 1)
    ranges = {name: fitted.counts.ranges[name] for name in names if name in fitted.counts.ranges}
    return {
        name: (low - share * (high - low), high + share * (high - low))
        for name, (low, high) in ranges.items()
    }


def tiles(features: FeatureMap, encoded: Block) -> Iterator[tuple[slice, Tile]]:
    """Runs of a block's rows, each with its features. A tile lasts until the next is made."""
    tiler = Tiler(features)
    step = _DRIFT_TILE_VALUES // tiler.width + 1 if features.drift else tile_rows(tiler.width)
    for start in range(0, encoded.rows, step):
        rows = slice(start, start + step)
        yield rows, tiler(encoded[rows])


def has_inputs(features: FeatureMap, block: Block) -> Flags:
    """The rows whose features can be computed."""
    needed = Request() if features.keeps_missing else Request(features.numbers, tuple(features.levels))
    if drift := features.drift:
        needed |= Request((drift.column,), () if features.keeps_missing else drift.by)
    return _complete(block, needed)


def _complete(block: Block, columns: Request) -> Flags:
    flags = np.ones(block.rows, bool)
    for name in columns.numbers:
        flags &= ~np.isnan(block.numbers[name])
    for name in columns.levels:
        flags &= block.levels[name].codes >= 0
    return flags


def _placed(values: Floats, where: Flags) -> Floats:
    if values.shape[-1] == len(where):
        return values
    result = np.full((len(values), len(where)), np.nan)
    result[:, where] = values
    return result
