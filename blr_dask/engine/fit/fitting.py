"""A fit or an update, from the source to the posterior."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from blr_dask.engine.apply.evaluation import residual_sketches
from blr_dask.engine.dask import graph, plan
from blr_dask.engine.fit.accumulate import Accumulation, PartitionStatistics
from blr_dask.engine.fit.preparation import Prepared, prepare
from blr_dask.engine.fit.solver import Trials
from blr_dask.engine.fitted import Fitted
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.rows.counts import Ranges
from blr_dask.store.cache import StatisticsCache

log = logging.getLogger("blr_dask")
FEWEST_TO_CALIBRATE = 200
_DRIFT = 0.25  # of the fitted range's width


def fit(
    source: Any, spec: ModelSpec, cache: StatisticsCache | None = None, earlier: Fitted | None = None
) -> Fitted:
    """With `earlier` this is an update: its knots, centres and noise stay, and what is saved is reused."""
    prepared = prepare(source, spec, cache, earlier)
    spec, table, noise = prepared.spec, prepared.table, prepared.spec.noise

    def accumulated(settings: Accumulation, label: str) -> PartitionStatistics:
        request, partitions = settings.selection.required, prepared.partitions
        return settings.closed(graph.reduced(label, settings, settings.merge, table, request, partitions))

    reason = earlier.root_reason if earlier else _reason_for_root(prepared)
    trials = Trials(spec, prepared.settings(cache), accumulated, prepared.findings, reason)
    noise_state = earlier.noise_state if earlier else noise.learn(trials, prepared.noise_states)
    solved = trials.solved(noise.whitener(noise_state), noise.known_variance)

    counts, is_single = solved.counts, len(spec.target) == 1
    if counts.dropped:
        log.info("Dropped %s rows that lack a value: %s.", f"{counts.dropped:,}", counts.drops())
    warnings = [*prepared.warnings, *counts.warnings(), *noise_state.get("warnings", ()), *solved.warnings]
    for target, posterior in zip(spec.target, solved.posteriors, strict=True):
        found = posterior.warnings + noise.doubts(posterior)
        warnings += [each if is_single else f"{target}: {each}" for each in found]
    if earlier:
        warnings += _drift(earlier.ranges, counts.ranges, spec)
    fitted = Fitted(
        spec,
        prepared.features,
        noise_state,
        prepared.centres,
        solved.statistics,
        solved.posteriors,
        counts,
        earlier.ranges if earlier else counts.ranges,
        prepared.cuts,
        {file.location: file.name for file in table.files},
        trials.reason,
        warnings,
        cache.generation if cache else None,
        dates=tuple(name for name in spec.request().numbers if table.kinds[name] == "date"),
    )
    if earlier and counts.keys and counts.keys == earlier.counts.keys:
        return replace(fitted, sketches=earlier.sketches, warnings=earlier.warnings)
    return _calibrated(fitted, prepared) if spec.intervals == "calibrated" else fitted


def _reason_for_root(prepared: Prepared) -> str | None:
    """What is plain before any pass. A sparse product with a distant input looks exactly singular in ΦᵀΦ."""
    spec = prepared.spec
    if spec.solver != "auto":
        return "the job asks for it" if spec.solver == "qr" else None
    for basis in prepared.features.bases:
        if basis.slots and basis.amplification > spec.prior.tolerated:
            reason = f"the inputs of {basis.label} lie far from zero, and a product cannot be shifted"
            log.info("Using the square-root form (QR): %s.", reason)
            return reason
    return None


def _drift(fitted: Ranges, now: Ranges, spec: ModelSpec) -> list[str]:
    warnings = []
    for name in dict.fromkeys(name for term in spec.all_terms for name in term.numbers):
        (low, high), (new_low, new_high) = fitted[name], now[name]
        if max(low - new_low, new_high - high) > _DRIFT * (high - low):
            warnings.append(
                f"Column {name!r} now spans {new_low:g} to {new_high:g}, far outside the {low:g} to {high:g} "
                "that its features were placed on. Run `blr fit` to place them again."
            )
    return warnings


def _calibrated(fitted: Fitted, prepared: Prepared) -> Fitted:
    partitions = plan.within(prepared.partitions, 0.0, (fitted.spec.holdout or 0.0) / 2)
    sketches = residual_sketches(fitted, prepared.table, partitions)
    if (rows := int(np.min(sketches.sum(axis=1)))) >= FEWEST_TO_CALIBRATE:
        return replace(fitted, sketches=sketches)
    warning = (
        f"Only {rows} held-out rows could calibrate the intervals, and {FEWEST_TO_CALIBRATE} are needed, so "
        "the intervals are normal ones. Raise `holdout`."
    )
    return replace(fitted, warnings=[*fitted.warnings, warning])
