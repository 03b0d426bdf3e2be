"""A job's report. `report.json` in the model's folder records where the page is and what it shows."""

import html
import logging
import os
from collections.abc import Mapping
from importlib.metadata import version as release_of
from typing import Any

from blr_dask.checksums import checksum
from blr_dask.jobs import Job
from blr_dask.jobs.steps.backtesting import has_kept_backtest, kept_backtest
from blr_dask.jobs.steps.evaluating import any_evaluation, reusable_evaluation
from blr_dask.jobs.steps.history import RECENT_ROWS, Verdict, history
from blr_dask.jobs.steps.places import refuse_places
from blr_dask.locations import is_url, redact
from blr_dask.model import Model, fitted_of
from blr_dask.prediction.evaluation import Evaluation
from blr_dask.sources.storage import content
from blr_dask.storage import files
from blr_dask.storage.models import ModelStore
from blr_dask.storage.packing import digest
from blr_dask.storage.records import read_cached_record, write_record

log = logging.getLogger("blr_dask")


def _written_page(store: ModelStore) -> tuple[str, str | None] | None:
    """The location and the key of the page that we last wrote, if it is still as we wrote it."""
    record = read_cached_record(f"{store.location}/report.json")
    if record is None:
        usual = f"{store.location}/report.html"
        return (usual, None) if content(usual) is not None else None
    location = record["location"]
    if not is_url(location) and not location.startswith("/"):
        location = f"{store.location}/{location}"
        location = location if is_url(location) else os.path.normpath(location)
    return (
        (location, record["key"])
        if checksum(content(location) or b"") == record["checksum_of_page"]
        else None
    )


def _page(model: Model, evaluation: Evaluation, run: Mapping[str, Any]) -> str:
    from blr_dask.report.document import page  # Matplotlib is slow to import

    return page(fitted_of(model), model.summary(), evaluation, {**run, "version": model.version})


def _write_page(store: ModelStore, location: str, text: str, key: str | None) -> None:
    data = text.encode(errors="replace")
    files.write(location, data)
    # Relative where it can be, so that a copy of the folder does not point at the original's report.
    if not is_url(location) and not is_url(store.location):
        location = os.path.relpath(location, store.location)
    record = {"location": redact(location.removeprefix(f"{store.location}/")), "key": key}
    if store.exists():
        write_record(f"{store.location}/report.json", {**record, "checksum_of_page": checksum(data)})


def _key(model: Model, evaluation: Evaluation, run: Mapping[str, Any]) -> str:
    """A digest of what the page shows. A run that changed nothing does not count."""
    events = [row for row in run["history"] if row["verdict"] != Verdict.UNCHANGED]
    latest = events[-1] if events else None
    return digest([release_of("blr-dask"), model.version, evaluation.figures, run.get("backtest"), latest])


def needs_data(job: Job, model: Model) -> bool:
    """Whether `report`, given no evaluation, has to read rows."""
    if job.backtest and not has_kept_backtest(job, model):
        return True
    return reusable_evaluation(job, model) is None


def report(
    job: Job, model: Model, evaluation: Evaluation | None = None, run: Mapping[str, Any] | None = None
) -> str:
    """Write the page unless it is up to date, and return where it is. `run` has the figures of the fit."""
    refuse_places(job)
    store = ModelStore(job.model)
    location = job.report_location
    evaluation = evaluation or (reusable_evaluation(job, model) or any_evaluation(job, model)).evaluation
    run = {**(run or {}), "history": history(store, RECENT_ROWS)}
    if job.backtest:
        run["backtest"] = kept_backtest(job, model)
    key = _key(model, evaluation, run)
    if _written_page(store) != (location, key):
        _write_page(store, location, _page(model, evaluation, run), key)
    return location


def replace_report(store: ModelStore, model: Model | None, evaluation: Evaluation | None) -> str | None:
    """Make the page that we last wrote describe the current version, and return where it is.

    Without that version's model or its evaluation, the page says only which version is current.
    """
    if (written := _written_page(store)) is None:
        return None
    if model and evaluation:
        text = _page(model, evaluation, {"history": history(store, RECENT_ROWS)})
    else:
        log.info("Run `blr report` for this version's figures and plots.")
        text = (
            '<!doctype html><meta charset="utf-8"><title>Rolled back</title><p>The model was rolled back to '
            f"version {html.escape(store.required())}. Run <code>blr report</code> for its report.</p>"
        )
    _write_page(store, written[0], text, None)
    return written[0]
