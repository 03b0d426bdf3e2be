"""The ticks, labels and legends that the plots share."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullFormatter, ScalarFormatter

from blr_dask.arrays.block import Floats
from blr_dask.report.text import short

_MOST_TICKS = 7
_LARGEST_LOG = 300
_SUFFIXES = {1e12: "T", 1e9: "B", 1e6: "M", 1e3: "k"}


def name_rows(axes: Axes, labels: Iterable[object]) -> None:
    """Label rows 0, 1, … from the top."""
    names = [short(each) for each in labels]
    axes.set_yticks(range(len(names)), names, fontsize="small" if len(names) > 14 else "medium")
    axes.set_ylim(len(names) - 0.4, -0.6)


def write_ticks(axis: Axis, write: Callable[[float], str]) -> None:
    """Label each tick with the text of its value."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axis.set_minor_formatter(NullFormatter())


def shorten_large_ticks(axis: Axis) -> None:
    """Write 2M for 2000000, on an axis of plain numbers whose labels would else run into each other."""
    largest = np.abs(axis.get_view_interval()).max()
    if isinstance(axis.get_major_formatter(), ScalarFormatter) and 1e5 <= largest < 1e15:
        unit = next(each for each in _SUFFIXES if each <= largest)
        write_ticks(
            axis, lambda value: f"{value / unit:.12g}{_SUFFIXES[unit]}".replace("-", "−") if value else "0"
        )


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
        gap = (high - low) / (8 if isinstance(self.axis, XAxis) else 14)  # labels are wider than tall
        for values in self._choices(low, high):
            ticks = np.log(values[values + self._shift > 0] + self._shift)
            ticks = ticks[(low <= ticks) & (ticks <= high)]
            if (np.diff(ticks) >= gap).all():
                break
        return list(ticks)

    def _choices(self, low: float, high: float) -> Iterator[Floats]:
        """Sets of values, each sparser than the one before."""
        if high - low < np.log(8):
            for count in range(_MOST_TICKS, 1, -1):
                locator = MaxNLocator(count, steps=[1, 2, 5, 10])
                yield np.array(locator.tick_values(*(np.exp([low, high]) - self._shift)))
            return
        powers = np.arange(0 if self._shift else np.floor(low / np.log(10)), high / np.log(10) + 1)
        for steps in ([1, 2, 5], [1, 3]):
            yield np.append(0, np.outer(10**powers, steps))
        for stride in range(1, len(powers) + 1):
            yield np.append(0, 10 ** powers[powers % stride == 0][int(self._shift) :])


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
        locator = dates.HourLocator(range(0, 24, 6))
        pattern = "%H:%M"
    elif period == 7:
        locator = dates.DayLocator()
        pattern = "%a"
    elif period and round(period) in (360, 365, 366):
        locator = dates.MonthLocator(range(1, 13, 2))
        pattern = "%b"
    else:
        locator = dates.AutoDateLocator(minticks=2, maxticks=_MOST_TICKS)
        pattern = None
    axis.set_major_locator(locator)
    axis.set_major_formatter(
        dates.DateFormatter(pattern)
        if pattern
        else dates.ConciseDateFormatter(locator, show_offset=not period)
    )
