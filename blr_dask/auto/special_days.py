"""Days of the month and fixed dates of the year that stand out from the days around them, time after time."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import pandas as pd

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.features.calendar import month_days

T = TypeVar("T")
_NEIGHBOURS = 15  # days, whose median is a day's usual level
_LAST_DAYS = 7  # of a month, which may be counted from its end
_SIGNIFICANT = 4.0  # standard errors, since hundreds of dates are tried
_REPEATED = 2.5  # standard errors, without the most striking occurrence
_MOST_KINDS = 40


def special_days(days: Integers, residuals: Floats) -> tuple[list[int], list[str]]:
    """The days of the month, with −1 for the last, and the dates such as "12-25", from each row's day number.

    A day counts once however many rows it has, since they share their luck.
    """
    distinct, codes = np.unique(days, return_inverse=True)
    means = pd.Series(np.bincount(codes, residuals) / np.bincount(codes))
    excess = (means - means.rolling(_NEIGHBOURS, center=True, min_periods=1).median()).to_numpy(copy=True)
    spread = max(1.25 * np.quantile(np.abs(excess), 0.6), 1e-9)  # a normal's deviation, whatever stands out
    month, day, from_end = month_days(distinct)
    of_month = {-count: from_end == -count for count in range(1, _LAST_DAYS + 1)}
    of_month |= {count: day == count for count in range(1, 32)}
    dates = 100 * month + day
    of_year = {f"{each // 100:02}-{each % 100:02}": dates == each for each in np.unique(dates)}
    return _standing_out(of_month, excess, spread), _standing_out(of_year, excess, spread)


def _standing_out(kinds: Mapping[T, Flags], excess: Floats, spread: float) -> list[T]:
    """The kinds of day with a clear `excess`, clearest first. That of each one found is taken out of it."""
    found: list[T] = []
    is_free = np.ones(len(excess), bool)
    while len(found) < _MOST_KINDS:
        scores = {kind: _score(excess[flags & is_free] / spread) for kind, flags in kinds.items()}
        best = max(scores, key=scores.__getitem__)
        if scores[best] < _SIGNIFICANT:
            break
        found.append(best)
        own = kinds[best] & is_free
        excess[own] -= np.median(excess[own])
        is_free &= ~own
    return found


def _score(values: Floats) -> float:
    """The z-score of the values' mean, or 0 unless it repeats: most of them, and all but the largest, must show it."""
    if len(values) < 2:
        return 0.0
    rising = np.sort(values * np.sign(values.mean()))
    if rising[:-1].sum() / np.sqrt(len(values) - 1) < _REPEATED or np.median(rising) < 0.5 * rising.mean():
        return 0.0
    return float(rising.sum() / np.sqrt(len(values)))
