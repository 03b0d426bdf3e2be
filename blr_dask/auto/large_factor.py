"""One factor with too many levels for the search. The fit can eliminate it, at a cost linear in its levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.auto.encodings import Encoding

_MOST_LEVELS = 300_000
_LEAST_GAIN = 10.0  # in log evidence: it makes the fit slower, so it must matter
_LEAST_GAIN_A_ROW = 2e-3
_RATIOS = np.geomspace(1e-3, 1e4, 22)[:, None]


@dataclass(frozen=True)
class LargeFactor:
    """A factor with very many levels, as the search found it.

    Its `place` among the encodings, its gain in log evidence, and its shrunk `effects` (responses, rows).
    """

    place: int
    gain: float
    effects: Floats


def large_places(encodings: Sequence[Encoding], fewest: int) -> list[int]:
    """Where the factors with more than `fewest` levels are."""
    sizes = {
        place: encoding.resolutions[0].size
        for place, encoding in enumerate(encodings)
        if encoding.kind == "levels"
    }
    return [place for place, size in sizes.items() if fewest < size <= _MOST_LEVELS]


def best_factor(
    encodings: Sequence[Encoding], places: Sequence[int], residuals: Floats, weights: Floats
) -> LargeFactor | None:
    """Of the factors at these places, the one that best explains the weighted residuals, if any does well."""
    factors = [_fitted(place, encodings[place], residuals, weights) for place in places]
    best = max(factors, key=lambda factor: factor.gain)
    return best if best.gain > max(_LEAST_GAIN, _LEAST_GAIN_A_ROW * len(weights)) else None


def _fitted(place: int, encoding: Encoding, residuals: Floats, weights: Floats) -> LargeFactor:
    """A random effect for each level, at the best of a grid of prior ratios."""
    codes = encoding.rows.levels[encoding.column].codes + 1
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
