"""Robust and clustered standard errors, from one more pass over the rows of a fitted model.

A row's score is its whitened features times its whitened residual. With s the sum of a cluster's scores, the
covariance of the weights is S(c·Σssᵀ + Σw⁻¹)S. A cluster may span partitions, so its score is squared only after the
merge. Clusters are divided among shards by their keys, and the client receives only each shard's Σssᵀ.

Beside a drift, the features have its levels partialled out, and the levels' prior is a part of Σw⁻¹.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np
from dask.delayed import delayed
from scipy import sparse

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.arrays.keyed import KeyedSums
from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import BlrError
from blr_dask.execution import graph
from blr_dask.execution.reduction import Shards, reduced_with_cache
from blr_dask.execution.row_sets import RowSet
from blr_dask.fitted import Fitted
from blr_dask.fitting import preparation
from blr_dask.fitting.accumulate import Accumulation
from blr_dask.fitting.passes import Passes
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.noise.base import Whitened, Whitener
from blr_dask.noise.working import IrlsStep, WorkingNoise, WorkingWhitener
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import Partition, PartitionInput
from blr_dask.rows.pipeline import cluster_keys
from blr_dask.solvers.covariance import Covariance, Sandwich, batches
from blr_dask.solvers.drift.partialling import Partialling
from blr_dask.solvers.drift.posterior import DriftPosterior
from blr_dask.solvers.predictor import Predictor
from blr_dask.solvers.priors import Flat
from blr_dask.sources import Request
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

_LABEL = "Summing the scores"
_SHARD_ENTRIES = 2**24  # of the scores, if every row were a cluster
_MOST_SHARDS = 16
_Bread: TypeAlias = Covariance | Partialling  # which has F, and carries scores to it


@dataclass(frozen=True)
class _Meat:
    """Fᵀ(Σssᵀ)F over so many `clusters`, where S = σ²FFᵀ. `reach` counts those in which each feature is not zero."""

    matrix: Floats
    clusters: int
    reach: Integers

    def __add__(self, other: "_Meat") -> "_Meat":
        return _Meat(self.matrix + other.matrix, self.clusters + other.clusters, self.reach + other.reach)


@dataclass(frozen=True)
class _ScoreWhitener(Whitener):
    """Each target's scores. A row of the fit's own `whitener`, times one of the `residuals`, is its residual.

    The levels of any `drifts` are then taken from that.
    """

    whitener: Whitener
    residuals: Floats
    drifts: Sequence[DriftPosterior]

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        for piece in self.whitener.whitened(tile, block):
            for target, vector in enumerate(self.residuals):
                if self.whitener.key_for(target) == piece.key:
                    residual = piece.tile.times(vector)
                    if tile.cells is not None:
                        residual -= piece.tile.scale * self.drifts[target].means(tile.cells).sum(axis=0)
                    yield Whitened(piece.tile.scaled(residual), block.folds, key=str(target))


@dataclass(frozen=True)
class _ClusterScores:
    """The work of the pass: for each shard and target, the scores summed by cluster. It saves nothing.

    A row's cluster travels with it as its fold. A score has `width` entries.
    """

    work: Accumulation
    column: str
    shards: int
    width: int
    partialling: Partialling | None

    def __call__(self, part: PartitionInput) -> dict[int, list[KeyedSums]]:
        found = [
            [KeyedSums(np.empty((0, 1), np.int64), sparse.csr_array((0, self.width)))]
            for _ in self.work.targets
        ]
        kept = self.work.pipeline.kept(part, RowCounts())
        blocks = (replace(block, folds=cluster_keys(part.spans, block, self.column)) for block in kept)
        for piece in self.work.pieces(blocks, self.work.whitener):
            assert piece.folds is not None
            scores = self.partialling.rows(piece.tile) if self.partialling else piece.tile.matrix(self.width)
            found[int(piece.key)].append(KeyedSums.of(piece.folds, scores))
        sums = list(map(KeyedSums.joined, found))
        return {shard: [self._part(each, shard) for each in sums] for shard in range(self.shards)}

    def _part(self, sums: KeyedSums, shard: int) -> KeyedSums:
        own = np.flatnonzero(sums.groups % self.shards == shard)
        return KeyedSums(sums.keys[own], sums.values[own])

    def merge(self, left: list[KeyedSums], right: list[KeyedSums]) -> list[KeyedSums]:
        return list(map(add, left, right))

    def key(self, partition: Partition) -> None:
        return None

    def as_tree(self, result: Any) -> None:
        return None

    def from_tree(self, tree: Any) -> None:
        return None


def with_sandwich(fitted: Fitted, training: TrainingRows) -> Fitted:
    """The model of these rows, with the standard errors that its job asks for."""
    passes = preparation.carried_over(fitted, fitted.spec).passes(training, None)
    whitener = _score_whitener(fitted)
    if column := fitted.spec.cluster_column:
        by_cluster = partial(_by_cluster, passes.work(whitener, False), training.rows, column)
        breads = _breads(fitted, is_nested=any(drift.by for drift in fitted.spec.drifts))
        meats = by_cluster(breads)
        if _splits_a_series(breads[0], meats[0]):
            breads = _breads(fitted, is_nested=False)
            meats = by_cluster(breads)
    else:
        breads = _breads(fitted, is_nested=False)
        meats = _by_row(passes, whitener, breads)
    posteriors = [
        replace(posterior, sandwich=_sandwich(fitted, target, breads[target], meats[target]))
        for target, posterior in enumerate(fitted.posteriors)
    ]
    return replace(fitted, posteriors=posteriors)


def _breads(fitted: Fitted, is_nested: bool) -> list[_Bread]:
    return [
        Partialling(each.drift, each.unit_covariance.factor.shape[1], is_nested)
        if each.drift
        else each.unit_covariance
        for each in fitted.posteriors
    ]


def _splits_a_series(bread: _Bread, meat: _Meat) -> bool:
    """Whether the series of a drift were taken to nest in the clusters, and one of them turned out to meet several."""
    if not (isinstance(bread, Partialling) and bread.is_nested):
        return False
    return bool(meat.reach[-len(bread.drift.table.series) :].max() > 1)


def _score_whitener(fitted: Fitted) -> _ScoreWhitener:
    """A family's likelihood is expanded about the fitted weights themselves."""
    count = len(fitted.posteriors)
    noise = fitted.spec.working_noise
    whitener = noise.whitener(fitted.noise_state)
    if isinstance(noise, WorkingNoise):
        step = IrlsStep([Predictor(each.without_covariance(), False, count) for each in fitted.posteriors])
        whitener = WorkingWhitener(noise, fitted.families, fitted.target_shifts.tolist(), steps=[step])
    residuals = np.hstack([[-each.mean for each in fitted.posteriors], np.eye(count)])
    residuals[:, 0] += fitted.target_shifts
    return _ScoreWhitener(whitener, residuals, [each.drift for each in fitted.posteriors if each.drift])


