"""What a fit would do, found without accumulating or solving."""

from dataclasses import dataclass
from typing import Any

from blr_dask.execution.memory import Projection
from blr_dask.fitting.automatic import searched
from blr_dask.fitting.groups.layout import least_group_rows
from blr_dask.fitting.loop import prepare
from blr_dask.fitting.training_rows import OpenedSource, all_rows, without_holdout
from blr_dask.model_spec import ModelSpec


@dataclass(frozen=True)
class Outline:
    """The size of a fit."""

    rows: int
    files: int
    partitions: int
    features: int
    passes: int
    projection: Projection
    warnings: list[str]


def outline(source: Any, spec: ModelSpec) -> Outline:
    """It surveys the source, and searches for `auto` terms, if the number of features depends on that."""
    terms = searched(source, spec, None)
    opened = OpenedSource.opened(source, terms.spec)
    training = without_holdout(all_rows(opened, is_saved=False, least=least_group_rows(opened)))
    prepared = prepare(training, None, None)
    training = prepared.partitioned(training)
    holdout = spec.held
    rounds = prepared.noise.passes
    passes = (spec.is_automatic + prepared.surveys + rounds + 1) * (2 if holdout and holdout.rejoin else 1)
    return Outline(
        rows=opened.table.rows,
        files=len(opened.table.files),
        partitions=len(training.rows.partitions),
        features=prepared.features.size,
        passes=passes + (spec.intervals == "calibrated") + bool(holdout and holdout.time),
        projection=prepared.checked(training),
        warnings=[*spec.noise.check(opened.table.sizes), *terms.warnings, *prepared.warnings],
    )
