"""Products of terms: surfaces, and slopes or curves per level."""

import json
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError
from blr_dask.features.auto import Auto
from blr_dask.features.base import Cells, State, Survey, Term
from blr_dask.features.basis import Basis
from blr_dask.features.calendar import Calendar
from blr_dask.features.categorical import Categorical, Indicators
from blr_dask.features.cells import SeenCells, cells_with_rows
from blr_dask.features.drift import Drift
from blr_dask.features.registry import AnyTerm
from blr_dask.features.spline import Spline
from blr_dask.features.tensor_product import TensorProduct

_MOST_PARTS = 8


class Product(Term):
    """Each feature of the first term times each of the second, and so on, column by column.

    With `cells: seen`, only the products that are not zero in every row get a weight.
    """

    kind: Literal["product"] = "product"
    of: Annotated[tuple[AnyTerm, ...], Field(min_length=2, max_length=_MOST_PARTS)]
    cells: Literal["all", "seen"] = "all"

    @model_validator(mode="after")
    def _parts_suit(self) -> Self:
        for term in self.of:
            if isinstance(term, Drift):
                raise ValueError(
                    "a drift cannot be a part of a product. For a level in each series, give the drift `by`."
                )
            if isinstance(term, Auto) or term.needs_cells:
                raise ValueError(
                    "`auto`, or a product with `cells: seen`, cannot be a part of a product. List it "
                    "directly under `features`."
                )
            is_local = isinstance(term, Categorical | Calendar) or (
                isinstance(term, Spline) and term.degree < 3
            )
            if self.needs_cells and not is_local:
                raise ValueError(
                    "with `cells: seen`, each part must be categorical, a calendar term or a spline of degree 0 or 1, "
                    f"but one is {term.written()['kind']}. Change it, or drop `cells`."
                )
        return self

    @property
    def numbers(self) -> tuple[str, ...]:
        return tuple(name for term in self.of for name in term.numbers)

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(name for term in self.of for name in term.levels)

    @property
    def needs_survey(self) -> bool:
        return self.needs_cells or any(term.needs_survey for term in self.of)

    @property
    def needs_cells(self) -> bool:
        return self.cells == "seen"

    @property
    def sample_rows(self) -> int:
        return max(term.sample_rows for term in self.of)

    @property
    def functions(self) -> tuple[Any, ...]:
        return tuple(function for term in self.of for function in term.functions)

    def expanded(self, variables: Mapping[str, tuple[str, ...]]) -> Self:
        return self.model_copy(update={"of": tuple(term.expanded(variables) for term in self.of)})

    def check_kinds(self, kinds: Mapping[str, str]) -> None:
        for term in self.of:
            term.check_kinds(kinds)

    def learn(self, survey: Survey) -> State:
        state = {"of": [term.learn(survey) for term in self.of], "origin_free": survey.origin_free}
        return self._with_cells(state, survey)

    def extended(self, state: State, survey: Survey) -> State:
        parts = [term.extended(each, survey) for term, each in zip(self.of, state["of"], strict=True)]
        return self._with_cells({**state, "of": parts}, survey)

    def _with_cells(self, state: State, survey: Survey) -> State:
        if not self.needs_cells:
            return state
        cells = []
        for name in self._wholes(state, keeps_missing=False):
            found = sorted(survey.cells.get(name, ()), key=lambda cell: [(str(type(v)), v) for v in cell])
            cells.append([[cell[part] for cell in found] for part in range(len(self.of))])
        return {**state, "cells": cells}

    def quantiles(self, state: State) -> dict[str, list[float]]:
        pairs = zip(self.of, state["of"], strict=True)
        return {name: values for term, each in pairs for name, values in term.quantiles(each).items()}

    def identity(self, state: State) -> Any:
        parts = [term.identity(each) for term, each in zip(self.of, state["of"], strict=True)]
        return [*parts, "origin free"] if state.get("origin_free") else parts

    def _products(self, states: list[State], shifted: bool, keeps_missing: bool) -> list[TensorProduct]:
        choices = (
            term.bases(each, shifted, keeps_missing) for term, each in zip(self.of, states, strict=True)
        )
        return [
            TensorProduct([part for basis in choice for part in basis.parts]) for choice in product(*choices)
        ]

    def _wholes(self, state: State, keeps_missing: bool) -> dict[str, TensorProduct]:
        """The products to take cells from, by their names in a survey. Any number may be missing in them."""
        pairs = zip(self.of, state["of"], strict=True)
        states = [{**each, "missing": term.numbers} if term.numbers else each for term, each in pairs]
        wholes = self._products(states, False, keeps_missing)
        if max(whole.size for whole in wholes) >= 2**63:
            raise BlrError(
                f"The product {wholes[0].label} has too many cells to number. Give it fewer parts."
            )
        return {json.dumps([self.written(), place]): whole for place, whole in enumerate(wholes)}

    def find_cells(self, state: State, block: Block) -> Cells:
        if not self.needs_cells:
            return {}
        # The block's own labels number its levels, so rows with a new level need no map that knows it.
        own = [
            {"levels": [block.levels[name].labels for name in term.levels], "missing": term.levels}
            if term.levels
            else each
            for term, each in zip(self.of, state["of"], strict=True)
        ]
        found = {}
        for name, whole in self._wholes({"of": own}, keeps_missing=True).items():
            factors = [part for part in whole.parts if isinstance(part, Indicators)]
            levels = {part.label: part.encoded(block.levels[part.label]) for part in factors}
            numbers = {column: block.numbers[column] for column in whole.numbers}
            found[name] = cells_with_rows(whole, Block(block.rows, numbers, levels))
        return found

    def bases(self, state: State, shifted: bool, keeps_missing: bool = False) -> list[Basis]:
        if not self.needs_cells:
            return [*self._products(state["of"], shifted and state.get("origin_free", False), keeps_missing)]
        pairs = zip(self._wholes(state, keeps_missing).items(), state["cells"], strict=True)
        return [SeenCells(name, whole, cells) for (name, whole), cells in pairs]
