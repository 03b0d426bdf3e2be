"""What a flow's tasks share: the job, its cluster, the model's lock and the results so far."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from distributed import Client
from prefect.context import TaskRunContext

from blr_dask.errors import GateError
from blr_dask.execution.cluster.client import connected, explained
from blr_dask.execution.cluster.user_code import shipping
from blr_dask.execution.progress import watching
from blr_dask.jobs import Job, load_job, steps
from blr_dask.model import Model
from blr_dask.orchestration import logs, notices, pages
from blr_dask.orchestration.ending import ending
from blr_dask.orchestration.failures import cause_of, standing
from blr_dask.orchestration.other_runs import signed_in, warn_of_shared_name
from blr_dask.orchestration.parameters import identity_of, load_or_record, restored
from blr_dask.orchestration.sender import ArtifactSender
from blr_dask.storage.locks import BusyError
from blr_dask.storage.models import ModelStore

log = logging.getLogger("blr_dask")


class Session:
    """The value to pass to the tasks. Its attributes are theirs, and may change between releases."""

    def __init__(
        self, job: Job, store: ModelStore | None, artifacts: ArtifactSender, cluster: ExitStack
    ) -> None:
        self.job = job
        self.store = store
        self.artifacts = artifacts
        self._cluster = cluster
        self.candidate: steps.Candidate | None = None
        self.evaluation: steps.KeyedEvaluation | None = None
        self.has_passed_gate = store is None  # a session that only predicts uses the version as it is
        self._current: Model | None = None
        self._client: Client | None = None

    @property
    def model(self) -> Model:
        """The model that this session fitted, or else the current one."""
        if self.candidate:
            return self.candidate.model
        self._current = self._current or steps.current(self.job)
        return self._current

    @property
    def published(self) -> str | None:
        """The version that this session made, if it has made one."""
        return self.model.version if self.candidate and self.candidate.action != "none" else None

    def connect(self) -> Client:
        """The job's client, made anew if the scheduler was lost: without one, Dask would compute here."""
        if self._client is None or self._client.status != "running":
            self._cluster.close()
            self._client = self._cluster.enter_context(connected(**dict(self.job.cluster)))
            link = self._client.dashboard_link
            workers = len(self._client.nthreads())
            log.info("Dask workers: %d. Dashboard: %s", workers, link)
            self.artifacts.link("dashboard", "The Dask dashboard, while the cluster is up", link)
        return self._client

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """The body of a task: on the cluster, with its passes on a progress bar and in the log."""
        if context := TaskRunContext.get():
            ending().task_runs.add(context.task_run.id)
            ending().flow_run = context.task_run.flow_run_id
        with (
            explained(self.connect()),
            shipping(self.job.functions),
            watching(self.artifacts.progress(name)),
            watching(logs.passes()),
        ):
            yield

    def _status(self, is_rejected: bool) -> str:
        """Which model this session holds, and whether it is in use."""
        if version := self.model.version:
            return f"Version {version}, which fails its gate" if is_rejected else f"Version {version}"
        fate = "was rejected" if is_rejected else "is not published"
        return f"A candidate that {fate}. {standing(self.store)}"

    def post_candidate(self, is_rejected: bool = False) -> None:
        """Post the fit and the evaluation that this session has, saying which model they are of."""
        status = self._status(is_rejected)
        if self.candidate:
            self.artifacts.page("fit", "The fit and its weights", pages.fit(self.candidate.figures(), status))
        if self.evaluation:
            page = pages.evaluation(self.evaluation.figures, status)
            self.artifacts.page("evaluation", "Error and coverage", page)


@contextmanager
def _optional(artifact: str) -> Iterator[None]:
    """The making of an artifact whose failure must neither fail the run nor hide the run's own error."""
    try:
        yield
    except Exception as error:
        logs.record(f"The {artifact} artifact was not posted. {cause_of(error)}")


def _tell_failure(
    error: Exception, store: ModelStore | None, artifacts: ArtifactSender, run: Session | None
) -> None:
    """Say which version is current: in a note on the error, in the log and in the model's artifact."""
    note = standing(store, run.published if run else None)
    error.add_note(note)
    logs.record(note)
    if run and isinstance(error, GateError) and not run.has_passed_gate:
        run.post_candidate(is_rejected=True)
    if store:
        with _optional("model"):
            notices.post_model(artifacts, store, f"The run failed. {cause_of(error)}")


@contextmanager
def session(
    job: str | os.PathLike[str], overrides: Sequence[str] = (), *, writing: bool = True
) -> Iterator[Session]:
    """Within a flow: read the job file, lock its model unless `writing` is false, and reach its cluster."""
    overrides = restored(overrides)
    identity = identity_of(job, overrides)
    folder = ModelStore(identity.model) if identity.model else None
    run: Session | None = None
    is_recorded = writing  # whether the history has this run
    with logs.forwarded(), closing(ArtifactSender(identity.name, identity.model)) as artifacts:
        try:
            with ExitStack() as stack:
                loaded = load_or_record(job, overrides) if writing else load_job(job, overrides)
                warn_of_shared_name(identity)
                store = stack.enter_context(steps.locked_store(loaded)) if writing else None
                stack.enter_context(steps.using_catalog(loaded))
                if store:
                    stack.enter_context(signed_in(store, identity.name))
                    steps.open_sources(loaded)
                run = Session(loaded, store, artifacts, stack.enter_context(ExitStack()))
                if not writing:
                    log.info("Using version %s of the model.", run.model.version)
                run.connect()
                yield run
        except Exception as error:
            ending().error = error
            is_recorded = writing and not (isinstance(error, BusyError) and run is None)
            _tell_failure(error, folder, artifacts, run)
            raise
        finally:
            if folder and is_recorded:
                with _optional("history"):
                    notices.post_history(artifacts, folder)