def _by_row(passes: Passes, whitener: Whitener, breads: Sequence[_Bread]) -> list[_Meat]:
    """With each row its own cluster, Σssᵀ is an ordinary statistic."""
    sums = passes.accumulate(_LABEL, whitener).sums
    meats = []
    for target, bread in enumerate(breads):
        statistic = passes.structure.completed(reduce(add, sums.folds(str(target))))
        meats.append(
            _Meat(_between(bread, statistic), statistic.rows, np.full(statistic.size, statistic.rows))
        )
    return meats


def _by_cluster(work: Accumulation, rows: RowSet, column: str, breads: Sequence[_Bread]) -> list[_Meat]:
    factors = [each.joint_factor() for each in breads]
    partialling = breads[0] if isinstance(breads[0], Partialling) else None  # the targets share their cells
    pipeline = replace(work.pipeline, carried=Request(levels=(column,)))
    width = work.features.slots + int(work.features.dense.sum())
    shards = int(np.clip(rows.rows * width // _SHARD_ENTRIES, 1, _MOST_SHARDS))
    scores = _ClusterScores(replace(work, pipeline=pipeline), column, shards, len(factors[0]), partialling)
    squaring = Shards(range(shards), partial(delayed(_squared), graph.shared(factors)))
    found = reduced_with_cache(_LABEL, scores, rows.table, pipeline.request, rows.partitions, None, squaring)
    meats = [reduce(add, each) for each in zip(*found.result, strict=True)]
    if meats[0].clusters < 2:
        raise BlrError(
            f"Column {column!r} has one value in all the fitted rows, and clustered errors need several clusters. "
            "Name another column, or use `standard_errors: robust`."
        )
    return meats


def _squared(factors: Sequence[Floats], shard: Sequence[KeyedSums]) -> list[_Meat]:
    meats = []
    for factor, sums in zip(factors, shard, strict=True):
        matrix = np.zeros((factor.shape[1],) * 2)
        with single_threaded():
            for batch in batches(len(sums.keys), len(matrix)):
                projected = sums.values[batch] @ factor
                matrix += projected.T @ projected
        meats.append(_Meat(matrix, len(sums.keys), np.bincount(sums.values.indices, minlength=len(factor))))
    return meats


def _between(bread: _Bread, statistic: Statistic) -> Floats:
    """FᵀZᵀZF."""
    with single_threaded():
        if isinstance(bread, Partialling):
            return bread.between(statistic)
        factor = bread.joint_factor()
        padded = np.pad(factor, ((0, statistic.size - len(factor)), (0, 0)))
        return padded.T @ statistic.times(padded)


def _sandwich(fitted: Fitted, target: int, bread: _Bread, meat: _Meat) -> Sandwich | None:
    """None where the fit leaves no residuals. The prior's part follows from S⁻¹ = ΦᵀΣe⁻¹Φ + Σw⁻¹."""
    posterior = fitted.posteriors[target]
    rows = fitted.counts.rows
    spare = rows - posterior.figures["effective_dof"]
    if not (posterior.noise_variance > 0 and spare > 0):
        return None
    if isinstance(bread, Partialling) and bread.is_nested:  # the series' levels are errors, and not weights
        spare += next(iter(posterior.figures["drift"].values()))["effective_dof"]
    correction = meat.clusters / (meat.clusters - 1) * (rows - 1) / spare
    middle = correction * meat.matrix / posterior.noise_variance
    if posterior.drift or not isinstance(fitted.spec.prior, Flat):
        middle += np.eye(len(middle)) - _between(bread, fitted.statistics[target])
    with single_threaded():
        values, vectors = np.linalg.eigh(middle)
    in_one_cluster = np.flatnonzero(meat.reach[: len(posterior.mean)] == 1)
    return Sandwich(
        root=vectors * np.sqrt(np.maximum(values, 0.0)),
        dof=meat.clusters - 1 if fitted.spec.cluster_column else spare,
        lacking=np.union1d(in_one_cluster, posterior.unit_covariance.eliminated),
    )
