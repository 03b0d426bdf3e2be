"""The random function h at many rows jointly: its covariance, and draws of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.errors import BlrError, BlrWarning, warn
from blr_dask.execution import graph, plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.novelty import extrapolations, novelties
from blr_dask.fitted import Fitted
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import Scorer, has_inputs, tiles
from blr_dask.rows.partition import PartitionInput, rows_of
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.solvers.drift.draws import drawn_levels
from blr_dask.solvers.drift.sums import RowSums
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.predictor import projected
from blr_dask.sources import Table
from blr_dask.storage.packing import digest

MOST_JOINT_ROWS = 10_000
MOST_JOINT_VALUES = 500_000_000
MOST_DRAWS = 1_000_000
MOST_DRAWN_WEIGHTS = 250_000_000
MOST_DRAWN_VALUES = 10**12
_TASK_VALUES = 2**24


def _opened(fitted: Fitted, source: Any) -> tuple[Table, RowPipeline]:
    request = fitted.spec.feature_inputs()
    return fitted.opened(source, request).snapshot(request), RowPipeline(request)


def _refuse_past(limit: int, count: int, product: str, remedy: str) -> None:
    if count > limit:
        raise BlrError(f"{product} is {count:,}, and the limit is {limit:,}. {remedy}")


def covariance(fitted: Fitted, source: Any) -> xr.DataArray:
    """The covariance of h between each two rows: (target, row, row_2)."""
    table, pipeline = _opened(fitted, source)
    if table.rows > MOST_JOINT_ROWS:
        raise BlrError(
            f"A joint covariance is limited to {MOST_JOINT_ROWS:,} rows, and the source has {table.rows:,}. "
            "Pass fewer rows, or use `sample`."
        )
    shape = (len(fitted.posteriors), table.rows, table.rows)
    _refuse_past(MOST_JOINT_VALUES, shape[0] * table.rows**2, "Targets × rows × rows", "Pass fewer rows.")

    def checked(part: PartitionInput) -> list[Block]:
        return list(pipeline.checked(part))

    block = Block.joined(RowSet.of(table, pipeline).reduced("Reading", checked, list.__add__))
    means, outcome = Scorer(fitted).means(block)
    warn(*outcome.warnings())
    result = np.full(shape, np.nan)
    for target, is_known in enumerate(~np.isnan(means)):
        if is_known.any():
            result[target][np.ix_(is_known, is_known)] = _joint(fitted, target, block.where(is_known))
    return xr.DataArray(result, {"target": list(fitted.spec.target)}, ("target", "row", "row_2"))


def _joint(fitted: Fitted, target: int, block: Block) -> Floats:
    """The covariance between rows that can all be predicted."""
    posterior = fitted.posteriors[target]
    encoded = fitted.features.encoded(block)
    rows = sparse.vstack([tile.matrix() for _, tile in tiles(fitted.features, encoded)], format="csr")
    if posterior.drift and encoded.cells is not None:
        joint = posterior.noise_variance * posterior.drift.covariance(RowSums.of_rows(rows, encoded.cells))
    else:
        joint = posterior.covariance(rows)
    beyond = extrapolations(fitted.features, block) if posterior.level_prior else ()
    for novelty in (*novelties(fitted.features, encoded), *beyond):
        assert posterior.level_prior
        for members in novelty.members(block).values():
            own = novelty.features[members] @ posterior.level_prior.factor
            joint[np.ix_(novelty.rows[members], novelty.rows[members])] += (own @ own.T).toarray()
    return joint


@dataclass(frozen=True)
class _DriftDraws:
    """One target's draws of a model with a drift. `deviations` are those of its weights and knots, over σ."""

    posterior: Posterior
    deviations: Floats
    seeds: tuple[int, int]

    @staticmethod
    def of(posterior: Posterior, seeds: tuple[int, int], draws: int) -> "_DriftDraws":
        assert posterior.drift
        factor = posterior.drift.factor
        normal = np.random.default_rng(seeds).standard_normal((draws, factor.shape[1]))
        return _DriftDraws(posterior, factor @ normal.T, seeds)

    @property
    def weights(self) -> Floats:
        """(weights, draws)."""
        mean = self.posterior.mean
        return mean[:, None] + np.sqrt(self.posterior.noise_variance) * self.deviations[: len(mean)]

    def levels(self, cells: Integers) -> Floats:
        """(rows, draws)."""
        drift = self.posterior.drift
        assert drift
        errors = drawn_levels(
            drift, cells, self.deviations, lambda key: np.random.default_rng([*self.seeds, key + 1])
        )
        return drift.means(cells).sum(axis=0)[:, None] + np.sqrt(self.posterior.noise_variance) * errors


