"""Two models scored on the same rows, and the standard error of each difference between their figures."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import delayed

from blr_dask.arrays.block import Floats, Integers
from blr_dask.arrays.keyed import KeyedSums
from blr_dask.errors import BlrError, NoRowsError, listing
from blr_dask.execution import graph, reduction
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.prediction import evaluation_rows
from blr_dask.prediction.losses import LOSSES, LossScorer, batches
from blr_dask.prediction.outcome import Outcome
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline, cluster_keys
from blr_dask.sources import Request
from blr_dask.storage.packing import jsonable

_COMPARED = ("squared_loss", "mae", "nlpd", "crps", "coverage", "width", "interval_score")
_SIDES = ("a", "b")


@dataclass(frozen=True)
class _PartitionLosses:
    """One model's losses (compared, targets, rows) in a partition. A row without a prediction has NaN.

    `clusters` has the key of each row's cluster, or is empty if there are none.
    """

    positions: Integers
    clusters: Integers
    losses: Floats
    outcome: Outcome


@dataclass(frozen=True)
class _PairedSums:
    """Over the `rows` that both predict: `sums` (4, compared, targets) of a, b, b − a and (b − a)².

    `by_cluster` has each cluster's count of those rows and its sums of b − a, as (1 + compared, targets) flattened.
    """

    rows: Floats
    sums: Floats
    by_cluster: KeyedSums
    outcomes: tuple[Outcome, Outcome]

    def __add__(self, other: "_PairedSums") -> "_PairedSums":
        outcomes = (self.outcomes[0] + other.outcomes[0], self.outcomes[1] + other.outcomes[1])
        with np.errstate(invalid="ignore"):
            return _PairedSums(
                self.rows + other.rows, self.sums + other.sums, self.by_cluster + other.by_cluster, outcomes
            )


def _scored(
    scorer: LossScorer, pipeline: RowPipeline, targets: list[int], part: PartitionInput
) -> _PartitionLosses:
    positions = [np.empty(0, int)]
    clusters: list[Integers] = [np.empty(0, np.int64)]
    losses = [np.empty((len(_COMPARED), len(targets), 0))]
    outcome = Outcome()
    chosen = np.ix_([LOSSES.index(name) for name in _COMPARED], targets)
    for block in pipeline.kept(part, counts := RowCounts()):
        clusters += [cluster_keys(part.spans, block, column) for column in pipeline.carried.levels]
        for batch in batches(block):
            found = scorer.losses(batch)
            positions.append(batch.positions)
            losses.append(np.where(found.is_predicted[targets], found.losses[chosen], np.nan))
            outcome += found.outcome
    return _PartitionLosses(
        np.concatenate(positions),
        np.concatenate(clusters),
        np.concatenate(losses, axis=2),
        replace(outcome, notes=counts.notes),
    )


def _paired(first: _PartitionLosses, second: _PartitionLosses) -> _PairedSums:
    _, in_first, in_second = np.intersect1d(first.positions, second.positions, True, return_indices=True)
    a = first.losses[:, :, in_first]
    b = second.losses[:, :, in_second]
    both = ~np.isnan(a[0]) & ~np.isnan(b[0])
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.array([each.sum(axis=2, where=both) for each in (a, b, b - a, (b - a) ** 2)])
        by_cluster = KeyedSums.empty((1 + len(a)) * len(both))
        if len(first.clusters) and len(in_first):
            values = np.vstack([both, *np.where(both, b - a, 0.0)])
            by_cluster = KeyedSums.of(first.clusters[in_first], values.T)
    return _PairedSums(both.sum(axis=1).astype(float), sums, by_cluster, (first.outcome, second.outcome))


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


def compare(
    first: Fitted, second: Fitted, source: Any, level: float = 0.9, cluster: str | None = None
) -> dict[str, Any]:
    """For each target that they share, both models' figures on the rows that both can predict, and b − a.

    The standard errors allow for any correlation among the rows that share a value of the column `cluster`.
    """
    targets = [name for name in first.spec.target if name in second.spec.target]
    if not targets:
        raise BlrError(
            f"The models share no target: one has {listing(first.spec.target)}, and the other "
            f"{listing(second.spec.target)}. To compare a model of a logarithm, fit it with `transform`."
        )
    carried = Request(levels=(cluster,) if cluster else ())
    chosen = [evaluation_rows.whole_source(fitted, source, carried) for fitted in (first, second)]
    clustered = replace(chosen[0].rows, pipeline=replace(chosen[0].rows.pipeline, carried=carried))
    sides = [clustered, _cut_like(chosen[1].rows, chosen[0].rows)]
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
    if cluster and len(paired.by_cluster.keys) < 2:
        raise BlrError(
            f"Column {cluster!r} has one value in all the rows, so it gives no standard error. Name another."
        )
    by_cluster = paired.by_cluster.values.reshape(-1, 1 + len(_COMPARED), len(targets))
    warnings = []
    for side, each, outcome in zip(_SIDES, chosen, paired.outcomes, strict=True):
        found = [*outcome.notes, *outcome.doubts()]
        if each.on == "training rows":
            found.append(
                "It was fitted on these files, which flatters it. Compare on rows that neither has seen."
            )
        warnings += [f"Model {side.upper()}: {message}" for message in found]
    figures = {
        name: _figures(paired.rows[place], paired.sums[:, :, place], by_cluster[:, :, place])
        for place, name in enumerate(targets)
    }
    return jsonable({"interval": level, "targets": figures, "warnings": warnings})


def _figures(rows: float, sums: Floats, by_cluster: Floats) -> dict[str, Any]:
    """Standard errors are those of a mean of independent pairs, or of independent clusters if there are any."""
    with np.errstate(divide="ignore", invalid="ignore"):
        a, b, difference, square = sums / rows
        error = np.sqrt(np.maximum(square - difference**2, 0.0) / (rows - 1))
        if count := np.float64(np.count_nonzero(by_cluster[:, 0])):
            scores = by_cluster[:, 1:] - by_cluster[:, :1] * difference
            error = np.sqrt(count / (count - 1) * np.sum(scores**2, axis=0)) / rows
        # √b − √a = (b − a)/(√a + √b)
        roots = np.sqrt(a[0]), np.sqrt(b[0])
        rmse = (*roots, roots[1] - roots[0], error[0] / sum(roots))
    values = {"rmse": rmse, **dict(zip(_COMPARED, zip(a, b, difference, error, strict=True), strict=True))}
    keys = (*_SIDES, "difference", "standard_error")
    return {"rows": int(rows), **{name: dict(zip(keys, each, strict=True)) for name, each in values.items()}}
