"""What a feature kind must do. A Term is what the user writes; with what it learns, it makes Bases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, Field, field_validator

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.basis import Basis, Value
from blr_dask.features.missing import TypicalValues, WithMissingIndicators
from blr_dask.spec import SomeNames, Spec, as_sequence
from blr_dask.times import WrittenSpan, date_text, months, point, same_date

MOST_FEATURES = 30_000  # LAPACK's 32-bit indices end near 46,000, and a solve at this size takes hours
Size = Annotated[int, Field(ge=1, le=MOST_FEATURES)]
_QUANTILES = 20
_FINE_QUANTILES = 400
_MOST_WHOLE_NUMBERS = 60
_TIME_KEYS = {"range": ("date",), "timezone": ("date",), "period": ("date", "duration")}
State = dict[str, Any]  # JSON values and arrays, stored with the model
Cells = Mapping[str, frozenset[tuple[Value, ...]]]  # by product, the labels of the features that have rows


def _is_constant(period: float | str) -> float | str:
    if months(period):
        raise ValueError(
            f"Months and years vary in length, so {period} cannot be a period. Write a year as 365.25D, and "
            "use a `calendar` term for the days of the month."
        )
    return period


Period = Annotated[WrittenSpan, AfterValidator(_is_constant)]


def are_few_whole_numbers(values: Floats) -> bool:
    """Whether these are whole numbers in so short a range that a plot can give each a bar of its own."""
    return bool(not (values % 1).any() and np.ptp(values) <= _MOST_WHOLE_NUMBERS)


@dataclass(frozen=True)
class Survey:
    """What the terms may learn from: the ranges, levels and cells of the rows fitted, and a sample of them.

    `missing` names the inputs that lack a value in some row. `origin_free` asks for features on which the
    evidence prior gives one answer, wherever each input has its zero. `rows` counts those fitted, and `clocks`
    has the time zone and any unusual calendar of each column of dates. `own_timezones` has the zone that a
    column carries, if it carries one.
    """

    ranges: Mapping[str, Sequence[float]]
    levels: Mapping[str, frozenset[str]]
    sample: Block
    missing: frozenset[str] = frozenset()
    cells: Cells = field(default_factory=dict)
    origin_free: bool = False
    rows: int = 0
    clocks: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    own_timezones: Mapping[str, str] = field(default_factory=dict)

    @staticmethod
    def of(block: Block) -> "Survey":
        """The survey of rows in memory, for the evidence prior. It finds no cells."""
        ranges = {}
        missing = {name for name, each in block.levels.items() if (each.codes < 0).any()}
        for name, values in block.numbers.items():
            present = values[~np.isnan(values)]
            if len(present):
                ranges[name] = (float(present.min()), float(present.max()))
            if len(present) < len(values):
                missing.add(name)
        levels = {name: frozenset(each.present()) for name, each in block.levels.items()}
        return Survey(ranges, levels, block, frozenset(missing), origin_free=True)

    def values(self, column: str) -> Floats:
        """The sample's values, without those that are missing."""
        values = self.sample.numbers[column]
        return values[~np.isnan(values)]

    def timezone(self, column: str) -> str | None:
        """The clock whose days a column's dates follow: the job's, or else its own. Whole days need none."""
        if not (self.values(column) % 1).any():
            return None
        return self.clocks.get(column, (None, None))[0] or self.own_timezones.get(column)

    def range(self, column: str) -> Sequence[float]:
        """The lowest and the highest value."""
        if column not in self.ranges:
            raise BlrError(f"Column {column!r} is missing in every row that is fitted. Remove its terms.")
        return self.ranges[column]

    def span(self, column: str, kind: str) -> tuple[float, float]:
        """The range, which a term of this kind needs to have some width."""
        low, high = self.range(column)
        if low == high:
            raise BlrError(
                f"Column {column!r} is {self.shown(column, low)} in every row that is fitted, so a {kind} "
                "term cannot be placed on it. Remove the term."
            )
        return low, high

    def middle(self, column: str) -> float:
        """A central value that occurs, so that subtracting it from its neighbours is exact."""
        values = self.values(column)
        return float(np.quantile(values, 0.5, method="lower")) if len(values) else self.range(column)[0]

    def spread(self, column: str, kind: str) -> float:
        """The standard deviation, or a guess at it if the sample shows none."""
        low, high = self.span(column, kind)
        values = self.values(column)
        return (float(np.std(values)) if len(values) else 0.0) or (high - low) / 4

    def quantiles(self, column: str) -> list[float]:
        """The lowest value, the sample's at even steps of its rank, and the highest."""
        low, high = self.range(column)
        values = self.values(column)
        if not len(values):
            return [low, high]
        if are_few_whole_numbers(values):  # enough of them to tell each value's share of the rows
            inner = np.quantile(values, np.arange(1, _FINE_QUANTILES) / _FINE_QUANTILES, method="nearest")
        else:
            inner = np.quantile(values, np.arange(1, _QUANTILES) / _QUANTILES)
        return [low, *inner.tolist(), high]

    def shown(self, column: str, value: float) -> str:
        """A column's value for a message, as a date if it is one."""
        return date_text(value, self.calendar(column)) if column in self.clocks else f"{value:g}"

    def calendar(self, column: str) -> str | None:
        """The calendar of a column of dates, unless that is the Gregorian one."""
        return self.clocks.get(column, (None, None))[1]

    def point(self, column: str, written: float | str) -> float:
        """A value as a job writes it. A date is one of the column's calendar."""
        calendar = self.calendar(column) if isinstance(written, str) else None
        return same_date(point(written), None, calendar) if calendar else point(written)

    def typical(self, column: str) -> TypicalValues:
        """The middle, and the values in the range that lie a standard deviation to either side."""
        low, high = self.range(column)
        middle = self.middle(column)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = self.spread(column, "") if low < high else 0.0
        return TypicalValues(middle, max(low, middle - spread), min(high, middle + spread))


