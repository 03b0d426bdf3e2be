"""B-splines, cubic, piecewise linear or in steps, of a column, of its rank or of its place in a cycle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import sparse

from blr_dask.arrays.block import Block, Floats
from blr_dask.features.base import ColumnTerm, Period, State, Survey
from blr_dask.features.basis import Basis, Index
from blr_dask.features.knots import line_weights, second_differences, taylor_coefficients, uneven_knots
from blr_dask.features.ranks import rank_map
from blr_dask.solvers.structure import Scales, VarianceComponent
from blr_dask.times import Timezone, WrittenPoint, local, point, span

_RANK_SAMPLE_ROWS = 32_768  # the sample's error in a rank is an error in the curve


@dataclass(frozen=True)
class KnotScale:
    """The scale on which a spline's knots lie.

    It is the column from `low` to `high`, a cycle of it, or its `ranks`. A cautious spline has the range
    that its rows had in `seen`.
    """

    low: float
    high: float
    is_cyclic: bool = False
    timezone: str | None = None
    ranks: Floats | None = None
    seen: Sequence[float] | None = None

    @property
    def length(self) -> float:
        """The distance from the first knot to the last."""
        return float(self.high - self.low) if self.ranks is None else 1.0

    def distances(self, values: Floats) -> Floats:
        """How far each value is from the first knot, as a new array: Numba compiles again for a read-only one."""
        if self.ranks is None:
            return np.subtract(local(values, self.timezone), self.low)
        from blr_dask.features.spline_loop import to_ranks

        distances = np.array(values)
        to_ranks(distances, np.array(self.ranks))
        return distances

    def shares(self, values: Floats) -> Floats:
        """How far along each value lies, from 0 to 1."""
        return (self.distances(values) / self.length).clip(0.0, 1.0)

    def overshoot(self, values: Floats) -> Floats | None:
        """How many times its own width each value lies beyond the knots and the rows seen; None if none does."""
        if self.seen is None or self.is_cyclic:
            return None
        low = min(self.low, self.seen[0])
        high = max(self.high, self.seen[1])
        if not ((values < low) | (values > high)).any():
            return None
        return np.nan_to_num(values - values.clip(low, high)) / (self.high - self.low)


class BSplines(Basis):
    """`size` B-splines of one `degree` along a scale."""

    sums_to_one = True

    def __init__(self, column: str, size: int, degree: int, knot_scale: KnotScale) -> None:
        # A column often has several local splines, from coarse to fine.
        self.label = f"spline({column})" if degree == 3 else f"spline({column},{size})"
        self.numbers = (column,)
        self.size = size
        self.knot_scale = knot_scale
        self.slots = degree + 1
        self.is_local = degree < 3
        self.is_smoother = degree == 3
        if self.is_smoother:
            self.curve_key = (
                column,
                knot_scale.low,
                knot_scale.high,
                knot_scale.is_cyclic,
                knot_scale.timezone,
                knot_scale.ranks is None,
            )
        self.periods = {column: knot_scale.length} if knot_scale.is_cyclic else {}
        self.timezone = knot_scale.timezone
        self.gap_value = 1.0 if knot_scale.seen else None

    def overshoot(self, block: Block) -> Floats | None:
        """The weights of a straight line have a deviation of its rise over √12, and that rise may go on."""
        widths = self.knot_scale.overshoot(block.numbers[self.numbers[0]])
        return None if widths is None else np.sqrt(12) * widths

    @property
    def extrapolated(self) -> tuple[str, ...]:
        return () if self.is_local or self.knot_scale.ranks is not None else super().extrapolated

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        from blr_dask.features.spline_loop import fill_cubics, fill_hats, fill_steps

        knot_scale = self.knot_scale
        loop = {1: fill_steps, 2: fill_hats, 4: fill_cubics}[self.slots]
        distances = knot_scale.distances(block.numbers[self.numbers[0]])
        loop(distances, knot_scale.length, self.size, knot_scale.is_cyclic, value, index)

    def components(self, scales: Scales | None) -> list[VarianceComponent]:
        """For cubics, independent second differences, and apart from them the functions that have none."""
        if self.is_local:
            return super().components(scales)
        is_cyclic = self.knot_scale.is_cyclic
        differences, line = self._differences_and_line()
        _, values, vectors = np.linalg.svd(differences)
        rank = self.size - (1 if is_cyclic else 2)
        bends = sparse.csc_array(vectors[:rank].T / values[:rank])
        components = [VarianceComponent(self.label, bends, is_curve=True)]
        if not is_cyclic:
            slope = sparse.csc_array(line[:, None])
            components.append(VarianceComponent(f"{self.label} slope", slope, is_plain=True))
        level = sparse.csc_array(np.ones((self.size, 1)))
        return [*components, VarianceComponent(f"{self.label} level", level, is_constant=True)]

    def _differences_and_line(self) -> tuple[Floats, Floats]:
        """The matrix of the weights' second differences, and the weights of a line from −1 to 1."""
        identity = np.eye(self.size)
        rows = np.vstack([identity, identity[:2]]) if self.knot_scale.is_cyclic else identity
        return np.diff(rows, 2, axis=0), np.linspace(-1, 1, self.size)


