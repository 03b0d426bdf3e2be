"""A derivation's expressions, run on blocks of rows by DuckDB."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from blr_dask.arrays.block import Block, Levels
from blr_dask.errors import BlrError
from blr_dask.rows.derivation import Derivation, Step
from blr_dask.rows.expressions import connection
from blr_dask.sources import Request, Traits
from blr_dask.sources.arrow import column_of_type, values_of_array
from blr_dask.sources.schema import Column, folded
from blr_dask.sources.values import Values

Columns = dict[str, pa.Array]  # by folded name, as DuckDB ignores letter case


class _StepError(Exception):
    """DuckDB's reason why a step failed."""

    def __init__(self, step: Step, error: Exception) -> None:
        reason = str(error).partition("\n")[0].partition("Error: ")[2].rstrip(".")
        super().__init__(f"{step.key}: {reason}")


@dataclass(frozen=True)
class Evaluator:
    """`traits` are those of the derivation's inputs, and decide their SQL types."""

    derivation: Derivation
    traits: Mapping[str, Traits]

    def of(self, names: Iterable[str]) -> "Evaluator":
        """The evaluator of only these columns."""
        derivation = self.derivation.of(names)
        by_folded = {folded(name): name for name in self.traits}
        inputs = (by_folded[folded(name)] for name in derivation.inputs)
        return replace(self, derivation=derivation, traits={name: self.traits[name] for name in inputs})

    def request(self) -> Request:
        """The inputs, in the forms in which each is read. A raw integer is exact, but may hide a fill value."""
        texts = tuple(name for name, traits in self.traits.items() if traits.kind == "text")
        integers = tuple(name for name, traits in self.traits.items() if traits.is_integer)
        return Request(integers, texts, tuple(name for name in self.traits if name not in texts))

    def columns(self, raw_types: Mapping[str, np.dtype[Any]]) -> dict[str, Column]:
        """Each step's type, found on no rows. Refuses an expression that does not suit its inputs' types."""
        request = self.request()
        levels = dict.fromkeys(request.levels, Levels(np.empty(0, int), ()))
        raw = {name: np.empty(0, raw_types[name]) for name in request.raw}
        empty = Block(0, dict.fromkeys(request.numbers, np.empty(0)), levels, raw)
        try:
            results = self._computed(self._inputs(empty), 0)
        except _StepError as error:
            raise BlrError(f"{error}. Check the columns' types, and cast where they differ.") from None
        columns = {}
        for step in self.derivation.steps:
            kind = results[folded(step.name)].type
            column = column_of_type(kind, gaps=True, largest=0)
            if column is None or (step.is_filter and column.kind != "boolean"):
                wanted = "true or false" if step.is_filter else "a number, a date or text"
                raise BlrError(f"{step.key}: the expression gives {kind}. Make it give {wanted}.")
            columns[step.name] = column
        return columns

    def values(self, block: Block, place: str) -> tuple[dict[str, Values], list[str]]:
        """Each step's values on a block of the file at `place`, and warnings."""
        inputs = self._inputs(block)
        notes = []
        try:
            results = self._computed(inputs, block.rows)
        except _StepError as error:
            results = self._recovered(inputs, block.rows, place)
            if self.derivation.is_lenient:
                notes.append(f"{error}. The value counts as missing in such rows of {place}.")
        values = {step.name: results[folded(step.name)] for step in self.derivation.steps}
        for step in self.derivation.steps if self.derivation.is_lenient else ():
            array = values[step.name]
            if pa.types.is_floating(array.type) and pc.any(infinite := pc.is_inf(array)).as_py():
                values[step.name] = pc.if_else(infinite, None, array)
                notes.append(f"{step.key} is infinite in some rows of {place}, and counts as missing there.")
        return {name: values_of_array(array) for name, array in values.items()}, notes

    def _recovered(self, inputs: Columns, rows: int, place: str) -> Columns:
        """The results with nulls where a step fails. Unless lenient, `where` must leave those rows out."""
        try:
            results = self._computed(inputs, rows, forgiving=True)
            if not self.derivation.is_lenient:
                last = self.derivation.steps[-1]
                wanted = results[folded(last.name)] if last.is_filter else pa.array(np.ones(rows, bool))
                kept = {name: array.filter(wanted) for name, array in inputs.items()}
                self._computed(kept, wanted.true_count)
        except _StepError as error:
            raise BlrError(
                f"{error}, in {place}. Leave such rows out with `where`, or wrap the expression in try(...) to "
                "make the value missing."
            ) from None
        return results

    def _inputs(self, block: Block) -> Columns:
        return {folded(name): _typed(name, traits, block) for name, traits in self.traits.items()}

    def _computed(self, inputs: Columns, rows: int, forgiving: bool = False) -> Columns:
        import duckdb

        columns = dict(inputs)
        for step in self.derivation.steps:
            own = {
                name: columns[folded(name)] for name in {folded(each): each for each in step.columns}.values()
            }
            expression = f"{'try' if forgiving and not step.is_filter else ''}({step.expression}\n)"
            try:
                relation = connection(self.derivation.timezone).from_arrow(
                    pa.table(own or {"_": pa.nulls(rows)})
                )
                columns[folded(step.name)] = _result(relation.project(f"{expression} AS result"))
            except duckdb.Error as error:
                raise _StepError(step, error) from None
        return columns


def _result(relation: Any) -> pa.Array:
    """The relation's one column, with NaN as null and intervals as durations."""
    kind = str(relation.types[0])
    if kind == "INTERVAL":
        return _result(relation.project("epoch_us(result) AS result")).cast(pa.duration("us"))
    if kind == "HUGEINT":
        return _result(relation.project("result::DOUBLE AS result"))
    array = relation.to_arrow_table().column(0).combine_chunks()
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(array.type) else array


def _typed(name: str, traits: Traits, block: Block) -> pa.Array:
    """A column in the SQL type that its traits give, whatever this file stores it as."""
    if traits.calendar:
        raise BlrError(
            f"Column {name!r} is {traits.describe()}, which SQL lacks. Leave it out of expressions."
        )
    if traits.kind == "text":
        levels = block.levels[name]
        return pa.array(levels.labels, pa.string()).take(pa.array(levels.codes, mask=levels.codes < 0))
    raw = block.raw[name]
    gaps = np.isnan(block.numbers[name]) if traits.is_integer else None
    array = pa.array(raw.astype(object) if raw.dtype.kind == "T" else raw, mask=gaps, from_pandas=True)
    if traits.kind == "date":
        return array.cast(pa.date32() if traits.whole_days else pa.timestamp("us", "UTC"), safe=False)
    if traits.kind == "duration":
        return array.cast(pa.duration("us"), safe=False)
    if traits.is_integer:
        with suppress(pa.ArrowInvalid):  # these rows have fractions, or pass 2⁶³
            return array.cast(pa.int64())
    try:
        return array.cast(pa.bool_() if traits.kind == "boolean" else pa.float64(), safe=False)
    except pa.ArrowInvalid as error:
        raise BlrError(
            f"Column {name!r} must hold {traits.describe()}: {error}. Correct the value."
        ) from None
