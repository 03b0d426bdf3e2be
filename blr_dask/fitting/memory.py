"""The memory that a fit will need."""

from blr_dask.execution.memory import CLIENT_BYTES, Projection
from blr_dask.execution.reduction import FAN_IN
from blr_dask.execution.threads import memory_limit
from blr_dask.features.base import MOST_FEATURES
from blr_dask.features.tiler import tile_rows
from blr_dask.model_spec import ModelSpec

_CLIENT_MATRICES = 9  # the statistic, its factor, and the solver's working copies


def projected(read_bytes: int, spec: ModelSpec, size: int, sparse: int, partitions: int) -> Projection:
    """The memory of a pooled fit whose statistic has a dense block of this `size`, and `sparse` bytes more."""
    reading = Projection.of_reading(read_bytes).reading
    targets = len(spec.target)
    statistics = spec.prior.fold_count * spec.working_noise.copies(targets)
    matrix = 8 * size**2
    waiting = min(partitions - 1, 2 * FAN_IN)  # results held for the merge tree
    tile = 8 * size * max(tile_rows(size), spec.noise.stride)
    arithmetic = matrix * (statistics * (2 + waiting) + 1) + 3 * tile + 24 * spec.noise.stride**2
    client = _client_bytes(size - targets, targets) + 3 * matrix * (statistics - 1) + sparse
    return Projection(size - targets, reading, arithmetic + sparse // 2, client)


def _client_bytes(features: int, targets: int) -> int:
    """Targets share the statistic. Each has a covariance, and a saved model shows that and a Gram matrix."""
    return CLIENT_BYTES + 8 * (_CLIENT_MATRICES * (features + targets) ** 2 + 3 * (targets - 1) * features**2)


def fits_densely(features: int, targets: int) -> bool:
    """Whether this machine could hold a model of this size with no factor eliminated."""
    return features <= MOST_FEATURES and _client_bytes(features, targets) <= memory_limit()
