"""The steps of a job as Prefect tasks, for the flows here and for one's own.

Call them in order, in a flow, on the value that `session` yields. `ingest` needs no session.
"""

import errno
import logging
import time
from dataclasses import replace
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from blr_dask import pipeline
from blr_dask.errors import BlrError, GateError
from blr_dask.ingest.ingest import ingest as ingest_table
from blr_dask.orchestration import logs, pages
from blr_dask.orchestration.session import Session, session
from blr_dask.sources.options import ReadOptions
from blr_dask.store.models import ModelStore

__all__ = ["evaluate", "fit", "ingest", "predict", "publish", "report", "session"]

log = logging.getLogger("blr_dask")

_LASTING = (BlrError, Warning, ValueError, TypeError, LookupError, AttributeError, ImportError, MemoryError)
_LASTING_CODES = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES}


def _may_pass(task: Any, run: Any, state: Any) -> bool:
    """Drivers and Dask raise their own types for an outage, so name what cannot pass instead."""
    error = state.data
    return not isinstance(error, _LASTING) and getattr(error, "errno", None) not in _LASTING_CODES


_ONCE: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}
_RETRIED = dict[str, Any](_ONCE, retries=3, retry_delay_seconds=[2, 15, 60], retry_condition_fn=_may_pass)


def _store(run: Session) -> ModelStore:
    if run.store is None:
        raise BlrError("This session does not hold the model's lock. Open it without `writing=False`.")
    return run.store


def _published(run: Session) -> None:
    if run.model.version is None:
        raise BlrError("The fitted model has not passed its gate yet. Call `publish` first.")


@task(name="ingest", task_run_name="ingest", **_ONCE)
def ingest(source: str, destination: str, append: bool = False, read: dict[str, Any] | None = None) -> int:
    """As `blr ingest`; `read` is the job file's key. Not retried: appending twice doubles the rows."""
    with logs.forwarded():
        rows = ingest_table(source, destination, append=append, options=ReadOptions.parse(read or {}))
        log.info("Ingested %s rows.", f"{rows:,}")
    return rows


@task(name="fit", task_run_name="fit or update", **_RETRIED)
def fit(run: Session, refit: bool = False) -> dict[str, Any]:
    """Update the job's model, or fit one. Nothing is current until `publish`."""
    with run.step("fit"):
        run.candidate, run.evaluation = pipeline.candidate(run.job, _store(run), refit), None
    figures = run.candidate.figures()
    run.board.page("fit", "Rows, throughput and the fitted model", pages.fit(figures))
    return figures


@task(name="evaluate", task_run_name="evaluate", **_RETRIED)
def evaluate(run: Session) -> dict[str, Any]:
    """Judge the model that `fit` made, or else the current one."""
    with run.step("evaluate"):
        run.evaluation = pipeline.evaluate(run.job, run.model)
    run.board.page("evaluation", "Accuracy and coverage", pages.evaluation(run.evaluation.figures))
    return run.evaluation.figures


@task(name="publish", task_run_name="gate and publish", **_RETRIED)
def publish(run: Session) -> str | None:
    """Apply the job's gate and make the fitted model current. Returns its version."""
    store, found = _store(run), run.candidate
    if found is None:
        raise BlrError("There is no fitted model to publish. Call `fit` first.")

    def post(verdict: str) -> None:
        run.board.page(
            "model", "The gate and the version", pages.model(verdict, store.location, store.current())
        )

    is_done = found.model.version is not None and found.model.version == store.current()  # on a retry
    try:
        with run.step("gate"):
            pipeline.publish(
                run.job, store, replace(found, action="none") if is_done else found, run.evaluation
            )
    except GateError as error:
        post(str(error))
        raise
    if found.action == "none":
        post("Nothing was new, so the version stays.")
    else:
        post("The gate passed, and the model is published." if run.job.gate else "Published, with no gate.")
    return found.model.version


@task(name="predict", task_run_name="predict", **_RETRIED)
def predict(run: Session) -> str:
    """Write the job's predictions. Returns the store's location."""
    began = time.monotonic()
    with run.step("predict"):
        _published(run)
        outcome = pipeline.predict(run.job, run.model)
    page = pages.predictions(outcome, run.model.version, time.monotonic() - began)
    run.board.page("predictions", "Where the predictions are", page)
    return outcome.location


@task(name="report", task_run_name="report", **_RETRIED)
def report(run: Session) -> str:
    """Write the HTML report, and post its key plots. Returns its location."""
    from blr_dask.pipeline import reporting
    from blr_dask.report import key_plots

    with run.step("report"):
        _published(run)
        figures = run.candidate.figures() if run.candidate else None
        location = reporting.report(run.job, run.model, run.evaluation, figures)
    run.board.page("report", "Key plots", pages.report(location, key_plots(run.model, run.evaluation)))
    return location
