"""A rollback, with what must follow it: a row in the history, and the report of the version that returns."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from blr_dask import model as models
from blr_dask.errors import BlrError, warn
from blr_dask.jobs.steps.evaluating import stored_evaluation
from blr_dask.jobs.steps.history import Verdict, record
from blr_dask.jobs.steps.reporting import replace_report
from blr_dask.locations import redact
from blr_dask.model import Model
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.storage.models import ModelStore


@dataclass(frozen=True)
class RestoredVersion:
    """The version that a rollback made current. `model` is None if loading it would import the user's code."""

    version: str
    summary: dict[str, Any]
    model: Model | None
    evaluation: Evaluation | None
    report: str | None


def rollback(store: ModelStore, to: str | None = None) -> RestoredVersion:
    """Make `to` (a version's name or number) current, or else the version before the current one."""
    store.refuse_absent()
    with store.writing():
        version = store.rollback(to)
        summary = store.header(version)["summary"]
        keyed = stored_evaluation(store, version)
        evaluation = keyed.evaluation if keyed else None
        record(store, Verdict.ROLLED_BACK, rows=summary["rows"], evaluation=keyed.figures if keyed else None)
        model = report = None
        with suppress(BlrError):
            model = models.read(store, False)
        try:
            report = replace_report(store, model, evaluation)
        except (OSError, BlrError) as error:
            warn(redact(f"The report still describes the withdrawn version ({error}). Run `blr report`."))
    return RestoredVersion(
        version=version, summary=summary, model=model, evaluation=evaluation, report=report
    )
