"""The ways to encode one column as ordinary terms, each at resolutions from coarse to fine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import floor
from typing import Any, Literal, NamedTuple

import numpy as np

from blr_dask.arrays.block import Block, Floats, Levels
from blr_dask.auto.columns import Inputs, is_code
from blr_dask.auto.design import Design
from blr_dask.features import Categorical, Spline
from blr_dask.features.base import Term
from blr_dask.features.map import FeatureMap
from blr_dask.times import local

EncodingKind = Literal["levels", "curve", "trend", "movements", "day", "week", "month", "year", "dates"]
Role = Literal["starter", "alone", "plain"]
_LINE = 1  # the size of a spline that is one centred line
_HATS = (3, 5, 9, 17, 33, 65, 129, 257, 513)
MOST_VALUES = 600  # that may each have a weight
_OUTLIERS = 20  # the rows at each end that a line does not follow, if they lie far out
_YEAR = 365.2425
_YEARS = {"360_day": 360.0, "noleap": 365.0, "365_day": 365.0, "all_leap": 366.0, "366_day": 366.0}
_SECONDS_A_DAY = 86_400


class Resolution(NamedTuple):
    """One term that encodes a column. The search tries a "starter" in new products, and none that stands "alone"."""

    term: Term
    size: int
    role: Role = "plain"

    @property
    def slots(self) -> int:
        return min(self.term.degree + 1, self.size) if isinstance(self.term, Spline) else 1


@dataclass(frozen=True)
class Encoding:
    """One way to encode a column, such as its levels or its weekly cycle.

    `rows` holds that column of the sample. A trend that `is_beside_drift` may only reshape a daily cycle, which
    follows the seasons. In any other product it would buy the luck of a few days, and carry that forward.
    """

    column: str
    kind: EncodingKind
    resolutions: Sequence[Resolution]
    rows: Block
    is_beside_drift: bool = False

    def design(self, step: int) -> Design:
        """The features of one resolution, as the fit will make them."""
        features = FeatureMap.learned(
            [self.resolutions[step].term], self.rows, intercept=False, keeps_missing=True
        )
        return Design.of(*features.bases[0].entries(features.encoded(self.rows)))


def _spline(column: str, size: int, role: Role = "plain", degree: Any = 1, **keys: Any) -> Resolution:
    keys.setdefault("cautious", True)
    return Resolution(Spline(columns=(column,), size=size, degree=degree, **keys), size, role)


def encodings_of(column: str, inputs: Inputs, sample: Block, growth: float) -> list[Encoding]:
    """The encodings that the column's values can support. The table has `growth` times the sample's rows."""
    kind = inputs.kinds[column]
    if kind == "text" or (column in sample.levels and is_code(column, sample.numbers[column])):
        return [as_levels(column, sample.levels[column], growth)]
    values = sample.numbers[column]
    rows = Block(sample.rows, {column: values})
    present = np.sort(values[~np.isnan(values)])
    if kind == "date" and present[0] < present[-1]:
        kinds = _calendar(column, present, inputs.timezone(column, present), inputs.calendars.get(column))
        return [Encoding(column, kind, resolutions, rows) for kind, resolutions in kinds]
    return [Encoding(column, "curve", list(_curves(column, present)), rows)]


def as_levels(column: str, levels: Levels, growth: float) -> Encoding:
    """A weight for each level. Its size counts the levels that only rows outside the sample have."""
    counts = np.bincount(levels.codes[levels.codes >= 0])
    size = np.count_nonzero(counts) + round(np.sum(counts == 1) * np.log(growth))
    resolution = Resolution(Categorical(columns=(column,)), int(size), "starter")
    return Encoding(column, "levels", [resolution], Block(len(levels.codes), levels={column: levels}))


def _curves(column: str, ordered: Floats) -> Iterator[Resolution]:
    """Lines in the value, hats on the rank, and last a weight for each value."""
    distinct = len(np.unique(ordered))
    low = float(ordered[0])
    if distinct == 1:  # only its being missing can matter
        yield _spline(column, 2, "starter", degree=0, range=(low, low + max(abs(low), 1.0)), cautious=False)
        return
    if distinct > 2:
        yield from _lines(column, ordered)
        yield _spline(column, _LINE, "starter", knots="quantile")
    for size in _HATS:
        if size < min(distinct * (0.8 if distinct <= MOST_VALUES else 1.0), len(ordered) / 4):
            yield _spline(column, size, "starter" if size == 5 else "plain", knots="quantile")
    if distinct <= min(MOST_VALUES, max(len(ordered) / 4, 2)):
        yield _spline(column, distinct, "starter" if distinct <= 7 else "plain", degree=0, knots="quantile")


def bulk_range(ordered: Floats) -> tuple[float, float] | None:
    """The range of all but a few rows at each end, if those lie far out."""
    spared = min(_OUTLIERS, len(ordered) // 50)
    low, high = float(ordered[spared]), float(ordered[-1 - spared])
    return (low, high) if 0 < high - low < 0.8 * (ordered[-1] - ordered[0]) else None


def _lines(column: str, ordered: Floats) -> Iterator[Resolution]:
    """A slope that rests on a few far rows is a risk, so products get one that stops short of them."""
    if bulk := bulk_range(ordered):
        yield _spline(column, _LINE, "alone")
    yield _spline(column, _LINE, range=bulk)


def with_whole_line(curve: Encoding) -> Encoding:
    """With one line through all the rows, in place of the two that far rows called for."""
    return replace(curve, resolutions=[_spline(curve.column, _LINE), *curve.resolutions[2:]])


def _calendar(
    column: str, ordered: Floats, zone: str | None, calendar: str | None
) -> Iterator[tuple[EncodingKind, list[Resolution]]]:
    """A trend that is flat beyond the range, the cycles that the rows can show, and passing movements."""
    distinct = np.unique(ordered)
    span = distinct[-1] - distinct[0]
    spacing = np.quantile(np.diff(distinct), 0.1)  # a cycle shows only in rows less than half of it apart
    year = _YEARS.get(calendar or "", _YEAR)
    clock = local(distinct, zone)
    times_of_day = len(np.unique(np.round(clock * _SECONDS_A_DAY) % _SECONDS_A_DAY))

    sizes = [size for size in (_LINE, 3, 5, 9, 17) if size <= max(len(distinct), 2)]
    yield "trend", [_spline(column, size, "starter" if size in (_LINE, 5) else "plain") for size in sizes]
    if span >= 2 and spacing < 0.55 and times_of_day > 1:
        cycle: dict[str, Any] = {"period": 1.0, "timezone": zone}
        resolutions = [
            _spline(column, size, "starter" if size == 6 else "plain", **cycle) for size in (3, 6, 12)
        ]
        resolutions.append(_spline(column, 24, "starter", degree=0, **cycle))
        if times_of_day > 24:
            resolutions += [
                _spline(column, 24, **cycle),
                *(_spline(column, size, degree=0, **cycle) for size in (48, 96)),
            ]
        yield "day", resolutions
    if span >= 14 and spacing <= 3.5 and not calendar and len(np.unique(np.floor(clock) % 7)) > 1:
        yield "week", [_spline(column, 7, "starter", degree=0, period=7.0, timezone=zone)]
    if span >= 1.5 * year and len(distinct) > 2 * span / year:
        sizes = [
            size for size in (4, 6, 12, 24, 52, 122, 365) if size <= max(1.1 * len(distinct) * year / span, 4)
        ]
        yield (
            "year",
            [_spline(column, size, "starter" if size == 4 else "plain", period=year) for size in sizes],
        )
    if resolutions := list(_movements(column, distinct, midnight=float(distinct[0] - clock[0]))):
        yield "movements", resolutions


def _movements(column: str, distinct: Floats, midnight: float) -> Iterator[Resolution]:
    """Fine splines with a spare weight past each end, so that the last day's luck is not carried forward."""
    first, last = float(distinct[0]), float(distinct[-1])
    days = floor(last - midnight) - floor(first - midnight) + 1
    for pieces in (32, 64, 128, 256, 512):
        if pieces < len(distinct) / 2 and not days / 2 < pieces <= 2 * days:
            step = (last - first) / pieces
            yield _spline(column, pieces + 3, range=(first - step, last + step), cautious=False)
    if 14 <= days <= 1500:
        start = floor(first - midnight) + round(midnight, 6) - 1
        yield _spline(column, days + 2, degree=0, range=(start, start + days + 2), cautious=False)