class UnevenCubics(BSplines):
    """Cubic B-splines on `knots`, which are distances from the start of the scale."""

    def __init__(self, column: str, knot_scale: KnotScale, knots: Sequence[float]) -> None:
        super().__init__(column, len(knots) + 2, 3, knot_scale)
        self.knots = np.array(knots)
        self._taylor = taylor_coefficients(self.knots)

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        from blr_dask.features.spline_loop import fill_uneven_cubics

        distances = self.knot_scale.distances(block.numbers[self.numbers[0]])
        fill_uneven_cubics(distances, np.array(self.knots), np.array(self._taylor), value, index)

    def _differences_and_line(self) -> tuple[Floats, Floats]:
        return second_differences(self.knots), 2 * line_weights(self.knots) / self.knots[-1] - 1


class Line(Basis):
    """One feature that rises along a scale, is zero at the share `centre` of it, and is flat beyond its ends.

    `gap` is the root mean square distance, as a share, between the rows' values and their median.
    """

    size = 1
    slots = 1
    is_local = True

    def __init__(self, column: str, knot_scale: KnotScale, centre: float, gap: float | None) -> None:
        self.label = f"spline({column},1)"
        self.numbers = (column,)
        self.knot_scale = knot_scale
        self.centre = centre
        self._unit = max(centre, 1 - centre)
        self.gap_value = None if gap is None else gap / self._unit

    def overshoot(self, block: Block) -> Floats | None:
        widths = self.knot_scale.overshoot(block.numbers[self.numbers[0]])
        return None if widths is None else widths / self._unit

    @property
    def extrapolated(self) -> tuple[str, ...]:
        return ()

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        shares = self.knot_scale.shares(block.numbers[self.numbers[0]])
        np.divide(shares - self.centre, self._unit, out=value[0])
        index[0] = 0


