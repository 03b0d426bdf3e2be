"""The memory that a fit will need."""

from blr_dask.execution.graph import FAN_IN
from blr_dask.execution.memory import LEVEL_BYTES, PROCESS_BYTES, Projection
from blr_dask.execution.threads import memory_limit
from blr_dask.features.base import MOST_FEATURES
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import tile_rows
from blr_dask.fitting.form import Form
from blr_dask.model_spec import ModelSpec

_CLIENT_MATRICES = 9  # the statistic, its factor, and the solver's working copies
_LEVEL_COPIES = 4  # of a statistic's part by level, as it is merged, sent and solved


def projected(
    read_bytes: int, spec: ModelSpec, features: FeatureMap, partitions: int, form: Form | None = None
) -> Projection:
    """The memory of a fit of these features."""
    reading = Projection.of_reading(read_bytes).reading
    form = form or Form()
    targets = len(spec.target)
    size = features.size + targets
    statistics = spec.prior.fold_count * spec.noise.copies(targets)
    by_level = 0
    if layout := form.layout:
        size = len(layout.rest)
        weights = layout.count * layout.width
        # The fewest entries in a level's row of ZᵀZ.
        entries = int(features.dense.sum()) + targets + features.slots
        by_level = weights * (_LEVEL_COPIES * 12 * entries + LEVEL_BYTES)
    matrix, waiting = 8 * size**2, min(partitions - 1, 2 * FAN_IN)  # results held for the merge tree
    tile = 8 * size * max(tile_rows(size), spec.noise.stride)
    arithmetic = matrix * (statistics * (2 + waiting) + 1) + 3 * tile + 24 * spec.noise.stride**2
    client = _client_bytes(size - targets, targets) + 3 * matrix * (statistics - 1) + by_level
    return Projection(size - targets, reading, arithmetic + by_level // 2, client, form.remark)


def _client_bytes(features: int, targets: int) -> int:
    """Targets share the statistic. Each has a covariance, and a saved model shows that and a Gram matrix."""
    return PROCESS_BYTES + 8 * (
        _CLIENT_MATRICES * (features + targets) ** 2 + 3 * (targets - 1) * features**2
    )


def fits_densely(features: int, targets: int) -> bool:
    """Whether this machine could hold a model of this size with no factor eliminated."""
    return features <= MOST_FEATURES and _client_bytes(features, targets) <= memory_limit()