class Term(Spec):
    """One entry of a job's `features`."""

    @property
    def numbers(self) -> tuple[str, ...]:
        """The columns that it reads as numbers."""
        return ()

    @property
    def levels(self) -> tuple[str, ...]:
        """The columns that it reads as levels."""
        return ()

    @property
    def needs_survey(self) -> bool:
        """Whether it must see every row first. If not, it learns from the first few."""
        return False

    @property
    def needs_cells(self) -> bool:
        """Whether, once it has learned, it must be extended by a survey that holds its cells."""
        return False

    @property
    def sample_rows(self) -> int:
        """The sample that it wants, if the usual one is too small."""
        return 0

    @property
    def functions(self) -> tuple[Any, ...]:
        """The user's code that it runs, as callables or import names."""
        return ()

    def expanded(self, variables: Mapping[str, tuple[str, ...]]) -> Self:
        """With each (row, column) variable replaced by its columns."""
        return self

    def check_kinds(self, kinds: Mapping[str, str]) -> None:
        """Refuse a key that is written in dates or units of time, if its column is of another kind."""

    def learn(self, survey: Survey) -> State:
        """What the job left out, such as knots and levels."""
        return {}

    def quantiles(self, state: State) -> dict[str, list[float]]:
        """The quantiles of each of its numbers in the survey that it learned from, if its state has them."""
        return {}

    def find_cells(self, state: State, block: Block) -> Cells:
        """The cells in which these rows lie."""
        return {}

    def extended(self, state: State, survey: Survey) -> State:
        """The state after an update. It may add and drop features, but must leave the others as they are."""
        return state

    def identity(self, state: State) -> Any:
        """What decides the value of a feature with a given label, besides the term's keys."""
        return state

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        """Its features. `shifted` says that an intercept is there to absorb a shift."""
        raise NotImplementedError


class ColumnTerm(Term):
    """A term of some numeric columns. A kind says how it is `placed`, and gives its `plain_bases`."""

    columns: SomeNames

    @field_validator("columns")
    @classmethod
    def _are_distinct(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(columns)) < len(columns):
            raise ValueError(f"{max(columns, key=columns.count)!r} is listed twice. List it once.")
        return columns

    @property
    def numbers(self) -> tuple[str, ...]:
        return self.columns

    def expanded(self, variables: Mapping[str, tuple[str, ...]]) -> Self:
        columns = tuple(each for name in self.columns for each in variables.get(name, (name,)))
        return self.model_copy(update={"columns": columns})

    def check_kinds(self, kinds: Mapping[str, str]) -> None:
        for key, allowed in _TIME_KEYS.items():
            value = getattr(self, key, None)
            if not any(isinstance(each, str) for each in as_sequence(value)):
                continue
            for name in self.columns:
                if kinds[name] not in allowed:
                    remedy = "Drop it" if key == "timezone" else "Give it as a number in the column's units"
                    raise BlrError(
                        f"A term has `{key}`: {value}, but column {name!r} holds no dates. {remedy}."
                    )

    def placed(self, survey: Survey) -> State:
        """What this kind learns from the survey."""
        return {}

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        """Its features, for rows that have every input."""
        raise NotImplementedError

    def learn(self, survey: Survey) -> State:
        typical = [list(survey.typical(name)) for name in self.numbers]
        quantiles = [survey.quantiles(name) for name in self.numbers]
        return self.extended({**self.placed(survey), "typical": typical, "quantiles": quantiles}, survey)

    def quantiles(self, state: State) -> dict[str, list[float]]:
        return dict(zip(self.numbers, state.get("quantiles", ()), strict=False))

    def extended(self, state: State, survey: Survey) -> State:
        return {**state, "missing": [name for name in self.columns if name in survey.missing]}

    def identity(self, state: State) -> Any:
        return {key: value for key, value in state.items() if key != "missing"}

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        bases = self.plain_bases(state, shifted)
        if keeps_missing:
            typical = {
                name: TypicalValues(*each) for name, each in zip(self.numbers, state["typical"], strict=True)
            }
            bases = [WithMissingIndicators(basis, typical, state["missing"]) for basis in bases]
        keys = {key: value for key, value in self.written().items() if key != "columns"}
        shape = repr([(key, np.asarray(value).tolist()) for key, value in keys.items()])
        for basis in bases:
            basis.key = (shape, basis.numbers)
        return bases


def stacked(block: Block, columns: Sequence[str]) -> Floats:
    """A new (columns, rows) array."""
    return np.array([block.numbers[name] for name in columns])
