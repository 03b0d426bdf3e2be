"""The columns of a very wide table that are worth a search, by iterated sure independence screening."""

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.auto.encodings import Encoding
from blr_dask.auto.menu import Menu, SearchSample

_MOST_NUMBERS = 500
_MOST_STEPS = 100
_PARTNERS = 10  # the strongest features, whose interactions with every column are scored too


def shortlisted(menu: Menu, sample: SearchSample, responses: Floats, spared: str | None = None) -> Menu:
    """Without the columns of numbers that show the least effect on the responses, if there are very many."""
    curves = [each for each in menu.encodings if each.kind == "curve" and each.column != spared]
    if len(curves) <= _MOST_NUMBERS:
        return menu
    features = np.concatenate([_features(each, sample.weights).astype(np.float32) for each in curves])
    scores = np.zeros(len(features))
    for response in responses:
        centred = response - np.average(response, weights=sample.weights)
        scores = np.maximum(scores, _best_scores(features, centred * np.sqrt(sample.weights)))
    order = np.argsort(-scores.reshape(len(curves), -1).max(axis=1), kind="stable")
    reasons = {curves[place].column: "no effect found" for place in np.sort(order[_MOST_NUMBERS:])}
    return Menu([each for each in menu.encodings if each.column not in reasons], {**menu.reasons, **reasons})


def _features(curve: Encoding, weights: Floats) -> Floats:
    """A column's value, a cubic in its rank and a flag for its missing values: weighted, centred and of length one."""
    values = curve.rows.numbers[curve.column]
    is_missing = np.isnan(values)
    _, codes, counts = np.unique(values[~is_missing], return_inverse=True, return_counts=True)
    ranks = np.zeros(len(values))
    ranks[~is_missing] = (2 * np.cumsum(counts) - counts)[codes] / len(codes) - 1
    line = np.nan_to_num(values - values[~is_missing].mean())
    line /= np.abs(line).max() or 1.0
    features = np.array([line, ranks, ranks**2, ranks * (ranks**2 - 0.6), is_missing])
    features = (features - (features @ weights / weights.sum())[:, None]) * np.sqrt(weights)
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)


def _scores(features: Floats, residuals: Floats) -> Floats:
    """Each feature's squared z-score as the only regressor of the residuals."""
    return np.square(features @ residuals.astype(np.float32), dtype=float) / max(np.mean(residuals**2), 1e-20)


def _best_scores(features: Floats, residuals: Floats) -> Floats:
    """Each feature's highest score along an orthogonal matching pursuit, so that strong effects hide no weak one."""
    best = np.zeros(len(features))
    taken = []
    basis = np.empty((0, len(residuals)))
    for _ in range(_MOST_STEPS):
        scores = _scores(features, residuals)
        best = np.maximum(best, scores)
        if scores.max() < 2 * np.log(len(features)):  # about the most that chance gives
            break
        taken.append(scores.argmax())
        best[taken[-1]] = np.inf  # or else the many copies of a stronger column could crowd it out
        direction = features[taken[-1]] - (basis @ features[taken[-1]]) @ basis
        basis = np.vstack([basis, direction / np.linalg.norm(direction)])
        residuals = residuals - (basis[-1] @ residuals) * basis[-1]
    for partner in taken[:_PARTNERS]:
        best = np.maximum(best, _scores(features, residuals * features[partner]))
    return best
