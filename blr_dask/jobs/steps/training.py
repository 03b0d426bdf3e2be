"""A job's model: fitted or updated, evaluated, and published."""

import logging
import time
from dataclasses import dataclass
from typing import Any

from blr_dask import model as models
from blr_dask.changes.difference import Difference
from blr_dask.changes.manifest import Manifest
from blr_dask.changes.origins import ADDED, CORRECTED
from blr_dask.changes.recording import recording_hashes
from blr_dask.errors import GateError, NoRowsError, warn
from blr_dask.fitting import fit as fitting
from blr_dask.jobs import Job
from blr_dask.jobs.steps.evaluating import (
    KeyedEvaluation,
    forward_evaluation,
    held_out_evaluation,
    keep_evaluation,
)
from blr_dask.jobs.steps.folder import current, locked_store
from blr_dask.jobs.steps.gate import FEWEST_ROWS, correction_failures, evaluation_failures, forward_failures
from blr_dask.jobs.steps.history import Verdict, record
from blr_dask.jobs.steps.manifests import (
    SourceChanges,
    keep_manifest,
    manifest_of_fit,
    row_hashes,
    source_changes,
    stored_manifest,
)
from blr_dask.model import Model, fitted_of
from blr_dask.storage.models import ModelStore

log = logging.getLogger("blr_dask")


@dataclass(frozen=True)
class Candidate:
    """The model that will be in use if it passes the gate.

    `action` is "fit", "update", or "none" when nothing was new and `model` is the current one.
    `forward` has the figures of the outgoing model on the rows that were added since, and `corrected` those on
    the rows whose values have changed. `manifest` lists the rows that the candidate was fitted on.
    """

    model: Model
    action: str
    rows_read: int
    rows_reused: int
    seconds: float
    forward: dict[str, Any] | None
    corrected: dict[str, Any] | None
    manifest: Manifest

    def figures(self) -> dict[str, Any]:
        """What `blr fit --json` prints."""
        names = ("action", "rows_read", "rows_reused", "seconds", "forward", "corrected")
        ours = {name: getattr(self, name) for name in names}
        return {**self.model.summary(), **ours, "version": self.model.version}


def _outgoing(job: Job, store: ModelStore, refit: bool) -> Model | None:
    """The current model, if it is of this job and is needed: to be updated, or to score the new rows."""
    gates_new_rows = job.gate and job.gate.max_forward_rmse
    version = store.current()
    if version is None or (refit and not gates_new_rows):
        return None
    if not job.differences(store.header(version)["job"]):
        return current(job)
    log.info("Version %s was not fitted by the job as it is now, so this is a full fit.", version)
    if gates_new_rows:
        log.warning(
            "`gate.max_forward_rmse` does not apply to this run, which has no outgoing model to score on "
            "new rows."
        )
    return None


def _gate_error(failures: list[str]) -> GateError:
    return GateError(
        f"The gate failed: {'; '.join(failures)}. Nothing was published; the stored model is as it was."
    )


def _forward(job: Job, outgoing: Model, changes: SourceChanges, kind: int) -> dict[str, Any] | None:
    """The outgoing model's figures on the ADDED or the CORRECTED rows."""
    word, fewest_to_fail = ("new", 1) if kind == ADDED else ("corrected", FEWEST_ROWS)
    try:
        return forward_evaluation(job, outgoing, changes.rows_that_are(kind), f"{word} rows")
    except NoRowsError as error:
        if error.dropped >= fewest_to_fail and job.gate and job.gate.max_forward_rmse:
            raise _gate_error([f"no {word} row can be scored, and {error.dropped:,} lack a value"]) from None
        return None


def _log_changes(difference: Difference) -> None:
    if difference.withdrawn:
        log.info(
            "Of the rows that the outgoing model saw, %s were corrected and %s have left the source. %s were added.",
            f"{difference.corrected:,}",
            f"{difference.withdrawn - difference.corrected:,}",
            f"{difference.added:,}",
        )
    elif difference.is_empty and difference.moved:
        log.info("The source has the same rows as before, in other files or in another order.")


