"""The random function h at many rows jointly: its covariance, and draws of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from blr_dask.core.block import Block, Floats
from blr_dask.core.solve.predictor import projected
from blr_dask.engine.apply.scoring import Scorer, complete
from blr_dask.engine.dask import graph, plan
from blr_dask.engine.fitted import Fitted
from blr_dask.errors import BlrError
from blr_dask.features.novelty import Novelty, novelties
from blr_dask.features.tiler import Tiler
from blr_dask.rows.partition import PartitionInput, rows_of
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Table
from blr_dask.store.packing import digest

MOST_JOINT_ROWS = 10_000
_TILE_ROWS = 2048
_TASK_VALUES = 2**24


def _opened(fitted: Fitted, source: Any) -> tuple[Table, RowPipeline]:
    request = fitted.spec.feature_inputs()
    return fitted.opened(source, request), RowPipeline(request)


def _projection(scorer: Scorer, encoded: Block, matrix: Floats) -> Floats:
    tiler, result = Tiler(scorer.features), np.empty((encoded.rows, matrix.shape[1]))
    for start in range(0, encoded.rows, _TILE_ROWS):
        result[start : start + _TILE_ROWS] = projected(tiler(encoded[start : start + _TILE_ROWS]), matrix)
    return result


def _same_level(novelty: Novelty, block: Block) -> dict[tuple[str, ...], list[int]]:
    """The novel rows by their levels. Rows with the same unseen level share its weight."""
    columns = [block.levels[name] for name in novelty.columns]
    members: dict[tuple[str, ...], list[int]] = {}
    for place, row in enumerate(novelty.rows):
        members.setdefault(tuple(each.labels[each.codes[row]] for each in columns), []).append(place)
    return members


def covariance(fitted: Fitted, source: Any) -> xr.DataArray:
    table, pipeline = _opened(fitted, source)
    if table.rows > MOST_JOINT_ROWS:
        raise BlrError(
            f"A joint covariance is limited to {MOST_JOINT_ROWS:,} rows, and the source has {table.rows:,}. "
            "Pass fewer rows, or use `sample`."
        )

    def checked(part: PartitionInput) -> list[Block]:
        return list(pipeline.checked(part))

    leaves = graph.tasks("read", checked, table, pipeline.required, plan.plan(table, pipeline.required, None))
    block, scorer = Block.joined(graph.computed(graph.merged(leaves, list.__add__))), Scorer(fitted)
    whole = complete(block, pipeline.required.numbers, pipeline.required.levels)
    block = block.where(whole)
    encoded = fitted.features.encoded(block)
    result = np.full((len(fitted.posteriors), table.rows, table.rows), np.nan)
    for target, posterior in enumerate(fitted.posteriors):
        spread = _projection(scorer, encoded, posterior.factor)
        joint = spread @ spread.T
        for novelty in novelties(scorer.features, encoded):
            if posterior.level_prior is None:
                joint[novelty.rows] = joint[:, novelty.rows] = np.nan
                continue
            for members in _same_level(novelty, block).values():
                own = novelty.features[members] @ posterior.level_prior.factor
                joint[np.ix_(novelty.rows[members], novelty.rows[members])] += (own @ own.T).toarray()
        result[target][np.ix_(whole, whole)] = joint
    return xr.DataArray(result, {"target": list(scorer.targets)}, ("target", "row", "row_2"))


@dataclass(frozen=True)
class _Sampler:
    """`weights` (targets, features, draws) are drawn once, so a draw is one function in every chunk."""

    scorer: Scorer
    pipeline: RowPipeline
    weights: Floats
    seed: int

    def __call__(self, part: PartitionInput) -> Floats:
        return np.concatenate([self._of_block(block) for block in self.pipeline.checked(part)], axis=2)

    def _of_block(self, block: Block) -> Floats:
        whole = complete(block, self.pipeline.required.numbers, self.pipeline.required.levels)
        block, draws = block.where(whole), self.weights.shape[2]
        encoded = self.scorer.features.encoded(block)
        result = np.full((len(self.weights), draws, len(whole)), np.nan)
        for target, (weights, prior) in enumerate(zip(self.weights, self.scorer.level_priors, strict=True)):
            values = _projection(self.scorer, encoded, weights)
            for novelty in novelties(self.scorer.features, encoded):
                if prior is None:
                    values[novelty.rows] = np.nan
                    continue
                for levels, members in _same_level(novelty, block).items():
                    random = np.random.default_rng(
                        int(digest([self.seed, target, novelty.label, levels]), 16)
                    )
                    drawn = (
                        prior.mean + prior.factor @ random.standard_normal((draws, prior.factor.shape[1])).T
                    )
                    values[novelty.rows[members]] += novelty.features[members] @ drawn
            result[target][:, whole] = values.T
        return result


def sample(fitted: Fitted, source: Any, draws: int, seed: int) -> xr.DataArray:
    import dask.array as da

    table, pipeline = _opened(fitted, source)
    weights = []
    for target, each in enumerate(fitted.posteriors):
        normal = np.random.default_rng([seed, target]).standard_normal((draws, each.factor.shape[1]))
        weights.append(each.mean[:, None] + each.factor @ normal.T)
    sampler = _Sampler(Scorer(fitted), pipeline, np.array(weights), seed)
    rows = min(fitted.spec.chunk_rows or plan.USUAL_ROWS, max(_TASK_VALUES // (draws * len(weights)), 1))
    partitions = plan.plan(table, pipeline.required, rows)
    leaves = graph.tasks("sample", sampler, table, pipeline.required, partitions)
    parts = [
        da.from_delayed(leaf, (len(weights), draws, rows_of(partition)), float)
        for leaf, partition in zip(leaves, partitions, strict=True)
    ]
    coordinates = {"target": list(fitted.spec.target)}
    return xr.DataArray(da.concatenate(parts, axis=2), coordinates, ("target", "draw", "row"))
