"""The encodings that the search may choose among, once the columns are vetted and a pilot fit has read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.auto.clock import find_time_column
from blr_dask.auto.columns import Inputs, unfit
from blr_dask.auto.encodings import Encoding, Resolution, as_levels, encodings_of, with_whole_line
from blr_dask.auto.numbers import far_rows_follow_line, holds_labels, only_orders_rows
from blr_dask.auto.pilot import PilotFit, pilot_fits
from blr_dask.auto.special_days import special_days
from blr_dask.features import Calendar
from blr_dask.features.calendar import day_numbers

_FEWEST_DAYS = 60  # with rows, to tell one day of the month from another


@dataclass(frozen=True)
class SearchSample:
    """The rows to search, and their weights. The table has `growth` times as many."""

    block: Block
    weights: Floats
    growth: float


@dataclass(frozen=True)
class Menu:
    """The `encodings` of the usable columns, and the `reasons` why the others are not."""

    encodings: Sequence[Encoding]
    reasons: Mapping[str, str]

    @staticmethod
    def of(inputs: Inputs, sample: SearchSample) -> "Menu":
        """What the columns' values alone suggest."""
        reasons = {name: reason for name in inputs.kinds if (reason := unfit(name, inputs, sample.block))}
        usable = (name for name in inputs.kinds if name not in reasons)
        encodings = [
            each for name in usable for each in encodings_of(name, inputs, sample.block, sample.growth)
        ]
        return Menu(encodings, reasons)

    @property
    def columns(self) -> list[str]:
        """Those that have an encoding."""
        return list(dict.fromkeys(each.column for each in self.encodings))

    def revised(
        self, inputs: Inputs, sample: SearchSample, responses: Floats, drifts_along: str | None
    ) -> "Menu":
        """With what a pilot fit shows of each column of numbers or dates."""
        pilots = pilot_fits(self.encodings, responses, sample.weights)
        usable = replace(inputs, kinds={name: inputs.kinds[name] for name in self.columns})
        clock = find_time_column(usable, sample.block)
        times = {drifts_along, *(clock.columns if clock else ())}
        is_spared = inputs.named or len(self.columns) == 1
        encodings = []
        reasons = dict(self.reasons)
        for encoding in self.encodings:
            name = encoding.column
            if encoding.kind == "trend":
                encodings += [encoding, *_special_days(encoding, inputs, pilots)]
            elif encoding.kind != "curve" or name in times:
                encodings.append(encoding)
            elif not is_spared and _only_orders_rows(encoding, responses, pilots):
                reasons[name] = "it only orders the rows"
            else:
                encodings.append(_revised_curve(encoding, pilots, sample.growth))
        menu = Menu(encodings, reasons)
        return menu._beside_drift(drifts_along) if drifts_along else menu

    def _beside_drift(self, column: str) -> "Menu":
        """Without the terms that would compete with a drift along this column. Its trend may reshape a day."""
        kept = (
            each
            for each in self.encodings
            if each.column != column or each.kind not in ("movements", "curve")
        )
        encodings = [
            replace(each, is_beside_drift=each.column == column and each.kind == "trend") for each in kept
        ]
        return replace(self, encodings=encodings)

    def coarse(self, most_knots: int) -> "Menu":
        """With no more weights than this for any number."""

        def kept(encoding: Encoding) -> list[Resolution]:
            return [
                each for each in encoding.resolutions if encoding.kind == "levels" or each.size <= most_knots
            ]

        return replace(self, encodings=[replace(each, resolutions=kept(each)) for each in self.encodings])


def _only_orders_rows(encoding: Encoding, responses: Floats, pilots: Sequence[PilotFit]) -> bool:
    name = encoding.column
    return bool(pilots) and all(
        only_orders_rows(
            encoding.rows.numbers[name], response, pilot.partial_residuals(name), pilot.residuals
        )
        for response, pilot in zip(responses, pilots, strict=True)
    )


def _revised_curve(encoding: Encoding, pilots: Sequence[PilotFit], growth: float) -> Encoding:
    name = encoding.column
    values = encoding.rows.numbers[name]
    partials = [pilot.partial_residuals(name) for pilot in pilots]
    if any(holds_labels(values, each) for each in partials):
        return as_levels(name, Levels.of_numbers(values), growth)
    return (
        with_whole_line(encoding)
        if any(far_rows_follow_line(values, each) for each in partials)
        else encoding
    )


def _special_days(trend: Encoding, inputs: Inputs, pilots: Sequence[PilotFit]) -> list[Encoding]:
    """The days of the month and the dates of the year, if the rows are of most days and the calendar is the usual."""
    name = trend.column
    times = trend.rows.numbers[name]
    known = ~np.isnan(times)
    timezone = inputs.timezone(name, times[known])
    days = day_numbers(times[known], timezone)
    distinct = np.unique(days)
    if inputs.calendars.get(name) or len(distinct) < _FEWEST_DAYS or np.median(np.diff(distinct)) > 1:
        return []
    found = [special_days(days, pilot.residuals[known]) for pilot in pilots]
    of_month = tuple(dict.fromkeys(day for own, _ in found for day in own))
    of_year = tuple(sorted({date for _, own in found for date in own}))
    months = [Resolution(Calendar(columns=(name,), days=tuple(range(1, 32)), timezone=timezone), 31)]
    if of_month:
        term = Calendar(columns=(name,), days=of_month, timezone=timezone)
        months.insert(0, Resolution(term, len(of_month), "starter"))
    encodings = [Encoding(name, "month", months, trend.rows)]
    if of_year:
        term = Calendar(columns=(name,), dates=of_year, timezone=timezone)
        encodings.append(Encoding(name, "dates", [Resolution(term, len(of_year), "starter")], trend.rows))
    return encodings
