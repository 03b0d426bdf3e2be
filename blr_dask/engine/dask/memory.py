"""How much memory a job will need, and its refusal when that is more than there is."""

from dataclasses import dataclass

from dask.utils import format_bytes

from blr_dask.engine.dask.graph import FAN_IN, active_client
from blr_dask.engine.dask.threads import active_threads, memory_limit
from blr_dask.engine.form import Form
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.errors import BlrError
from blr_dask.features.base import MOST_FEATURES
from blr_dask.features.map import FeatureMap
from blr_dask.features.tiler import tile_rows

_PROCESS = 300 * 2**20  # Python with our libraries loaded
_CLIENT_MATRICES = 9  # the statistic, its factor, and the solver's working copies
_LEVEL_COPIES = 4  # of a statistic's part by level, as it is merged, sent and solved
_LEVEL_BYTES = 400  # for each weight of a huge factor: its label, its name and its figures
_USABLE = 0.8  # Dask pauses a worker at this share of its limit


@dataclass(frozen=True)
class Limits:
    """Bytes for the smallest worker, which runs `threads` tasks at once, and for the client."""

    worker: int
    threads: int
    client: int

    @staticmethod
    def here() -> "Limits":
        """Of the active cluster, or else of this machine."""
        client, limit = active_client(), memory_limit()
        if client is None and (pool := active_threads()):
            return Limits(int(_USABLE * limit), pool.count, limit)
        workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
        sizes = [(int(_USABLE * w["memory_limit"]), w["nthreads"]) for w in workers if w["memory_limit"]]
        worker, threads = min(sizes, key=lambda size: size[0] / size[1], default=(limit, 1))
        return Limits(worker, threads, limit)


@dataclass(frozen=True)
class Projection:
    """Bytes at the peak. `reading` and `arithmetic` are for one task.

    `features` counts those in the dense block, and `remark` says what became of the largest factor.
    """

    features: int
    reading: int
    arithmetic: int
    client: int
    remark: str = ""

    def worker(self, threads: int = 1) -> int:
        """Bytes for a worker that runs this many tasks at once."""
        return _PROCESS + threads * (self.reading + self.arithmetic)

    def refuse_beyond(self, limits: Limits) -> None:
        """Raises unless the client and the workers have the memory."""
        fewer = f"{self.remark} Use fewer levels, smaller terms or fewer folds".lstrip()
        if self.features > MOST_FEATURES or self.client > limits.client:
            raise BlrError(
                f"The model has {self.features:,} features (the limit is {MOST_FEATURES:,}), and solving it needs "
                f"{format_bytes(self.client)} on the client, which has {format_bytes(limits.client)}. {fewer}."
            )
        if (needed := self.worker(limits.threads)) > limits.worker:
            remedy = "Store the source in smaller chunks" if self.reading > self.arithmetic else fewer
            raise BlrError(
                f"Each worker needs {format_bytes(needed)} and can use {format_bytes(limits.worker)}: a task "
                f"takes {format_bytes(self.reading)} to read a chunk and {format_bytes(self.arithmetic)} for "
                f"{self.features:,} features. {remedy}, or raise `cluster.memory`."
            )


def projected(
    read_bytes: int, spec: ModelSpec, features: FeatureMap | None, partitions: int, form: Form | None = None
) -> Projection:
    """With no feature map yet, only the reading counts."""
    reading, form = 2 * read_bytes, form or Form()  # a block, and its rows that are kept
    if features is None:
        return Projection(0, reading, 0, _PROCESS)
    targets = len(spec.target)
    size, statistics = features.size + targets, spec.prior.fold_count * spec.noise.copies(targets)
    by_level = 0
    if layout := form.layout:
        size, weights = len(layout.rest), layout.count * layout.width
        # The fewest entries in a level's row of ZᵀZ.
        entries = int(features.dense.sum()) + targets + features.slots
        by_level = weights * (_LEVEL_COPIES * 12 * entries + _LEVEL_BYTES)
    matrix, waiting = 8 * size**2, min(partitions - 1, 2 * FAN_IN)  # results held for the merge tree
    tile = 8 * size * max(tile_rows(size), spec.noise.stride)
    arithmetic = matrix * (statistics * (2 + waiting) + 1) + 3 * tile + 24 * spec.noise.stride**2
    client = _client_bytes(size - targets, targets) + 3 * matrix * (statistics - 1) + by_level
    if form.layout and fits_densely(features.size, targets):  # a saved version then holds the dense matrices
        client = max(client, _client_bytes(features.size, targets))
    return Projection(size - targets, reading, arithmetic + by_level // 2, client, form.remark)


def _client_bytes(features: int, targets: int) -> int:
    """Targets share the statistic. Each has a covariance, and a saved model shows that and a Gram matrix."""
    return _PROCESS + 8 * (_CLIENT_MATRICES * (features + targets) ** 2 + 3 * (targets - 1) * features**2)


def fits_densely(features: int, targets: int) -> bool:
    """Whether this machine could hold a model of this size with no factor eliminated."""
    return features <= MOST_FEATURES and _client_bytes(features, targets) <= memory_limit()


def refuse_levels(column: str, count: int, limits: Limits) -> None:
    """Stops a survey at the first sign that the model cannot be solved in any form."""
    if (needed := _PROCESS + _LEVEL_BYTES * count) > limits.client:
        raise BlrError(
            f"Column {column!r} has at least {count:,} levels. They need {format_bytes(needed)} on the client, "
            f"which has {format_bytes(limits.client)}. Group the rare levels, or leave the column out."
        )