class Spline(ColumnTerm):
    """`size` B-splines per column, over `range` or repeating every `period`.

    If `knots` is left out they are even, except that a cubic with no `range` moves them toward the rows of a
    skewed column. Beyond the range a cubic goes on in a straight line unless it has quantile knots, and the
    others are flat. Of degree 1 and size 1, it is a line through the column's mean.

    A `cautious` one widens a prediction's interval beyond the range, as if the slope there were a new weight, and
    treats the first missing value as a new level.
    """

    kind: Literal["spline"] = "spline"
    size: Annotated[int, Field(ge=1, le=2000)] = 10
    range: tuple[WrittenPoint, WrittenPoint] | None = None
    period: Period | None = None
    timezone: Timezone | None = None
    degree: Literal[0, 1, 3] = 3
    knots: Literal["even", "quantile"] | None = None
    cautious: bool = False
    monotone: Literal["increasing", "decreasing"] | None = None

    @model_validator(mode="after")
    def _can_be_placed(self) -> Self:
        if self.size == 1 and (self.degree == 0 or self.period):
            raise ValueError(
                "a spline of size 1 is a line, so it needs degree: 1 and no `period`. Raise its size."
            )
        if self.degree == 3 and self.size < 4:
            raise ValueError(
                f"size is {self.size}, but a cubic spline needs 4 or more. Raise it, or set degree: 1."
            )
        if self.knots == "quantile" and (self.range or self.period):
            raise ValueError(
                "quantile knots follow the rows, so they take no `range` or `period`. Remove that key, or "
                "use `knots: even`."
            )
        if self.cautious and self.degree == 3:
            raise ValueError("only a spline of degree 0 or 1 can be `cautious`. Set degree: 1, or drop it.")
        if self.monotone and self.period:
            raise ValueError(
                "a spline with a `period` returns to its start, so it cannot be `monotone`. Drop one."
            )
        if self.timezone and not self.period:
            raise ValueError(
                "`timezone` applies only to a cyclic spline. Give a `period`, or remove `timezone`."
            )
        if self.range:
            low, high = map(point, self.range)
            if low >= high:
                raise ValueError(f"range must rise, but it is {list(self.range)}.")
            if self.period and not np.isclose(high - low, span(self.period)):
                raise ValueError(
                    f"range {list(self.range)} is not one period of {self.period}. Remove `range`, or make "
                    "it one period long."
                )
        return self

    @property
    def needs_survey(self) -> bool:
        return self.range is None or self.size == 1 or self.cautious

    @property
    def sample_rows(self) -> int:
        return _RANK_SAMPLE_ROWS if self.knots == "quantile" else 0

    def _range(self, survey: Survey, column: str) -> tuple[float, float]:
        if self.range is None:
            return survey.span(column, self.kind)
        return survey.point(column, self.range[0]), survey.point(column, self.range[1])

    def placed(self, survey: Survey) -> State:
        ranges = [self._range(survey, name) for name in self.columns]
        if self.period and not self.range:
            ranges = [(0.0, span(self.period))] * len(ranges)
        state: State = {"ranges": [list(each) for each in ranges]}
        if self.knots == "quantile":
            pairs = zip(self.columns, ranges, strict=True)
            state["ranks"] = [rank_map(survey.values(name), *ends, self.size) for name, ends in pairs]
        if self.degree == 3 and not (self.knots or self.range or self.period):
            pairs = zip(self.columns, ranges, strict=True)
            state["knots"] = [uneven_knots(survey.values(name), *ends, self.size) for name, ends in pairs]
        if self.cautious:
            state["seen"] = [list(survey.range(name)) for name in self.columns]
        if self.size == 1:
            scales = zip(self.columns, self._knot_scales(state), strict=True)
            shares = [scale.shares(survey.values(name)) for name, scale in scales]
            state["centres"] = [float(each.mean()) if len(each) else 0.5 for each in shares]
            if self.cautious:
                state["gaps"] = [_about_median(each) if len(each) else 0.5 for each in shares]
        return state

    def _knot_scales(self, state: State) -> list[KnotScale]:
        absent = [None] * len(self.columns)
        columns = zip(state["ranges"], state.get("ranks") or absent, state.get("seen", absent), strict=True)
        return [
            KnotScale(low, high, self.period is not None, self.timezone, ranks, seen)
            for (low, high), ranks, seen in columns
        ]

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        knot_scales = self._knot_scales(state)
        if self.size == 1:
            gaps = state.get("gaps", [None] * len(self.columns))
            return [
                Line(*each) for each in zip(self.columns, knot_scales, state["centres"], gaps, strict=True)
            ]
        uneven = state.get("knots", [None] * len(self.columns))
        return [
            UnevenCubics(name, scale, knots) if knots else BSplines(name, self.size, self.degree, scale)
            for name, scale, knots in zip(self.columns, knot_scales, uneven, strict=True)
        ]


def _about_median(values: Floats) -> float:
    return float(np.sqrt(np.mean((values - np.median(values)) ** 2)))
