"""Two models scored on the same rows, and the standard error of each difference between their figures."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import delayed

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError, NoRowsError, listing
from blr_dask.execution import graph, reduction
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.prediction import evaluation_rows
from blr_dask.prediction.losses import LOSSES, LossScorer, batches
from blr_dask.prediction.outcome import Outcome
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.storage.packing import jsonable

_COMPARED = ("squared_loss", "mae", "nlpd", "crps", "coverage", "width", "interval_score")
_SIDES = ("a", "b")


@dataclass(frozen=True)
class _PartitionLosses:
    """One model's losses (compared, targets, rows) in a partition. A row without a prediction has NaN."""

    positions: Integers
    losses: Floats
    outcome: Outcome


@dataclass(frozen=True)
class _PairedSums:
    """Over the `rows` that both predict: `sums` (4, compared, targets) of a, b, b − a and (b − a)²."""

    rows: Floats
    sums: Floats
    outcomes: tuple[Outcome, Outcome]

    def __add__(self, other: "_PairedSums") -> "_PairedSums":
        outcomes = (self.outcomes[0] + other.outcomes[0], self.outcomes[1] + other.outcomes[1])
        with np.errstate(invalid="ignore"):
            return _PairedSums(self.rows + other.rows, self.sums + other.sums, outcomes)


def _scored(
    scorer: LossScorer, pipeline: RowPipeline, targets: list[int], part: PartitionInput
) -> _PartitionLosses:
    positions = [np.empty(0, int)]
    losses = [np.empty((len(_COMPARED), len(targets), 0))]
    outcome = Outcome()
    chosen = np.ix_([LOSSES.index(name) for name in _COMPARED], targets)
    for block in pipeline.kept(part, counts := RowCounts()):
        for batch in batches(block):
            found = scorer.losses(batch)
            positions.append(batch.positions)
            losses.append(np.where(found.is_predicted[targets], found.losses[chosen], np.nan))
            outcome += found.outcome
    return _PartitionLosses(
        np.concatenate(positions), np.concatenate(losses, axis=2), replace(outcome, notes=counts.notes)
    )


def _paired(first: _PartitionLosses, second: _PartitionLosses) -> _PairedSums:
    _, in_first, in_second = np.intersect1d(first.positions, second.positions, True, return_indices=True)
    a = first.losses[:, :, in_first]
    b = second.losses[:, :, in_second]
    both = ~np.isnan(a[0]) & ~np.isnan(b[0])
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.array([each.sum(axis=2, where=both) for each in (a, b, b - a, (b - a) ** 2)])
    return _PairedSums(both.sum(axis=1).astype(float), sums, (first.outcome, second.outcome))


def _cut_like(rows: RowSet, model: RowSet) -> RowSet:
    """The same rows, in the partitions of another view of their source."""
    if dict(rows.table.sizes) != dict(model.table.sizes):
        raise BlrError(
            "The two models do not read the same rows from the source. Compare models with the same targets "
            "and the same `read` options."
        )
    of_file = {span.file: span for span in rows.spans}
    return replace(rows, partitions=model.partitions).changed(
        lambda span: replace(of_file[span.file], start=span.start, stop=span.stop, offset=span.offset)
    )


def compare(first: Fitted, second: Fitted, source: Any, level: float = 0.9) -> dict[str, Any]:
    """For each target that they share, both models' figures on the rows that both can predict, and b − a."""
    targets = [name for name in first.spec.target if name in second.spec.target]
    if not targets:
        raise BlrError(
            f"The models share no target: one has {listing(first.spec.target)}, and the other "
            f"{listing(second.spec.target)}. To compare a model of a logarithm, fit it with `transform`."
        )
    judged = [evaluation_rows.whole_source(fitted, source, Request()) for fitted in (first, second)]
    sides = [judged[0].rows, _cut_like(judged[1].rows, judged[0].rows)]
    with graph.metered("Comparing", sides[0].partitions) as topic:
        leaves = []
        for fitted, rows, own_topic in zip((first, second), sides, (topic, None), strict=True):
            places = [fitted.spec.target.index(name) for name in targets]
            work = partial(_scored, LossScorer(fitted, level), rows.pipeline, places)
            leaves.append(
                graph.tasks("score", work, rows.table, rows.pipeline.request, rows.partitions, own_topic)
            )
        pairs = [delayed(_paired)(a, b) for a, b in zip(*leaves, strict=True)]
        paired: _PairedSums = graph.computed(reduction.merged(pairs, _PairedSums.__add__))
    if not paired.rows.any():
        raise NoRowsError(
            "No row has a target and can be predicted by both models. Evaluate each to see why."
        )
    warnings = []
    for side, each, outcome in zip(_SIDES, judged, paired.outcomes, strict=True):
        found = [*outcome.notes, *outcome.doubts()]
        if each.on == "training rows":
            found.append(
                "It was fitted on these files, which flatters it. Compare on rows that neither has seen."
            )
        warnings += [f"Model {side.upper()}: {message}" for message in found]
    figures = {
        name: _figures(paired.rows[place], paired.sums[:, :, place]) for place, name in enumerate(targets)
    }
    return jsonable({"interval": level, "targets": figures, "warnings": warnings})


def _figures(rows: float, sums: Floats) -> dict[str, Any]:
    """Standard errors are those of a mean of independent pairs."""
    with np.errstate(divide="ignore", invalid="ignore"):
        a, b, difference, square = sums / rows
        error = np.sqrt(np.maximum(square - difference**2, 0.0) / (rows - 1))
        # √b − √a = (b − a)/(√a + √b)
        roots = np.sqrt(a[0]), np.sqrt(b[0])
        rmse = (*roots, roots[1] - roots[0], error[0] / sum(roots))
    values = {"rmse": rmse, **dict(zip(_COMPARED, zip(a, b, difference, error, strict=True), strict=True))}
    keys = (*_SIDES, "difference", "standard_error")
    return {"rows": int(rows), **{name: dict(zip(keys, each, strict=True)) for name, each in values.items()}}
