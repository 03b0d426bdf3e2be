"""What a flow's tasks share: the job, its cluster, the model's lock and the results so far."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from uuid import UUID

from distributed import Client
from prefect.context import TaskRunContext

from blr_dask import pipeline
from blr_dask.engine.apply.evaluation import Evaluation
from blr_dask.engine.dask.cluster import connected, explained
from blr_dask.engine.dask.progress import watching
from blr_dask.job import Job, load_job
from blr_dask.locations import absolute
from blr_dask.model import Model
from blr_dask.orchestration import logs
from blr_dask.orchestration.parameters import name_of, restored
from blr_dask.orchestration.result import RunResult
from blr_dask.orchestration.sender import ArtifactSender
from blr_dask.store.models import ModelStore

log = logging.getLogger("blr_dask")


@dataclass
class Ending:
    """How a flow's own code ended, which its caller needs when Prefect fails to record that."""

    result: RunResult | None = None
    error: Exception | None = None
    flow_run: UUID | None = None
    task_runs: set[UUID] = field(default_factory=set)
    when_work_ends: Callable[[], None] = lambda: None


_ending: ContextVar[Ending | None] = ContextVar("ending", default=None)


@contextmanager
def observing() -> Iterator[Ending]:
    token = _ending.set(observed := Ending())
    try:
        yield observed
    finally:
        _ending.reset(token)


def ending() -> Ending:
    return _ending.get() or Ending()


class Session:
    """Pass it to the tasks. Its attributes are theirs, and may change between releases."""

    def __init__(self, job: Job, store: ModelStore | None, board: ArtifactSender, cluster: ExitStack) -> None:
        self.job, self.store, self.board, self._cluster = job, store, board, cluster
        self.candidate: pipeline.Candidate | None = None
        self.evaluation: Evaluation | None = None
        self._current: Model | None = None
        self._client: Client | None = None

    @property
    def model(self) -> Model:
        """The one that this session fitted, or else the current one."""
        if self.candidate:
            return self.candidate.model
        self._current = self._current or pipeline.current(self.job)
        return self._current

    def connect(self) -> Client:
        """Anew if the scheduler was lost: without a client, Dask would quietly compute in this process."""
        if self._client is None or self._client.status != "running":
            self._cluster.close()
            self._client = self._cluster.enter_context(connected(**dict(self.job.cluster)))
            link, workers = self._client.dashboard_link, len(self._client.nthreads())
            log.info("Dask workers: %d. Dashboard: %s", workers, link)
            self.board.link("dashboard", "The Dask dashboard, while the cluster is up", link)
        return self._client

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """The body of a task."""
        if context := TaskRunContext.get():
            ending().task_runs.add(context.task_run.id)
            ending().flow_run = context.task_run.flow_run_id
        with explained(self.connect()), watching(self.board.progress(name)):
            yield


@contextmanager
def session(
    job: str | os.PathLike[str], overrides: Sequence[str] = (), *, writing: bool = True
) -> Iterator[Session]:
    """Within a flow: read the job file, lock its model unless `writing` is false, and reach its cluster."""
    try:
        with ExitStack() as stack:
            stack.enter_context(logs.forwarded())
            loaded = load_job(job, restored(overrides))
            board = stack.enter_context(closing(ArtifactSender(name_of(absolute(job)))))
            stack.callback(ending().when_work_ends)
            if writing:
                pipeline.open_sources(loaded)
            store = stack.enter_context(pipeline.writing(loaded)) if writing else None
            opened = Session(loaded, store, board, stack.enter_context(ExitStack()))
            if not writing:
                log.info("Using version %s of the model.", opened.model.version)
            opened.connect()
            yield opened
    except Exception as error:
        ending().error = error
        raise
