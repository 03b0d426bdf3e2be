"""Whether what an earlier fit placed (knots, centres, the noise function) still suits the rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from blr_dask.features.base import Term
from blr_dask.fitted import Fitted
from blr_dask.rows.counts import Ranges
from blr_dask.solvers.posterior import Posterior

_DRIFT = 0.25  # of the width of the range that the features were placed on
_FAR = 100.0  # widths; a shift by a value this far from the rows begins to cost digits
_NOISE_CHANGE = 1.25


def placed_columns(terms: Sequence[Term]) -> Iterator[str]:
    """The numeric columns on whose range some of the terms were placed."""
    for term in terms:
        if parts := getattr(term, "of", ()):
            yield from placed_columns(parts)
        elif term.needs_survey and not getattr(term, "period", None):
            yield from term.numbers


def _has_spread(placed: Sequence[float], now: Sequence[float]) -> bool:
    return max(placed[0] - now[0], now[1] - placed[1]) > _DRIFT * (placed[1] - placed[0])


def outgrown(terms: Sequence[Term], placed: Ranges, now: Ranges) -> bool:
    """Whether some column lies far outside the range on which its knots were placed."""
    return any(_has_spread(placed[name], now[name]) for name in placed_columns(terms))


def why_outdated(fitted: Fitted) -> str | None:
    """The reason to place everything again, after an update from which rows have left or changed."""
    placed = set(placed_columns(fitted.spec.all_terms))
    for name in (*fitted.spec.target, *(name for term in fitted.spec.all_terms for name in term.numbers)):
        if name not in fitted.placement.ranges or name not in fitted.counts.ranges:
            continue
        (low, high), (new_low, new_high) = fitted.placement.ranges[name], fitted.counts.ranges[name]
        vacated = max(new_low - low, 0) + max(high - new_high, 0)
        if vacated > (_DRIFT * (high - low) if name in placed else _FAR * (new_high - new_low)):
            return f"{name!r} spans {new_low:g} to {new_high:g} now, and spanned {low:g} to {high:g} then"
    if (ratio := _noise_change(fitted)) and _rows_have_left(fitted):
        return f"the squared residuals are {ratio:.3g} times what they were when the noise was estimated"
    return None


def drift_warnings(fitted: Fitted) -> list[str]:
    """Warnings for an update whose new rows lie far from where the features were placed, or are quieter."""
    warnings = []
    for name in dict.fromkeys(name for term in fitted.spec.all_terms for name in term.numbers):
        if name not in fitted.placement.ranges or name not in fitted.counts.ranges:
            continue
        (low, high), (new_low, new_high) = fitted.placement.ranges[name], fitted.counts.ranges[name]
        if _has_spread((low, high), (new_low, new_high)):
            warnings.append(
                f"Column {name!r} now spans {new_low:g} to {new_high:g}, far outside the {low:g} to {high:g} "
                "that its features were placed on. Run `blr fit` to place them again."
            )
    if (ratio := _noise_change(fitted)) and ratio < 1:
        warnings.append(
            f"The squared residuals are {ratio:.3g} times what they were when the noise was estimated, and an "
            "update keeps that estimate. Run `blr fit` to make it again."
        )
    return warnings


def noise_levels(posteriors: Sequence[Posterior]) -> list[float]:
    """Each target's mean squared whitened residual."""
    return [each.figures["noise_variance_ml"] for each in posteriors]


def _noise_change(fitted: Fitted) -> float | None:
    """By what factor the whitened residuals have changed under an estimated noise, if by more than chance."""
    if not fitted.spec.noise.passes or fitted.groups:
        return None
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.nan_to_num(
            np.log(np.divide(noise_levels(fitted.posteriors), fitted.placement.noise_levels))
        )
    largest = float(np.clip(logs[np.argmax(np.abs(logs))], -700, 700))
    chance = 6 / np.sqrt(fitted.counts.rows)  # three standard errors of the log of a ratio of two variances
    return float(np.exp(largest)) if abs(largest) > max(np.log(_NOISE_CHANGE), chance) else None


def _rows_have_left(fitted: Fitted) -> bool:
    """Whether a span that placed the model is gone or changed. One whose end an append has moved is neither."""
    spans = fitted.inventory.spans
    cuts = fitted.inventory.cuts
    return not fitted.placement.spans or any(
        key not in spans and (stop in cuts.get(name, [stop]) or stop > cuts[name][-1])
        for key, (name, stop) in fitted.placement.spans.items()
    )
