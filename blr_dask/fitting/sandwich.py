"""Robust and clustered standard errors, from one more pass over the rows of a fitted model.

A row's score is its whitened features times its whitened residual. With s the sum of a cluster's scores, the
covariance of the weights is S(c·Σssᵀ + Σw⁻¹)S. A cluster may span partitions, so its score is squared only after the
merge. Clusters are divided among shards by their keys, and the client receives only each shard's Σssᵀ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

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
from blr_dask.solvers.covariance import Sandwich, batches
from blr_dask.solvers.predictor import Predictor
from blr_dask.solvers.priors import Flat
from blr_dask.sources import Request
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

_LABEL = "Summing the scores"
_SHARD_ENTRIES = 2**24  # of the scores, if every row were a cluster
_MOST_SHARDS = 16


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
    """Each target's scores. A row of the fit's own `whitener`, times one of the `residuals`, is its residual."""

    whitener: Whitener
    residuals: Floats

    def whitened(self, tile: Tile, block: Block) -> Iterator[Whitened]:
        for piece in self.whitener.whitened(tile, block):
            for target, vector in enumerate(self.residuals):
                if self.whitener.key_for(target) == piece.key:
                    yield Whitened(piece.tile.scaled(piece.tile.times(vector)), block.folds, key=str(target))


@dataclass(frozen=True)
class _ClusterScores:
    """The work of the pass: for each shard and target, the scores summed by cluster. It saves nothing.

    A row's cluster travels with it as its fold.
    """

    work: Accumulation
    column: str
    shards: int

    def __call__(self, part: PartitionInput) -> dict[int, list[KeyedSums]]:
        size = self.work.features.size
        found = [
            [KeyedSums(np.empty((0, 1), np.int64), sparse.csr_array((0, size)))] for _ in self.work.targets
        ]
        kept = self.work.pipeline.kept(part, RowCounts())
        blocks = (replace(block, folds=cluster_keys(part.spans, block, self.column)) for block in kept)
        for piece in self.work.pieces(blocks, self.work.whitener):
            assert piece.folds is not None
            found[int(piece.key)].append(KeyedSums.of(piece.folds, piece.tile.matrix(size)))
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
    factors = [each.unit_covariance.joint_factor() for each in fitted.posteriors]
    passes = preparation.carried_over(fitted, fitted.spec).passes(training, None)
    whitener = _score_whitener(fitted)
    if column := fitted.spec.cluster_column:
        meats = _by_cluster(passes.work(whitener, False), training.rows, column, factors)
    else:
        meats = _by_row(passes, whitener, factors)
    posteriors = [
        replace(posterior, sandwich=_sandwich(fitted, target, factor, meat))
        for target, (posterior, factor, meat) in enumerate(
            zip(fitted.posteriors, factors, meats, strict=True)
        )
    ]
    return replace(fitted, posteriors=posteriors)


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
    return _ScoreWhitener(whitener, residuals)


def _by_row(passes: Passes, whitener: Whitener, factors: Sequence[Floats]) -> list[_Meat]:
    """With each row its own cluster, Σssᵀ is an ordinary statistic."""
    sums = passes.accumulate(_LABEL, whitener).sums
    meats = []
    for target, factor in enumerate(factors):
        statistic = passes.structure.completed(reduce(add, sums.folds(str(target))))
        meats.append(_Meat(_between(factor, statistic), statistic.rows, np.full(len(factor), statistic.rows)))
    return meats


def _by_cluster(work: Accumulation, rows: RowSet, column: str, factors: Sequence[Floats]) -> list[_Meat]:
    pipeline = replace(work.pipeline, carried=Request(levels=(column,)))
    width = work.features.slots + int(work.features.dense.sum())
    shards = int(np.clip(rows.rows * width // _SHARD_ENTRIES, 1, _MOST_SHARDS))
    scores = _ClusterScores(replace(work, pipeline=pipeline), column, shards)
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


def _between(factor: Floats, statistic: Statistic) -> Floats:
    """FᵀZᵀZF."""
    padded = np.pad(factor, ((0, statistic.size - len(factor)), (0, 0)))
    with single_threaded():
        return padded.T @ statistic.times(padded)


def _sandwich(fitted: Fitted, target: int, factor: Floats, meat: _Meat) -> Sandwich | None:
    """None where the fit leaves no residuals. The prior's part follows from S⁻¹ = ΦᵀΣe⁻¹Φ + Σw⁻¹."""
    posterior = fitted.posteriors[target]
    rows = fitted.counts.rows
    spare = rows - posterior.figures["effective_dof"]
    if not (posterior.noise_variance > 0 and spare > 0):
        return None
    correction = meat.clusters / (meat.clusters - 1) * (rows - 1) / spare
    middle = correction * meat.matrix / posterior.noise_variance
    if not isinstance(fitted.spec.prior, Flat):
        middle += np.eye(len(middle)) - _between(factor, fitted.statistics[target])
    with single_threaded():
        values, vectors = np.linalg.eigh(middle)
    return Sandwich(
        root=vectors * np.sqrt(np.maximum(values, 0.0)),
        dof=meat.clusters - 1 if fitted.spec.cluster_column else spare,
        lacking=np.union1d(np.flatnonzero(meat.reach == 1), posterior.unit_covariance.eliminated),
    )
