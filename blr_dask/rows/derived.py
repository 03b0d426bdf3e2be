"""A table with derived columns, which look like any others to the passes that read it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed, delayed

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError, suggestion
from blr_dask.rows.derivation import Derivation
from blr_dask.rows.evaluator import Evaluator
from blr_dask.rows.wrapped import WrappedFile
from blr_dask.sources import Reader, ReadOptions, Request, Table, Traits, open_table
from blr_dask.sources.arrow import column_of_type
from blr_dask.sources.column_types import Column
from blr_dask.sources.schema import ColumnSelection, Schema
from blr_dask.sources.table import folded
from blr_dask.sources.values import EXACT_INTEGERS
from blr_dask.storage.packing import digest


@dataclass(frozen=True)
class _DerivedReader:
    reader: Reader
    evaluator: Evaluator
    schema: Schema
    derived: Request
    only_inputs: frozenset[str]  # raw columns that were read for the expressions, and not asked for
    start: int

    def blocks(self) -> Iterator[Block]:
        selection = self.schema.select(self.derived)
        start = self.start
        for block in self.reader.blocks():
            values, notes = self.evaluator.values(block, self.schema.place)
            own = selection.block(values, start, block.rows)
            self._refuse_rounding(own, selection)
            yield Block(
                block.rows,
                {**block.numbers, **own.numbers},
                {**block.levels, **own.levels},
                {
                    **{name: each for name, each in block.raw.items() if name not in self.only_inputs},
                    **own.raw,
                },
                (*block.notes, *notes),
            )
            start += block.rows

    def _refuse_rounding(self, own: Block, selection: ColumnSelection) -> None:
        for name, raw in own.raw.items():
            is_integer = self.schema.columns[selection.stored[name]].is_integer
            if is_integer and raw.dtype.kind == "f" and (np.abs(raw) >= EXACT_INTEGERS).any():
                raise BlrError(
                    f"derive.{name} gives integers that are too long to copy exactly. End its expression with "
                    "a cast to HUGEINT, as in (a * b)::HUGEINT."
                )

    def fingerprint(self) -> str | None:
        stored = self.reader.fingerprint()
        return stored and digest([stored, repr(self.evaluator.derivation)])


@dataclass(frozen=True)
class _DerivedFile(WrappedFile):
    evaluator: Evaluator
    schema: Schema

    def _parts(self, request: Request) -> tuple[Evaluator, Request, Request]:
        """What computes the request's derived columns, those columns, and the columns that pass through."""
        derived, passing = self.evaluator.derivation.divided(request)
        return self.evaluator.of(derived.names), derived, passing

    def beneath(self, request: Request) -> Request:
        evaluator, _, passing = self._parts(request)
        return passing | evaluator.request()

    def read_bytes(self, request: Request) -> int:
        return 2 * super().read_bytes(request)

    def reader(self, request: Request, start: int, stop: int) -> Reader | Delayed:
        evaluator, derived, passing = self._parts(request)
        reader = self.file.reader(self.beneath(request), start, stop)
        if not derived.names:
            return reader
        only_inputs = frozenset(evaluator.request().raw) - set(passing.raw)
        wrap = partial(
            _DerivedReader,
            evaluator=evaluator,
            schema=self.schema,
            derived=derived,
            only_inputs=only_inputs,
            start=start,
        )
        return delayed(wrap, name="derive")(reader) if isinstance(reader, Delayed) else wrap(reader)


def open_derived(
    source: Any,
    request: Request,
    derivation: Derivation,
    *,
    options: ReadOptions,
    anchor: Sequence[str],
    known: Mapping[str, Traits],
) -> Table:
    """The source, with the derived columns that the request needs. Its `traits` stay those of the source."""
    derivation = replace(derivation, stored=_stored_namesakes(source, request, derivation, options, known))
    derived, passing = derivation.divided(request)
    needed = derivation.of(derived.names)
    anchor = [*derivation.divided(Request(tuple(anchor)))[1].names, *derivation.of(anchor).inputs]
    try:
        beneath = passing | Request(raw=needed.inputs)
        table = open_table(source, beneath, options, anchor, known, every_row=derivation.is_lenient)
    except BlrError:
        if derivation.steps:
            _refuse_unknown(open_table(source, Request(), options), passing, needed, derivation)
        raise
    if not needed.steps:
        return table
    traits = {name: table.traits[name] for name in needed.inputs}
    evaluator = Evaluator(needed, traits, {name: table.source_types[name] for name in needed.inputs})
    copied_out = set(map(needed.step_named, request.raw))
    types = evaluator.result_types(table.raw_types)
    columns = {
        step.name: _column(types[step.name], needed.of([step.name]).inputs, table, step in copied_out)
        for step in needed.steps
    }
    own_names = {name: step.name for name in derived.names if (step := needed.step_named(name))}
    by_request = {name: columns[own] for name, own in own_names.items()}
    return replace(
        table,
        files=[_DerivedFile(file, evaluator, Schema(file.location, columns)) for file in table.files],
        aliases={**own_names, **table.aliases},
        kinds={**table.kinds, **{name: column.kind for name, column in by_request.items()}},
        raw_types={**table.raw_types, **{name: column.raw for name, column in by_request.items()}},
        source_types={**table.source_types, **{name: each.source_type for name, each in by_request.items()}},
    )


def _column(kind: pa.DataType, inputs: Sequence[str], table: Table, is_copied_out: bool) -> Column:
    """The column of a step's results. A copy for an output is text where a float is likely to lose digits."""
    has_long_inputs = any(name in table.wide or table.kinds[name] == "text" for name in inputs)
    is_long = is_copied_out and (kind != pa.int64() or has_long_inputs)
    column = column_of_type(kind, gaps=True, largest=None if is_long else 0)
    assert column is not None
    return column.with_every_digit() if is_copied_out else column


def _stored_namesakes(
    source: Any, request: Request, derivation: Derivation, options: ReadOptions, known: Mapping[str, Traits]
) -> frozenset[str]:
    """The source's own columns among the names that differ from a step's only in letter case.

    A fitted model has settled this for its inputs, whatever the columns of the new rows are called.
    """
    uses = [(name, derivation.step_named(name)) for name in request.names]
    uses += [(name, derivation.step_named(name, step)) for step in derivation.steps for name in step.columns]
    alike = {name for name, step in uses if step and step.name != name}
    unsettled = alike.intersection(request.raw) if known else alike
    present = open_table(source, Request(), options).kinds if unsettled else {}
    return frozenset(alike.intersection(known) | unsettled.intersection(present))


def _refuse_unknown(table: Table, passing: Request, needed: Derivation, derivation: Derivation) -> None:
    """Name the key that asks for a column which is neither stored nor derived."""
    stored = [*table.kinds, *table.matrices]
    derived = [step.name for step in derivation.steps]
    present = set(map(folded, stored))
    for step in needed.steps:
        for name in step.columns:
            if name in needed.inputs and folded(name) not in present:
                earlier = derived[: derived.index(step.name)]
                advice = "Derive it first." if name in derived else suggestion(name, [*stored, *earlier])
                raise BlrError(f"{step.key}: there is no column {name!r}. {advice}") from None
    for name in passing.names:
        advice = suggestion(name, [*stored, *derived])
        if folded(name) not in present and any(repr(each) in advice for each in derived):
            raise BlrError(f"There is no column {name!r}. {advice}") from None
