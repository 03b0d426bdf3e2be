"""The term for a level that drifts. It has no features: each row lies in a cell, and the solver does the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from blr_dask import times
from blr_dask.arrays.block import Block, Integers, Levels
from blr_dask.arrays.hashing import hashed
from blr_dask.errors import BlrError
from blr_dask.features.base import Cells, State, Survey, Term
from blr_dask.features.basis import Basis
from blr_dask.features.categorical import in_order
from blr_dask.features.periods import MOST_PERIODS, PeriodGrid
from blr_dask.spec import Names, SomeNames


class Drift(Term):
    """A level that moves along a column of dates or numbers: one for all rows, or one for each series in `by`.

    Rows within one `step` share its value. The step is the rows' spacing, unless that is too fine.
    """

    kind: Literal["drift"] = "drift"
    columns: Annotated[SomeNames, Field(max_length=1)]
    by: Names = ()
    step: times.WrittenSpan | None = None

    @property
    def column(self) -> str:
        """The column of time."""
        return self.columns[0]

    @property
    def label(self) -> str:
        """Its name among the terms."""
        return f"drift({self.column})" + (f" by {', '.join(self.by)}" if self.by else "")

    @property
    def numbers(self) -> tuple[str, ...]:
        return self.columns

    @property
    def levels(self) -> tuple[str, ...]:
        return self.by

    @property
    def needs_survey(self) -> bool:
        return True

    @property
    def needs_cells(self) -> bool:
        return len(self.by) > 1

    def check_kinds(self, kinds: Mapping[str, str]) -> None:
        kind = kinds[self.column]
        if kind == "boolean":
            raise BlrError(f"A level cannot drift along {self.column!r}, which holds booleans. Name a time.")
        if isinstance(self.step, str) and kind not in ("date", "duration"):
            raise BlrError(
                f"A drift has `step`: {self.step}, but column {self.column!r} holds no dates. Give it as a "
                "number in the column's units."
            )

    def learn(self, survey: Survey) -> State:
        low, high = survey.range(self.column)
        is_date = self.column in survey.clocks
        timezone, calendar = survey.clocks.get(self.column, (None, None))
        if times.months(self.step) and (calendar or not is_date):
            raise BlrError(
                f"A drift has `step`: {self.step}, but column {self.column!r} has no Gregorian months. Give "
                "the step in days, or leave it out."
            )
        if self.step:
            grid = PeriodGrid.of_step(self.step, timezone)
        else:
            values = np.append(survey.values(self.column), [low, high])
            grid = PeriodGrid.suited_to(values, is_date and not calendar, timezone)
        if np.abs(grid.periods(np.array([low, high]))).max() >= MOST_PERIODS:
            raise BlrError(
                f"A step of {grid.step} is too fine for the values of {self.column!r}. Raise `step`."
            )
        state = self.extended({"grid": asdict(grid)}, survey)
        periods = int(np.ptp(grid.periods(np.array([low, high])))) + 1
        return state | {"most_cells": min(periods * max(map(len, state["series"]), default=1), survey.rows)}

    def find_cells(self, state: State, block: Block) -> Cells:
        if not self.needs_cells:
            return {}
        columns = [block.levels[name] for name in self.by]
        keys, firsts = np.unique(hashed(columns), return_index=True)
        labels = ([each.labels[code] for code in each.codes[firsts[keys != 0]]] for each in columns)
        return {self.label: frozenset(zip(*labels, strict=True))}

    def extended(self, state: State, survey: Survey) -> State:
        if not self.needs_cells:
            return {**state, "series": [in_order(survey.levels[name]) for name in self.by]}
        series = sorted(survey.cells.get(self.label, ()))
        return {**state, "series": [[each[place] for each in series] for place in range(len(self.by))]}

    def identity(self, state: State) -> Any:
        return state["grid"]

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        return []


@dataclass(frozen=True)
class DriftLevel:
    """A fitted drift term. `series` has, for each column in `by`, the label of each series that the fit met.

    `most_cells` bounds the cells of the rows on which it was placed.
    """

    term: Drift
    grid: PeriodGrid
    series: Sequence[Sequence[str]]
    most_cells: int

    def series_keys(self) -> Integers:
        """The key of each of those series, or the one key of a level for all rows."""
        if not self.series:
            return np.zeros(1, np.int64)
        return hashed([Levels(np.arange(len(labels)), tuple(labels)) for labels in self.series])


@dataclass(frozen=True)
class DriftMap:
    """A model's drifting `levels`. The first is the one for each series if there is one, and a second is for all."""

    levels: tuple[DriftLevel, ...]

    @staticmethod
    def of(terms: Sequence[Term], states: Sequence[State]) -> "DriftMap | None":
        """That of the drift terms among these, if there are any."""
        levels = [
            DriftLevel(term, PeriodGrid(**state["grid"]), state["series"], state["most_cells"])
            for term, state in zip(terms, states, strict=True)
            if isinstance(term, Drift)
        ]
        return DriftMap(tuple(sorted(levels, key=lambda level: not level.term.by))) if levels else None

    @property
    def column(self) -> str:
        """The column of time."""
        return self.levels[0].term.column

    @property
    def by(self) -> tuple[str, ...]:
        """The columns that name a series."""
        return self.levels[0].term.by

    @property
    def labels(self) -> list[str]:
        """The levels' names among the terms."""
        return [level.term.label for level in self.levels]

    def cells(self, block: Block) -> Integers:
        """(rows, 3): the key of each row's series, and its period for each level. The rows must have a time."""
        cells = np.zeros((block.rows, 3), np.int64)
        if self.by:
            cells[:, 0] = hashed([block.levels[name] for name in self.by])
        for place, level in enumerate(self.levels, 1):
            cells[:, place] = level.grid.periods(block.numbers[self.column])
        return cells


def check_drifts(terms: Sequence[Term]) -> None:
    """Refuse drift terms that cannot be solved together."""
    drifts = [term for term in terms if isinstance(term, Drift)]
    if len({term.column for term in drifts}) > 1:
        raise ValueError("The drift terms move along different columns. Give them the same one.")
    if len({bool(term.by) for term in drifts}) < len(drifts):
        raise ValueError(
            "A model can have one drift for all rows and one with `by`. To tell series apart by several columns, "
            "list them all in one `by`."
        )
    if any(term.column in term.by or len(set(term.by)) < len(term.by) for term in drifts):
        raise ValueError("A drift names a column twice among its `columns` and `by`. Name it once.")