def candidate(job: Job, store: ModelStore, refit: bool) -> Candidate:
    """Update the current model if it is of this job, unless `refit`; else fit, resuming a fit that was cut short."""
    began = time.monotonic()
    outgoing = _outgoing(job, store, refit)
    changes = forward = corrected = None
    if outgoing:
        changes = source_changes(job, store, outgoing)
        _log_changes(changes.difference)
        forward = _forward(job, outgoing, changes, ADDED)
        corrected = _forward(job, outgoing, changes, CORRECTED)
    before = fitted_of(outgoing) if outgoing and not refit else None
    generation = (before and before.inventory.generation) or f"after {store.history()[-1:]}"
    difference = changes.difference if changes else None
    with recording_hashes(None if changes else row_hashes(store)):  # a comparison has hashed the rows already
        done = fitting.fit(job.source, job.spec(), store.saved(generation), before, difference)
    fitted = done.fitted
    if outgoing and changes and fitted is before:
        log.info("Nothing is new in the source, so version %s stays current.", outgoing.version)
        model = outgoing
        action = "none"
        manifest = changes.manifest
    else:
        warn(*fitted.warnings)
        model = Model(fitted, job.digests())
        action = "update" if before else "fit"
        known = changes.manifest if changes else stored_manifest(store, store.current())
        if changes and changes.were_fitted_by(fitted):
            manifest = changes.manifest
        else:
            manifest = manifest_of_fit(job, store, fitted, known)
    return Candidate(
        model=model,
        action=action,
        rows_read=done.rows_read,
        rows_reused=fitted.counts.seen - done.rows_read,
        seconds=time.monotonic() - began,
        forward=forward,
        corrected=corrected,
        manifest=manifest,
    )


def gated_evaluation(job: Job, model: Model) -> KeyedEvaluation:
    """The evaluation on held-out rows. Where there is a gate, it fails if no row can be scored."""
    try:
        return held_out_evaluation(job, model)
    except NoRowsError as error:
        if not (job.gate and job.gate.needs_evaluation):
            raise
        raise _gate_error([str(error).rstrip(".")]) from None


def _prune_saved(store: ModelStore, model: Model) -> None:
    """Remove the saved statistics that neither this model nor the current one can reuse."""
    keys = fitted_of(model).cache_keys
    version = store.current()
    if version and version != model.version:
        keys = [*keys, *store.header(version)["keys"]]
    store.check_lock()
    store.saved("").keep_only(keys)


def publish(job: Job, store: ModelStore, found: Candidate, evaluation: KeyedEvaluation | None) -> None:
    """Apply the gate, make the candidate current, and record the verdict. It is safe to call again.

    `evaluation` is that of the candidate. It may be None only if the gate needs none.
    """
    model = found.model
    gate = job.gate
    failures = []
    if gate and found.forward:
        failures += forward_failures(gate, found.forward)
    if gate and found.corrected:
        failures += correction_failures(gate, found.corrected)
    if gate and gate.needs_evaluation:
        assert evaluation
        failures += evaluation_failures(gate, evaluation.figures)
    error = _gate_error(failures) if failures else None
    if error is None and model.version is None:
        models.publish(model, store)
        log.info("Published version %s of %s.", model.version, store)
        if evaluation:
            keep_evaluation(store, model.version, evaluation)
    if model.version:
        keep_manifest(store, model.version, found.manifest)
    _prune_saved(store, model)
    if found.action == "none":
        verdict = Verdict.FAILS_GATE if error else Verdict.UNCHANGED
    else:
        verdict = Verdict.REJECTED if error else Verdict.PUBLISHED
    record(
        store,
        verdict,
        rows=fitted_of(model).counts.rows,
        rows_read=found.rows_read,
        evaluation=evaluation.figures if evaluation else None,
        forward=found.forward,
        corrected=found.corrected,
        message=str(error) if error else None,
    )
    if error:
        raise error


def train(job: Job, refit: bool) -> Candidate:
    """Fit or update, apply the gate and publish, under the model's lock."""
    with locked_store(job) as store:
        found = candidate(job, store, refit)
        is_gated = job.gate and job.gate.needs_evaluation
        publish(job, store, found, gated_evaluation(job, found.model) if is_gated else None)
    return found
