"""How much memory a job will need, and its refusal when that is more than there is."""

from dataclasses import dataclass

from dask.utils import format_bytes

from blr_dask.errors import BlrError
from blr_dask.execution.graph import active_client
from blr_dask.execution.threads import active_threads, memory_limit
from blr_dask.features.base import MOST_FEATURES

PROCESS_BYTES = 300 * 2**20  # a worker's Python, with our libraries loaded
CLIENT_BYTES = 400 * 2**20  # the client's, which may also run Dask's scheduler and its dashboard
LEVEL_BYTES = 400  # for each weight of a huge factor: its label, its name and its figures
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
        client = active_client()
        limit = memory_limit()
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

    @staticmethod
    def of_reading(read_bytes: int) -> "Projection":
        """The memory of a pass that only reads: a block, and its rows that are kept."""
        return Projection(0, 2 * read_bytes, 0, CLIENT_BYTES)

    def worker(self, threads: int = 1) -> int:
        """Bytes for a worker that runs this many tasks at once."""
        return PROCESS_BYTES + threads * (self.reading + self.arithmetic)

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


def refuse_levels(column: str, count: int, limits: Limits) -> None:
    """Stops a survey at the first sign that the model cannot be solved in any form."""
    if (needed := CLIENT_BYTES + LEVEL_BYTES * count) > limits.client:
        raise BlrError(
            f"Column {column!r} has at least {count:,} levels. They need {format_bytes(needed)} on the client, "
            f"which has {format_bytes(limits.client)}. Group the rare levels, or leave the column out."
        )
