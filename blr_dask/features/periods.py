"""How a column of dates or numbers is cut into the periods of a level that drifts."""

from dataclasses import dataclass

import numpy as np

from blr_dask import times
from blr_dask.arrays.block import Floats, Integers

MOST_PERIODS = 2**37  # to either side of the origin
_SLACK = 1e-6  # of a step: rounding must not put the first instant of a period into the one before
_MONDAY = 4.0  # 5 January 1970, in days
_MOST_REGULAR = 100_000  # periods of a step that follows the rows' spacing
_MOST_SPARSE = 10_000  # the same, where most periods have no rows
_MOST_IRREGULAR = 1500  # periods of any other step that is chosen for them
_LONG_GAP = 1000  # times the median one
_ON_GRID = 0.9  # the share of gaps that must be whole steps
_STEPS = ("1s", "10s", "1min", "5min", "15min", "1h", "3h", "1D", "1W", "1M", "3M", "1Y", "10Y")


@dataclass(frozen=True)
class PeriodGrid:
    """Periods of one `step`, a written span. One begins at `origin` on the clock of `timezone`.

    A step in months follows the calendar, and its `origin` is the days by which the months' starts are moved.
    """

    step: float | str
    origin: float = 0.0
    timezone: str | None = None

    @staticmethod
    def of_step(step: float | str, timezone: str | None) -> "PeriodGrid":
        """Days and longer steps begin at midnight in `timezone`, and weeks on Monday."""
        if not isinstance(step, str) or times.span(step) < 1:
            return PeriodGrid(step)
        is_weekly = not times.months(step) and times.span(step) % 7 == 0
        return PeriodGrid(step, _MONDAY if is_weekly else 0.0, timezone)

    @staticmethod
    def suited_to(values: Floats, is_date: bool, timezone: str | None) -> "PeriodGrid":
        """The spacing of these values; or a coarser step, if they have none or it is too fine."""
        distinct = np.unique(values)
        if len(distinct) < 2:
            return PeriodGrid.of_step("1D" if is_date else 1.0, timezone)
        gaps = np.diff(distinct)
        span = float(np.minimum(gaps, _LONG_GAP * np.median(gaps)).sum())  # which no stray value stretches
        for usual, most in (
            (np.quantile(gaps, 0.25, method="lower"), _MOST_REGULAR),
            (gaps.min(), _MOST_SPARSE),
        ):
            if span <= most * usual and (grid := _spacing(distinct, float(usual), is_date, timezone)):
                return grid
        least = span / _MOST_IRREGULAR
        if is_date:
            return PeriodGrid.of_step(
                next((each for each in _STEPS if times.span(each) >= least), "10Y"), timezone
            )
        power = 10.0 ** np.floor(np.log10(least))
        return PeriodGrid(next(float(each * power) for each in (1, 2, 5, 10) if each * power >= least))

    def periods(self, values: Floats) -> Integers:
        """The number of the period in which each of these finite values lies."""
        shown = times.local(values, self.timezone) - self.origin
        if months := times.months(self.step):
            days = np.floor(np.clip(shown, -MOST_PERIODS, MOST_PERIODS) + _SLACK).astype(np.int64)
            return days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) // months
        steps = np.floor(shown / times.span(self.step) + _SLACK)
        return np.clip(steps, -MOST_PERIODS, MOST_PERIODS).astype(np.int64)

    def middles(self, periods: Integers) -> Floats:
        """The middle of each period. Where the step is the rows' spacing, that is about where its rows lie."""
        if months := times.months(self.step):
            ends = (np.array([periods, periods + 1]) * months).astype("datetime64[M]").astype("datetime64[D]")
            shown = ends.astype(float).mean(axis=0) + self.origin
        else:
            shown = (periods + 0.5) * times.span(self.step) + self.origin
        return 2 * shown - times.local(shown, self.timezone)


def _spacing(distinct: Floats, usual: float, is_date: bool, timezone: str | None) -> PeriodGrid | None:
    """The grid in the middle of whose periods these rising values lie, if their gaps are multiples of `usual`."""
    gaps = np.diff(distinct)
    steps = np.round(gaps / usual)
    is_whole = (steps > 0) & (np.abs(gaps / usual - steps) < 0.13)
    if is_whole.mean() < _ON_GRID:
        return None
    length = float(gaps[is_whole].sum() / steps[is_whole].sum())
    if not is_date:
        return _centred(PeriodGrid(length), distinct)
    months = round(length / times.MEAN_MONTH)
    is_even = len(gaps) > 3 and np.ptp(gaps[steps == 1]) < 0.5  # as every 30 days is, and no month
    if months and abs(length - months * times.MEAN_MONTH) < 1 and not is_even:
        return _centred(PeriodGrid(f"{months}M", 0.0, timezone), distinct)
    seconds = max(round(float(np.median(gaps[steps == 1])) * 86_400), 1)
    unit, name = next(
        each for each in ((86_400, "D"), (3600, "h"), (60, "min"), (1, "s")) if not seconds % each[0]
    )
    return _centred(PeriodGrid(f"{seconds // unit}{name}", 0.0, timezone if name == "D" else None), distinct)


def _centred(grid: PeriodGrid, distinct: Floats) -> PeriodGrid:
    """Moved so that the values lie in the middles, by the circular mean of their offsets."""
    length = times.span(grid.step)
    offsets = distinct - grid.middles(grid.periods(distinct))
    turn = np.angle(np.mean(np.exp(2j * np.pi * offsets / length))) / (2 * np.pi)
    return PeriodGrid(grid.step, float(turn * length), grid.timezone)
