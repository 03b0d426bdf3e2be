"""Which structure the statistic of a pooled fit takes."""

from typing import Any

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


def chosen_structure(spec: ModelSpec, features: FeatureMap, uses_qr: bool) -> PooledStructure[Any]:
    """The largest factor is eliminated if it has many levels, holds a third of the weights, and nothing forbids it."""
    if features.drift:
        remark = "Beside a drift no factor can be eliminated. A coarser `step` gives it fewer cells."
        return ByCell(has_common=len(features.drift.levels) > 1, remark=remark)
    many = [name for name, labels in features.levels.items() if len(labels) >= FEWEST_LEVELS]
    if not many:
        return Dense(uses_qr=uses_qr)
    owned = {name: features.level_columns(name) for name in many}
    column = max(many, key=lambda name: (owned[name].size, name))
    factor = f"column {column!r} ({len(features.levels[column]):,} levels)"
    if obstacle := _obstacle(spec, features, column, uses_qr):
        return Dense(
            uses_qr=uses_qr,
            remark=(
                f"One huge factor can be eliminated from the solve and escape this limit, but {factor} "
                f"cannot be eliminated: {obstacle}."
            ),
        )
    if 3 * owned[column].size < features.size:
        return Dense(uses_qr=uses_qr)
    layout = LevelLayout.of(owned[column], features.size + len(spec.target))
    second = [name for name in many if name != column]
    others = f", but {max(second, key=lambda name: owned[name].size)!r} counts" if second else ""
    return ByLevel(layout=layout, remark=f"One factor can be eliminated: {factor} does not count{others}.")


def _obstacle(spec: ModelSpec, features: FeatureMap, column: str, uses_qr: bool) -> str | None:
    if features.crossed(column):
        return "it is in a product with another factor, or with `cells: seen`"
    if not spec.prior.can_eliminate:
        return (
            "that needs the `evidence` prior, a `normal` one with one number and no mean, or a `penalty` "
            "with q = 2 and a positive number as its strength"
        )
    if isinstance(spec.noise, BlockNoise):
        return "`blocks` noise joins the rows of several levels"
    if isinstance(spec.noise, Ar1Noise) and (spec.noise.series != column or spec.missing == "keep"):
        return "`ar1` noise joins the rows of several levels, unless it is the `series` and `missing` is not `keep`"
    if uses_qr:
        return "the square-root form (QR) is dense; centre the inputs, or give `solver: gram`"
    return None
