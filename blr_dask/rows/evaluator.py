"""A derivation's expressions, run on blocks of rows by DuckDB."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from blr_dask.arrays.block import Block, Levels
from blr_dask.errors import BlrError
from blr_dask.rows.derivation import Derivation, Step
from blr_dask.rows.expressions import connection, is_column, with_numbered_columns
from blr_dask.sources import Request, Traits
from blr_dask.sources.arrow import array_of_raw, column_of_type, is_whole, values_of_array
from blr_dask.sources.values import Values

ArrowColumns = dict[str, pa.Array]

_HUGE_INTEGER = pa.decimal128(38, 0)  # how Arrow holds SQL's HUGEINT


class _StepError(Exception):
    """DuckDB's reason why a step failed."""

    def __init__(self, step: Step, error: Exception) -> None:
        reason = str(error).partition("\n")[0].partition("Error: ")[2].rstrip(".")
        super().__init__(f"{step.key}: {reason}")


@dataclass(frozen=True)
class Evaluator:
    """Computes a derivation. The `traits` of its inputs decide their SQL types; `types` are the source's own."""

    derivation: Derivation
    traits: Mapping[str, Traits]
    types: Mapping[str, pa.DataType]

    def of(self, names: Iterable[str]) -> "Evaluator":
        """The evaluator of only these columns."""
        derivation = self.derivation.of(names)
        traits = {name: self.traits[name] for name in derivation.inputs}
        return replace(self, derivation=derivation, traits=traits)

    def request(self) -> Request:
        """The inputs, in the forms in which each is read. A raw integer is exact, but may hide a fill value."""
        texts = tuple(name for name, traits in self.traits.items() if traits.kind == "text")
        integers = tuple(name for name, traits in self.traits.items() if traits.is_integer)
        return Request(integers, texts, tuple(name for name in self.traits if name not in texts))

    def result_types(self, raw_types: Mapping[str, np.dtype[Any]]) -> dict[str, pa.DataType]:
        """Each step's type, found on no rows. Refuses an expression that does not suit its inputs' types."""
        inputs = tuple(
            (name, traits, self.types[name], raw_types[name]) for name, traits in self.traits.items()
        )
        return _result_types(self.derivation, inputs)

    def _types_found(self, raw_types: Mapping[str, np.dtype[Any]]) -> dict[str, pa.DataType]:
        request = self.request()
        levels = dict.fromkeys(request.levels, Levels(np.empty(0, int), ()))
        raw = {name: np.empty(0, raw_types[name]) for name in request.raw}
        empty = Block(0, dict.fromkeys(request.numbers, np.empty(0)), levels, raw)
        try:
            results = self._computed(self._inputs(empty), 0)
        except _StepError as error:
            raise BlrError(f"{error}. Check the columns' types, and cast where they differ.") from None
        for step in self.derivation.steps:
            kind = results[step.name].type
            column = column_of_type(kind, gaps=True)
            if column is None or (step.is_filter and column.kind != "boolean"):
                wanted = "true or false" if step.is_filter else "a number, a date or text"
                raise BlrError(f"{step.key}: the expression gives {kind}. Make it give {wanted}.")
        return {step.name: self._result_type(step, results[step.name].type) for step in self.derivation.steps}

    def _result_type(self, step: Step, computed: pa.DataType) -> pa.DataType:
        """SQL's type, with what SQL has lost of the inputs' own: their zone, and room for their digits."""
        if copied := self._copied_input(step):
            return self.types[copied]
        inputs = [self.types[name] for name in self.derivation.of([step.name]).inputs]
        if getattr(computed, "tz", None):
            zones = {kind.tz for kind in inputs if pa.types.is_timestamp(kind)}
            if len(zones) == 1 and (None not in zones or self.derivation.timezone == "UTC"):
                return pa.timestamp(computed.unit, zones.pop())
        if computed == pa.int64() and any(map(_may_pass_int64, inputs)):
            return _HUGE_INTEGER
        return computed

    def _copied_input(self, step: Step) -> str | None:
        """The source's column of numbers or times to which a step only gives another name."""
        if not is_column(step.expression):
            return None
        [name] = step.columns
        if earlier := self.derivation.step_named(name, step):
            return self._copied_input(earlier)
        column = column_of_type(self.types[name], gaps=True)
        is_plain = self.traits[name].kind != "text" and not pa.types.is_dictionary(self.types[name])
        return name if is_plain and column and column.kind == self.traits[name].kind else None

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
        values = {}
        for step in self.derivation.steps:
            array = results[step.name]
            if copied := self._copied_input(step):  # SQL has neither nanoseconds nor long decimals
                array = pc.if_else(
                    array.is_valid(), array_of_raw(block.raw[copied], self.types[copied]), None
                )
            may_be_infinite = self.derivation.is_lenient and pa.types.is_floating(array.type)
            if may_be_infinite and pc.any(infinite := pc.is_inf(array)).as_py():
                array = pc.if_else(infinite, None, array)
                notes.append(f"{step.key} is infinite in some rows of {place}, and counts as missing there.")
            values[step.name] = values_of_array(array)
        return values, notes

    def _recovered(self, inputs: ArrowColumns, rows: int, place: str) -> ArrowColumns:
        """The results with nulls where a step fails. Unless lenient, `where` must leave those rows out."""
        try:
            results = self._computed(inputs, rows, forgiving=True)
            if not self.derivation.is_lenient:
                last = self.derivation.steps[-1]
                wanted = results[last.name] if last.is_filter else pa.array(np.ones(rows, bool))
                kept = {name: array.filter(wanted) for name, array in inputs.items()}
                self._computed(kept, wanted.true_count)
        except _StepError as error:
            raise BlrError(
                f"{error}, in {place}. Leave such rows out with `where`, or wrap the expression in try(...) to "
                "make the value missing."
            ) from None
        return results

    def _inputs(self, block: Block) -> ArrowColumns:
        return {name: _typed(name, traits, block) for name, traits in self.traits.items()}

    def _computed(self, inputs: ArrowColumns, rows: int, forgiving: bool = False) -> ArrowColumns:
        import duckdb

        results: ArrowColumns = {}
        for step in self.derivation.steps:
            arguments = []
            for name in step.columns:
                earlier = self.derivation.step_named(name, step)
                arguments.append(results[earlier.name] if earlier else inputs[name])
            try:
                results[step.name] = self._run(step, arguments or [pa.nulls(rows)], forgiving)
            except duckdb.Error as error:
                raise _StepError(step, error) from None
        return results

    def _run(self, step: Step, arguments: list[pa.Array], forgiving: bool) -> pa.Array:
        """The step's result. SQL ignores the letter case of names, so it gets the columns by number."""
        expression, names = with_numbered_columns(step.expression)
        table = pa.table(arguments, names or ["_"])
        relation = connection(self.derivation.timezone).from_arrow(table)
        if huge := [field.name for field in table.schema if field.type == _HUGE_INTEGER]:
            casts = ", ".join(f'"{name}"::HUGEINT AS "{name}"' for name in huge)
            relation = relation.project(f"* REPLACE ({casts})")
        guard = "try" if forgiving and not step.is_filter else ""
        return _result(relation.project(f"{guard}({expression}\n) AS result"))


