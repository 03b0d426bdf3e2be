"""Which structure the statistic of a pooled fit takes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from blr_dask.arrays.block import Integers
from blr_dask.features.cells import SeenCells
from blr_dask.features.map import FeatureMap
from blr_dask.fitting.structures.base import PooledStructure
from blr_dask.fitting.structures.by_cell import ByCell
from blr_dask.fitting.structures.by_level import ByLevel
from blr_dask.fitting.structures.dense import Dense
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.ar1 import Ar1Noise
from blr_dask.noise.blocks import BlockNoise
from blr_dask.statistics.layout import LevelLayout

FEWEST_LEVELS = 1500  # for fewer the dense solve is quick, and its passes and predictions are quicker


@dataclass(frozen=True)
class _Factor:
    """A categorical `column`, or else a product whose cells are the levels. They own the features (levels, k)."""

    name: str
    owned: Integers
    column: str | None = None


def _large_factors(features: FeatureMap) -> list[_Factor]:
    """Those with many levels, the one with the most weights first. A product counts if a row lies in one cell."""
    factors = [
        _Factor(f"column {name!r} ({len(labels):,} levels)", features.level_columns(name), name)
        for name, labels in sorted(features.levels.items(), reverse=True)
        if len(labels) >= FEWEST_LEVELS
    ]
    factors += [
        _Factor(
            f"product {basis.label!r} ({basis.size:,} cells)", np.arange(place.start, place.stop)[:, None]
        )
        for basis, place in zip(features.bases, features.places, strict=True)
        if isinstance(basis, SeenCells) and basis.slots == 1 and basis.size >= FEWEST_LEVELS
    ]
    return sorted(factors, key=lambda each: -each.owned.size)


def chosen_structure(spec: ModelSpec, features: FeatureMap, uses_qr: bool) -> PooledStructure[Any]:
    """The largest factor is eliminated if it has many levels, holds a third of the weights, and nothing forbids it."""
    if features.drift:
        remark = "Beside a drift no factor can be eliminated. A coarser `step` gives it fewer cells."
        return ByCell(has_common=len(features.drift.levels) > 1, remark=remark)
    if not (factors := _large_factors(features)):
        return Dense(uses_qr=uses_qr)
    factor, *others = factors
    if obstacle := _obstacle(spec, features, factor.column, uses_qr):
        return Dense(
            uses_qr=uses_qr,
            remark=(
                f"One huge factor can be eliminated from the solve and escape this limit, but {factor.name} "
                f"cannot be eliminated: {obstacle}."
            ),
        )
    if 3 * factor.owned.size < features.size:
        return Dense(uses_qr=uses_qr)
    layout = LevelLayout.of(factor.owned, features.size + len(spec.target))
    second = f", but {others[0].name} counts" if others else ""
    remark = f"One factor can be eliminated: {factor.name} does not count{second}."
    return ByLevel(layout=layout, remark=remark)


def _obstacle(spec: ModelSpec, features: FeatureMap, column: str | None, uses_qr: bool) -> str | None:
    if column and features.crossed(column):
        return "it is in a product with another factor, or with `cells: seen`"
    if not spec.prior.can_eliminate:
        return (
            "that needs the `evidence` prior, a `normal` one with one number and no mean, or a `penalty` "
            "with q = 2 and a positive number as its strength"
        )
    if isinstance(spec.noise, BlockNoise):
        return "`blocks` noise joins the rows of several levels"
    if isinstance(spec.noise, Ar1Noise) and (
        not column or spec.noise.series != column or spec.missing == "keep"
    ):
        return "`ar1` noise joins the rows of several levels, unless it is the `series` and `missing` is not `keep`"
    if uses_qr:
        return "the square-root form (QR) is dense; centre the inputs, or give `solver: gram`"
    return None
