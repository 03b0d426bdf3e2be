"""The steps of a job as Prefect tasks, for the flows here and for one's own.

Call them in order, in a flow, on the value that `session` yields. `ingest` needs no session.
"""

import errno
import logging
import time
from collections.abc import Mapping
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from blr_dask.errors import BlrError
from blr_dask.jobs import steps
from blr_dask.model import Model, fitted_of
from blr_dask.orchestration import logs, notices, pages
from blr_dask.orchestration.session import Session, session
from blr_dask.report import tables
from blr_dask.report.text import ROWS
from blr_dask.sources.options import ReadOptions
from blr_dask.storage.ingest.ingest import ingest as ingest_table
from blr_dask.storage.models import ModelStore

__all__ = ["backtest", "evaluate", "fit", "ingest", "predict", "publish", "report", "session", "totals"]

log = logging.getLogger("blr_dask")

_LOGGED = {"rmse": "RMSE", "nlpd": "NLPD", "coverage": "coverage"}
_ACTIONS = {"fit": "Full fit", "update": "Update", "none": "Nothing was new"}
_LASTING = (BlrError, Warning, ValueError, TypeError, LookupError, AttributeError, ImportError, MemoryError)
_LASTING_CODES = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES}


def _may_pass(task: Any, run: Any, state: Any) -> bool:
    """Whether a retry may help. Drivers and Dask each have their own types for an outage."""
    error = state.data
    return not isinstance(error, _LASTING) and getattr(error, "errno", None) not in _LASTING_CODES


_ONCE: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False}
_RETRIED = dict[str, Any](_ONCE, retries=3, retry_delay_seconds=[2, 15, 60], retry_condition_fn=_may_pass)


def _locked_store(run: Session) -> ModelStore:
    if run.store is None:
        raise BlrError("This session does not hold the model's lock. Open it without `writing=False`.")
    return run.store


def _published_model(run: Session) -> Model:
    if run.model.version is None:
        raise BlrError("The fitted model has not passed its gate yet. Call `publish` first.")
    return run.model


@task(name="ingest", task_run_name="ingest", **_ONCE)
def ingest(source: str, destination: str, append: bool = False, read: dict[str, Any] | None = None) -> int:
    """Do as `blr ingest`, with the job file's key `read`. Not retried: appending twice doubles the rows."""
    with logs.forwarded():
        rows = ingest_table(source, destination, append=append, options=ReadOptions.parse(read or {}))
        log.info("Ingested %s rows.", f"{rows:,}")
    return rows


def _log_scores(lead: str, figures: Mapping[str, Any]) -> None:
    for target, each in figures["targets"].items():
        scores = ", ".join(f"{label} {tables.score(name, each[name])}" for name, label in _LOGGED.items())
        logs.record(f"{lead}, {target} has {scores}, over {each['rows']:,} rows.")


@task(name="fit", task_run_name="fit or update", **_RETRIED)
def fit(run: Session, refit: bool = False) -> dict[str, Any]:
    """Update the job's model, or fit one. Nothing is current until `publish`."""
    with run.step("fit"):
        run.candidate = steps.candidate(run.job, _locked_store(run), refit)
        run.evaluation = None
        if run.job.is_automatic:
            steps.open_sources(run.job, fitted_of(run.model).spec)
    figures = run.candidate.figures()
    for scores in filter(None, (figures["forward"], figures["corrected"])):
        _log_scores(f"Under the outgoing model, on the {scores['on']}", scores)
    logs.record(
        f"{_ACTIONS[run.candidate.action]}: {figures['rows_read']:,} rows read and {figures['rows_reused']:,} "
        f"reused. The model has {figures['rows']:,} rows and {len(figures['features']):,} features."
    )
    run.post_candidate()
    return figures


@task(name="evaluate", task_run_name="evaluate", **_RETRIED)
def evaluate(run: Session) -> dict[str, Any]:
    """Score the model that `fit` made, or else the current one."""
    with run.step("evaluate"):
        run.evaluation = steps.gated_evaluation(run.job, run.model)
    figures = run.evaluation.figures
    _log_scores(f"On the {ROWS[figures['on']]}", figures)
    run.post_candidate()
    return figures


@task(name="publish", task_run_name="gate and publish", **_RETRIED)
def publish(run: Session) -> str | None:
    """Apply the job's gate and make the fitted model current. Returns its version."""
    store = _locked_store(run)
    found = run.candidate
    gate = run.job.gate
    if found is None:
        raise BlrError("There is no fitted model to publish. Call `fit` first.")
    with run.step("gate"):
        if gate and gate.needs_evaluation and run.evaluation is None:
            run.evaluation = steps.gated_evaluation(run.job, found.model)
        steps.publish(run.job, store, found, run.evaluation)
    run.has_passed_gate = True
    run.post_candidate()
    if found.action == "none":
        verdict = "Nothing was new, and the version still passes its gate." if gate else "Nothing was new."
    else:
        verdict = "The gate passed, and the model is published." if gate else "Published, with no gate."
    notices.post_model(run.artifacts, store, verdict)
    return found.model.version


@task(name="predict", task_run_name="predict", **_RETRIED)
def predict(run: Session) -> str:
    """Write the job's predictions. Returns their location."""
    began = time.monotonic()
    with run.step("predict"):
        outcome = steps.predict(run.job, _published_model(run))
    page = pages.predictions(outcome, run.model.version, time.monotonic() - began)
    run.artifacts.page("predictions", "Where the predictions are", page)
    return outcome.location


@task(name="totals", task_run_name="totals", **_RETRIED)
def totals(run: Session) -> str:
    """Write the job's totals. Returns their location."""
    with run.step("totals"):
        written = steps.totals(run.job, _published_model(run))
    if written.dataset is not None:
        page = pages.totals(written.dataset, written.location, written.warnings)
        run.artifacts.page("totals", f"Totals of version {run.model.version}", page)
    return written.location


@task(name="backtest", task_run_name="backtest", **_RETRIED)
def backtest(run: Session) -> dict[str, Any]:
    """Score the job on each of the last spans of time. Returns the figures of `blr backtest --json`."""
    with run.step("backtest"):
        result = steps.kept_backtest(run.job, _published_model(run))
    _log_scores(f"Over the backtest's {len(result['folds'])} folds", result)
    run.artifacts.page("backtest", "Error and coverage from fold to fold", pages.backtest(result))
    return result


@task(name="report", task_run_name="report", **_RETRIED)
def report(run: Session) -> str:
    """Write the HTML report, and post its key plots. Returns its location."""
    evaluation = run.evaluation.evaluation if run.evaluation else None
    figures = run.candidate.figures() if run.candidate else None
    with run.step("report"):
        location = steps.report(run.job, _published_model(run), evaluation, figures)
    logs.record(f"The report is at {location}.")
    notices.post_report(run.artifacts, location, run.model, evaluation)
    return location