@lru_cache(maxsize=64)  # the queries take longer than the prediction of a few rows
def _result_types(derivation: Derivation, inputs: tuple[tuple[Any, ...], ...]) -> dict[str, pa.DataType]:
    traits, types, raw_types = ({each[0]: each[place] for each in inputs} for place in (1, 2, 3))
    return Evaluator(derivation, traits, types)._types_found(raw_types)


def _may_pass_int64(kind: pa.DataType) -> bool:
    return kind == pa.uint64() or (is_whole(kind) and getattr(kind, "precision", 0) > 18)


def _result(relation: Any) -> pa.Array:
    """The relation's one column, with NaN as null and intervals as durations."""
    if str(relation.types[0]) == "INTERVAL":
        return _result(relation.project("epoch_us(result) AS result")).cast(pa.duration("us"))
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
    is_spelt = raw.dtype.kind == "T"
    array = array_of_raw(raw, pa.string()) if is_spelt else pa.array(raw, mask=gaps, from_pandas=True)
    if traits.is_integer:
        with suppress(pa.ArrowInvalid):  # these rows have fractions, or pass 2⁶³
            return array.cast(pa.int64())
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.string()).cast(_HUGE_INTEGER)
    try:
        return array.cast(_arrow_type(traits), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        reason = str(error).partition(". ")[0]
        raise BlrError(
            f"Column {name!r} must hold {traits.describe()}: {reason}. Correct the value."
        ) from None


def _arrow_type(traits: Traits) -> pa.DataType:
    if traits.kind == "date":
        return pa.date32() if traits.whole_days else pa.timestamp("us", "UTC")
    return {"duration": pa.duration("us"), "boolean": pa.bool_()}.get(traits.kind, pa.float64())
