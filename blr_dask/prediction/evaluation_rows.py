"""The rows on which a fitted model is evaluated: its holdout, or another source."""

from dataclasses import dataclass, replace
from typing import Any

from blr_dask.errors import listing
from blr_dask.execution import plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.sources import Request, identity


@dataclass(frozen=True)
class EvaluationRows:
    """The `rows`, and the `model` to evaluate on them. `on` says what they are to that model."""

    model: Fitted
    rows: RowSet
    on: str
    warnings: tuple[str, ...] = ()


def _scored(fitted: Fitted) -> Request:
    return fitted.spec.inputs() | Request(fitted.spec.target)


def as_fitted(fitted: Fitted, source: Any, more: Request) -> RowSet:
    """The source in the partitions that an update would make of it, so that unchanged ones are recognised."""
    spec = fitted.spec
    inventory = fitted.inventory
    request = spec.training_request()
    table = spec.opened(source, request | more, fitted.traits)
    pieces = plan.plan(table, request, spec.chunk_rows, earlier=inventory.cuts)
    rows = RowSet(table, plan.aligned(pieces, spec.noise.stride), fitted.scoring_pipeline(_scored(fitted)))
    return rows.fingerprinted(request)


def _training_names(fitted: Fitted, rows: RowSet) -> dict[str, str]:
    """For each of these files that was fitted, under whatever path, the name that decided its draws."""
    names = {identity(location): name for location, name in fitted.inventory.files.items()}
    identities = {file.location: identity(file.location) for file in rows.table.files}
    return {location: names[each] for location, each in identities.items() if each in names}


def _evaluation_band(fitted: Fitted, high: float) -> tuple[float, float]:
    return 0.0 if fitted.sketches is None else fitted.split.calibrating[1], high


def held_out(fitted: Fitted, source: Any, more: Request) -> EvaluationRows:
    """The holdout of the model's own source, less the rows that calibrated its intervals."""
    model = fitted.model_without_holdout or fitted
    reading = {"read": fitted.spec.read, "chunk_rows": fitted.spec.chunk_rows}
    model = replace(model, spec=model.spec.model_copy(update=reading))
    split = model.split
    rows = as_fitted(model, source, more)
    names = _training_names(model, rows)
    extents = model.inventory.spans
    rows = rows.changed(
        lambda span: replace(
            span, name=names.get(span.location, span.name), extent=extents.get(span.key or "")
        )
    )
    known = set(model.inventory.files.values())
    unknown = [
        file.name for file in rows.table.files if file.location not in names and file.name not in known
    ]
    warnings = []
    if unknown and not split.time and not split.groups:
        warnings.append(
            f"The fit did not read {listing(unknown)}. If that is training data under a new name, its held-out "
            "rows cannot be told apart, and these figures flatter the model. Run `blr update` first."
        )
    return EvaluationRows(
        model, rows.within(split, _evaluation_band(model, split.share)), "holdout", tuple(warnings)
    )


def whole_source(fitted: Fitted, source: Any, more: Request) -> EvaluationRows:
    """Every row of a source, but those that calibrated the intervals."""
    spec = fitted.spec
    pipeline = fitted.scoring_pipeline(_scored(fitted))
    table = spec.opened(source, pipeline.request | more, fitted.traits)
    rows = RowSet(table, plan.plan(table, pipeline.request | more, spec.chunk_rows), pipeline)
    if not (names := _training_names(fitted, rows)):
        return EvaluationRows(fitted, rows, "source")
    if fitted.sketches is not None and not fitted.model_without_holdout:
        band = _evaluation_band(fitted, 1.0)
        pipeline = replace(pipeline, split=fitted.split)
        table = spec.opened(source, pipeline.request | more, fitted.traits)
        rows = RowSet(table, rows.partitions, pipeline).changed(
            lambda span: (
                replace(span, name=names[span.location], band=band) if span.location in names else span
            )
        )
    return EvaluationRows(fitted, rows, "training rows")
