"""Which terms are worth a plot, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from blr_dask.features.decomposition import by_term, by_view
from blr_dask.fitted import Fitted
from blr_dask.inspection.effects import grouped_effects
from blr_dask.noise.learned import LogVariance
from blr_dask.report.effect import EffectView
from blr_dask.report.text import Figures

_FEWEST_DOF = 0.01
_NEGLIGIBLE = 1e-6  # of the largest importance
_SMALL = 0.05  # of the same
_FLAT_NOISE = 1e-3  # the range of a factor on the noise deviation that is no effect


@dataclass(frozen=True)
class Ranking:
    """The `effects` to draw, strongest first, and the terms that have no effect.

    `left_out` counts the other terms, and `errors` say why some could not be drawn.
    """

    effects: Sequence[EffectView]
    idle: Sequence[str]
    left_out: int
    errors: Sequence[str] = ()


def _share_of_largest(terms: Sequence[Figures]) -> dict[str, float]:
    """NaN where the model does not know the importance."""
    sizes = np.array([each["importance"] for each in terms], float)
    shares = sizes / (np.nan_to_num(sizes).max(initial=0) or 1)
    return {each["term"]: float(share) for each, share in zip(terms, shares, strict=True)}


def idle_terms(terms: Sequence[Figures]) -> list[str]:
    """The names of those `term_figures` that the fit has switched off."""
    shares = _share_of_largest(terms)
    dofs = np.array([each["effective_dof"] for each in terms], float)
    return [
        name
        for (name, share), dof in zip(shares.items(), dofs, strict=True)
        if share < _NEGLIGIBLE or dof < _FEWEST_DOF
    ]


def noise_terms(fitted: Fitted) -> list[str]:
    """The names that `grouped_effects` gives the terms of learned noise."""
    noise = fitted.spec.noise.variances(fitted.noise_state)
    if not isinstance(noise, LogVariance):
        return []
    return [f"noise: {name}" for name in by_term(by_view(noise.features))]


def _views(effects: Sequence[EffectView]) -> list[EffectView]:
    """What is drawn of one term: a plot for each cycle, and only the strongest of its profiles along one input."""
    drawable = [each for each in effects if each.is_drawable]
    profiles = sorted((each for each in drawable if each.held), key=lambda each: -each.spread)
    return [each for each in drawable if not each.held] + profiles[:1]


def _errors(found: dict[str, list[xr.Dataset]]) -> list[str]:
    return [
        f"The effect of {name} is not drawn. {each.attrs['error']}"
        for name, datasets in found.items()
        for each in datasets[:1]
        if "error" in each.attrs
    ]


def rank_terms(fitted: Fitted, target: int, terms: Sequence[Figures], most: int) -> Ranking:
    """The effects of the `most` important of a target's `term_figures`. The others are not computed.

    A small term whose band includes zero everywhere has no effect that the rows can show.
    """
    idle = idle_terms(terms)
    shares = _share_of_largest(terms)
    active = [each for each in terms if each["term"] not in idle]
    found = grouped_effects(fitted, {each["term"] for each in active[:most]})
    effects = []
    for each in active[:most]:
        name = each["term"]
        own = [EffectView(data, target, fitted.spec.scale, each["importance"]) for data in found[name]]
        if shares[name] < _SMALL and all(
            one.is_drawable and not one.held and not one.is_clear for one in own
        ):
            idle.append(name)
        else:
            effects += _views(own)
    return Ranking(effects, idle, len(active[most:]), _errors(found))


def rank_noise(fitted: Fitted, target: int, most: int) -> Ranking:
    """The `most` effects on learned noise that vary the most over the rows."""
    names = noise_terms(fitted)
    found = grouped_effects(fitted, names) if names else {}
    effects = []
    idle = []
    for name, datasets in found.items():
        views = _views([EffectView(data, target) for data in datasets])
        if views and all(np.ptp(each.mean) < _FLAT_NOISE and not each.missing for each in views):
            idle.append(name)
        else:
            effects += views
    effects.sort(key=lambda each: -each.spread)
    return Ranking(effects[:most], idle, len(effects[most:]), _errors(found))
