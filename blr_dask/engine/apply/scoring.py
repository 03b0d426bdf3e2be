"""A fitted model applied to a block of rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blr_dask.core import sketch
from blr_dask.core.block import Block, Flags, Floats
from blr_dask.core.solve.posterior import LevelPrior
from blr_dask.core.solve.predictor import Predictor
from blr_dask.engine.fitted import Fitted
from blr_dask.features.novelty import novelties
from blr_dask.features.tiler import Tiler, tile_rows


@dataclass(frozen=True)
class Scores:
    """Each is (targets, rows), with NaN where an input is missing. `unseen` rows have an unseen level."""

    mean: Floats
    model_variance: Floats
    noise_variance: Floats
    unseen: Flags

    @cached_property
    def variance(self) -> Floats:
        return self.model_variance + self.noise_variance

    @property
    def unpredicted(self) -> int:
        return int(np.count_nonzero(self.unseen & np.isnan(self.mean).any(axis=0)))


def unpredicted_warning(count: int) -> str:
    return (
        f"{count:,} rows have a level that the fit never saw, and the prior says nothing about one, so their "
        "predictions are NaN. Use the `evidence` prior, or fit on rows with those levels."
    )


class Scorer:
    """What a worker needs of a model, which leaves out the statistics."""

    def __init__(self, fitted: Fitted) -> None:
        spec, features = fitted.spec, fitted.features
        self.features, self.targets, self.noise = features, spec.target, spec.noise
        self.predictors = [Predictor(each, features.slots > 0) for each in fitted.posteriors]
        self.level_priors: list[LevelPrior | None] = [each.level_prior for each in fitted.posteriors]
        self.scales = np.array([[each.noise_variance] for each in fitted.posteriors])
        self.variances, self.sketches = spec.noise.variances(fitted.noise_state), fitted.sketches

    def bounds(self, level: float) -> Floats:
        """The standardised ends of an interval: (2, targets, 1)."""
        sketches = [None] * len(self.targets) if self.sketches is None else self.sketches
        return np.array([sketch.interval(counts, level) for counts in sketches]).T[:, :, None]

    def __call__(self, block: Block) -> Scores:
        shape = (len(self.targets), block.rows)
        whole = complete(block, self.features.numbers, tuple(self.features.levels))
        mean, model_variance, unseen = self._of_complete(self.features.encoded(block.where(whole)))
        noisy = whole & complete(block, self.noise.numbers, self.noise.levels)
        noise = np.broadcast_to(self.scales * self.variances(block.where(noisy)), (shape[0], noisy.sum()))
        return Scores(
            _placed(mean, whole, np.nan),
            _placed(model_variance, whole, np.nan),
            _placed(noise, noisy, np.nan),
            _placed(unseen, whole, False),
        )

    def _of_complete(self, encoded: Block) -> tuple[Floats, Floats, Flags]:
        mean, variance = np.empty((2, len(self.targets), encoded.rows))
        tiler = Tiler(self.features)
        step = tile_rows(tiler.width)
        for start in range(0, encoded.rows, step):
            rows = slice(start, start + step)
            tile = tiler(encoded[rows])
            for target, predictor in enumerate(self.predictors):
                mean[target, rows], variance[target, rows] = predictor.mean(tile), predictor.variance(tile)
        unseen = np.zeros(encoded.rows, bool)
        for novelty in novelties(self.features, encoded):
            unseen[novelty.rows] = True
            for target, prior in enumerate(self.level_priors):
                mean[target, novelty.rows] += prior.mean * novelty.features.sum(axis=1) if prior else np.nan
                variance[target, novelty.rows] += novelty.variance(prior.factor) if prior else np.nan
        return mean, variance, unseen


def complete(block: Block, numbers: tuple[str, ...], levels: tuple[str, ...]) -> Flags:
    flags = np.ones(block.rows, bool)
    for name in numbers:
        flags &= ~np.isnan(block.numbers[name])
    for name in levels:
        flags &= block.levels[name].codes >= 0
    return flags


def _placed(values: np.ndarray, where: Flags, otherwise: float) -> np.ndarray:
    if values.shape[-1] == len(where):
        return values
    result = np.full((*values.shape[:-1], len(where)), otherwise, values.dtype)
    result[..., where] = values
    return result
