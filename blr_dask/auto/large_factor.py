"""One factor with too many levels for the search. The fit can eliminate it, at a cost linear in its levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.auto.scales import Scale

_MOST_LEVELS = 300_000
_LEAST_GAIN, _LEAST_GAIN_A_ROW = 10.0, 2e-3  # in log evidence: it makes the fit slower, so it must matter
_RATIOS = np.geomspace(1e-3, 1e4, 22)[:, None]


@dataclass(frozen=True)
class LargeFactor:
    """Its `place` among the scales, its gain in log evidence, and its shrunk `effects` (responses, rows)."""

    place: int
    gain: float
    effects: Floats


def large_places(scales: Sequence[Scale], fewest: int) -> list[int]:
    """Where the factors with more than `fewest` levels are."""
    sizes = {place: scale.rungs[0].size for place, scale in enumerate(scales) if scale.reading == "levels"}
    return [place for place, size in sizes.items() if fewest < size <= _MOST_LEVELS]


def best_factor(
    scales: Sequence[Scale], places: Sequence[int], residuals: Floats, weights: Floats
) -> LargeFactor | None:
    """Of the factors at these places, the one that best explains the weighted residuals, if any does well."""
    factors = [_fitted(place, scales[place], residuals, weights) for place in places]
    best = max(factors, key=lambda factor: factor.gain)
    return best if best.gain > max(_LEAST_GAIN, _LEAST_GAIN_A_ROW * len(weights)) else None


def _fitted(place: int, scale: Scale, residuals: Floats, weights: Floats) -> LargeFactor:
    """A random effect for each level, at the best of a grid of prior ratios."""
    codes = scale.rows.levels[scale.column].codes + 1
    variances = _RATIOS / (1 + _RATIOS * np.bincount(codes, weights))
    gain = 0.0
    effects = []
    for residual in residuals:
        sums = np.bincount(codes, residual * np.sqrt(weights))
        left = np.maximum(1 - variances @ sums**2 / max(residual @ residual, 1e-300), 1e-12)
        gains = (np.log(variances / _RATIOS).sum(axis=1) - len(codes) * np.log(left)) / 2
        gain += max(gains.max(), 0.0)
        effects.append((variances[gains.argmax()] * sums)[codes])
    return LargeFactor(place, gain, np.array(effects))
