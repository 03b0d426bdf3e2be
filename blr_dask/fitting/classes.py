"""The two classes of a target that is text, which the binomial family fits as 0 and 1."""

from functools import partial
from typing import Any

import pandas as pd

from blr_dask.errors import BlrError, listing
from blr_dask.execution.row_sets import RowSet
from blr_dask.families import Binomial
from blr_dask.model_spec import ModelSpec
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request

_SHOWN = 6  # values, in a refusal


def with_classes(source: Any, spec: ModelSpec) -> ModelSpec:
    """The spec, with the `classes` of its targets if they are text. The later in sorted order counts as 1.

    Text that spells numbers is left to be read as numbers.
    """
    if not spec.may_have_classes:
        return spec
    pipeline = RowPipeline(Request(levels=spec.target), where=spec.filter_column)
    kinds = spec.opened(source, Request(raw=spec.target)).kinds
    if any(kinds.get(name) != "text" for name in spec.target):
        return spec
    table = spec.opened(source, pipeline.request)
    rows = RowSet.of(table, pipeline, spec.chunk_rows)
    values = rows.reduced("Finding the classes", partial(_values, pipeline), _united)
    if pd.to_numeric(pd.Series(values), errors="coerce").notna().any() or not values:
        return spec
    if len(values) != 2:
        raise BlrError(
            f"The target {spec.target[0]!r} must hold numbers. As text it must have two values, and it has "
            f"{listing(map(repr, values), most=_SHOWN - 1)}. Derive a yes or no from it, or keep two with `where`. "
            "For numbers in another spelling, set `read.decimal`, or convert them with `derive`."
        )
    return spec.model_copy(update={"family": Binomial(classes=values)})


def _values(pipeline: RowPipeline, part: PartitionInput) -> list[str]:
    values: list[str] = []
    for block in pipeline.kept(part, RowCounts()):
        for name in pipeline.required.levels:
            values = _united(values, [*block.levels[name].present()])
    return values


def _united(first: list[str], second: list[str]) -> list[str]:
    return sorted({*first, *second})[:_SHOWN]