@dataclass(frozen=True)
class _Sampler:
    """The task that evaluates draws of the function at the rows of a partition.

    `weights` (targets, features, draws) are drawn once, so a draw is one function in every chunk.
    """

    scorer: Scorer
    pipeline: RowPipeline
    weights: Floats
    seed: int
    drifts: Sequence[_DriftDraws]

    def __call__(self, part: PartitionInput) -> Floats:
        from distributed import warn  # it reaches the client from a worker too

        values, outcomes = zip(*map(self._of_block, self.pipeline.checked(part)), strict=True)
        for message in sum(outcomes, Outcome()).warnings():
            warn(message, BlrWarning)
        return np.concatenate(values, axis=2)

    def _of_block(self, block: Block) -> tuple[Floats, Outcome]:
        means, outcome = self.scorer.means(block)
        whole = has_inputs(self.scorer.features, block)
        result = np.full((len(self.weights), self.weights.shape[2], block.rows), np.nan)
        for target, drawn in enumerate(result):
            drawn[:, whole] = self._values(block.where(whole), target).T
            drawn[:, np.isnan(means[target])] = np.nan
        return result, outcome

    def _values(self, block: Block, target: int) -> Floats:
        """(rows, draws). A new level's weights are seeded by its name, so they too are the same everywhere."""
        features = self.scorer.features
        prior = self.scorer.level_priors[target]
        draws = self.weights.shape[2]
        encoded = features.encoded(block)
        values = np.empty((block.rows, draws))
        for rows, tile in tiles(features, encoded):
            values[rows] = projected(tile, self.weights[target])
        if self.drifts and encoded.cells is not None and encoded.rows:
            values += self.drifts[target].levels(encoded.cells)
        if prior is None:
            return values
        centred = [(each, prior.mean) for each in novelties(features, encoded)]
        centred += [(each, 0.0) for each in extrapolations(features, block)]
        for novelty, mean in centred:
            for levels, members in novelty.members(block).items():
                seed = int(digest([self.seed, target, novelty.label, levels]), 16)
                own = novelty.features[members]
                spread = own @ prior.factor
                used = np.unique(spread.indices)  # a few, of perhaps a million
                normal = np.array(
                    [np.random.default_rng([seed, each]).standard_normal(draws) for each in used]
                )
                deviations = spread[:, used] @ normal.reshape(len(used), draws)
                values[novelty.rows[members]] += mean * own.sum(axis=1)[:, None] + deviations
        return values


def sample(fitted: Fitted, source: Any, draws: int, seed: int) -> xr.DataArray:
    """Lazy draws of h: (target, draw, row)."""
    import dask.array as da

    targets = len(fitted.posteriors)
    fewer = "Ask for fewer `draws` at a time, each time with another seed."
    _refuse_past(MOST_DRAWS, draws, "`draws`", fewer)
    _refuse_past(
        MOST_DRAWN_WEIGHTS, targets * fitted.features.size * draws, "Targets × features × draws", fewer
    )
    table, pipeline = _opened(fitted, source)
    _refuse_past(MOST_DRAWN_VALUES, targets * table.rows * draws, "Targets × rows × draws", fewer)
    drifts = [
        _DriftDraws.of(each, (seed, at), draws) for at, each in enumerate(fitted.posteriors) if each.drift
    ]
    weights = [each.weights for each in drifts] or [
        each.draws(np.random.default_rng([seed, target]), draws)
        for target, each in enumerate(fitted.posteriors)
    ]
    sampler = _Sampler(Scorer(fitted), pipeline, np.array(weights), seed, drifts)
    rows = min(fitted.spec.chunk_rows or plan.USUAL_ROWS, max(_TASK_VALUES // (draws * targets), 1))
    partitions = plan.plan(table, pipeline.required, rows)
    leaves = graph.tasks("sample", sampler, table, pipeline.required, partitions)
    parts = [
        da.from_delayed(leaf, (targets, draws, rows_of(partition)), float)
        for leaf, partition in zip(leaves, partitions, strict=True)
    ]
    coordinates = {"target": list(fitted.spec.target)}
    return xr.DataArray(da.concatenate(parts, axis=2), coordinates, ("target", "draw", "row"))
