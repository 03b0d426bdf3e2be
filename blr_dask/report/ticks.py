"""The ticks, labels and legends that the plots share."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullFormatter

from blr_dask.report.text import short

_MOST_TICKS = 7
_LARGEST_LOG = 300


def name_rows(axes: Axes, labels: Iterable[object]) -> None:
    """Label rows 0, 1, … from the top."""
    names = [short(each) for each in labels]
    axes.set_yticks(range(len(names)), names, fontsize="small" if len(names) > 14 else "medium")
    axes.set_ylim(len(names) - 0.4, -0.6)


def write_ticks(axis: Axis, write: Callable[[float], str]) -> None:
    """Label each tick with the text of its value."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axis.set_minor_formatter(NullFormatter())


def legend_above(axes: Axes) -> None:
    """A legend in one line, where it hides nothing."""
    axes.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=3,
        borderaxespad=0.1,
        columnspacing=1,
        handlelength=1.2,
    )


class _RoundValues(Locator):
    """Ticks at round values of t, on an axis of log(t + shift)."""

    def __init__(self, shift: float) -> None:
        self._shift = shift

    def __call__(self) -> Sequence[float]:
        assert self.axis
        low, high = np.clip(sorted(self.axis.get_view_interval()), -_LARGEST_LOG, _LARGEST_LOG)
        if high - low < np.log(8):
            values = MaxNLocator(_MOST_TICKS, steps=[1, 2, 2.5, 5, 10]).tick_values(
                *(np.exp([low, high]) - self._shift)
            )
            return [np.log(each + self._shift) for each in values if each + self._shift > 0]
        first = 0 if self._shift else np.floor(low / np.log(10))
        powers = 10 ** np.arange(first, high / np.log(10) + 1)
        for steps in ([1, 2, 5], [1, 3], [1]):
            ticks = np.log(np.outer(powers, steps).ravel() + self._shift)
            ticks = np.append(0.0, ticks) if self._shift else ticks
            ticks = ticks[(low <= ticks) & (ticks <= high)]
            if len(ticks) <= _MOST_TICKS:
                break
        return list(ticks[:: len(ticks) // (_MOST_TICKS + 1) + 1])


def log_ticks(axis: Axis, shift: float = 0.0, prefix: str = "") -> None:
    """Label an axis of log(t + shift) with values of t."""

    def write(tick: float) -> str:
        value = round(np.exp(tick) - shift, 12) if shift else np.exp(tick)
        return f"{prefix}{value:,.7g}".replace("-", "−")

    axis.set_major_locator(_RoundValues(shift))
    write_ticks(axis, write)


def date_ticks(axis: Axis, period: float | None) -> None:
    """Label an axis of matplotlib's days with dates, or within a cycle, with its hours, weekdays or months."""
    locator: dates.DateLocator
    pattern: str | None
    if period == 1:
        locator, pattern = dates.HourLocator(range(0, 24, 6)), "%H:%M"
    elif period == 7:
        locator, pattern = dates.DayLocator(), "%a"
    elif period and round(period) == 365:
        locator, pattern = dates.MonthLocator(range(1, 13, 2)), "%b"
    else:
        locator, pattern = dates.AutoDateLocator(minticks=2, maxticks=_MOST_TICKS), None
    axis.set_major_locator(locator)
    axis.set_major_formatter(
        dates.DateFormatter(pattern)
        if pattern
        else dates.ConciseDateFormatter(locator, show_offset=not period)
    )
