"""A fit or an update of a job's model: its terms, its holdout, its calibration and, under `rejoin`, all rows."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from blr_dask.changes.difference import Difference
from blr_dask.errors import HoldoutCaveat, ImpossibleTargetError
from blr_dask.execution.graph import on_workers
from blr_dask.features.auto import Auto
from blr_dask.fitted import Fitted
from blr_dask.fitting import staleness
from blr_dask.fitting.automatic import Searched, searched
from blr_dask.fitting.calibration import calibrated
from blr_dask.fitting.drift_calibration import with_widened_drift
from blr_dask.fitting.groups.layout import least_group_rows
from blr_dask.fitting.loop import Fit, fit_rows
from blr_dask.fitting.sandwich import with_sandwich
from blr_dask.fitting.series_scan import with_live_series
from blr_dask.fitting.training_rows import OpenedSource, all_rows, least_rows, without_holdout
from blr_dask.model_spec import ModelSpec
from blr_dask.solvers.surface import MANY_WEIGHTS
from blr_dask.sources.storage import sharing_calls
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")


@sharing_calls(on_workers)
def fit(
    source: Any,
    spec: ModelSpec,
    cache: StatisticsCache | None = None,
    earlier: Fitted | None = None,
    changes: Difference | None = None,
) -> Fit:
    """The job's model. With `earlier` this is an update, which keeps its terms and reuses what is saved.

    `changes` says how the source differs from the rows that the earlier model was fitted on.

    Under `rejoin` there are two models, each with knots and levels from its own rows. The one without the
    holdout is calibrated and evaluated. The one of all rows is published, with the other's calibration.
    """
    if earlier and changes and _is_up_to_date(earlier, changes):
        OpenedSource.opened(source, earlier.spec if spec.is_open else spec, earlier)  # refuses another shape
        return Fit(earlier, 0)
    if earlier and (changes is None or changes.withdrawn):
        earlier = staleness.with_rows_withdrawn(earlier)
    try:
        done = _fit_models(source, spec, cache, earlier)
    except ImpossibleTargetError as error:
        if not (earlier and earlier.chosen_keys):
            raise
        family, transform = _distribution_of(earlier)
        broken = f"transform: {transform}" if transform else f"family: {family}"
        warning = f"New rows rule out `{broken}`, which `auto` had chosen, so it chose again."
        log.info("%s", error)
        done = _fit_models(source, spec, cache, None)
        done = replace(done, fitted=replace(done.fitted, warnings=[warning, *done.fitted.warnings]))
    done = replace(done, fitted=with_live_series(done.fitted, source, cache))
    if (counts := done.fitted.counts).dropped:
        log.info("Dropped %s rows that lack a value: %s.", f"{counts.dropped:,}", counts.drops())
    warnings = [
        *map(str, done.fitted.warnings),
        *(staleness.warnings(earlier, done.fitted) if earlier else ()),
    ]
    return replace(done, fitted=replace(done.fitted, warnings=warnings))


def _fit_models(source: Any, spec: ModelSpec, cache: StatisticsCache | None, earlier: Fitted | None) -> Fit:
    """The model without the holdout and, under `rejoin`, that of all rows.

    Rows that were held out at random are like the others, so a large automatic model lends the second its terms and
    its start. The latest rows, or whole groups, may call for other terms. A small model is cheap to search again.
    """
    before = earlier and (earlier.model_without_holdout or earlier)
    search = lru_cache(partial(searched, source, spec, cache))
    done = _fit_model(source, spec, cache, before, search)
    if not (spec.held and spec.held.rejoin):
        return done
    like = done.fitted
    has_searched = spec.is_automatic and search.cache_info().currsize > 0
    if has_searched and spec.held.by is None and not spec.per and like.features.size > MANY_WEIGHTS:
        whole = _fit_model(source, spec, cache, earlier, search, like, start=like)
    else:
        again = partial(searched, source, spec, cache, False, like)
        whole = _fit_model(source, spec, cache, earlier, again, like)
    return replace(whole, fitted=_rejoined(whole.fitted, like))


def _is_up_to_date(fitted: Fitted, changes: Difference) -> bool:
    """Whether the source has the rows that a model saw, and in their places if those decide anything."""
    spec = fitted.spec
    is_split_by_position = bool(spec.held and not spec.held.time and not spec.held.groups)
    if changes.moved and (is_split_by_position or spec.noise.is_correlated or spec.prior.fold_count > 1):
        return False
    return changes.is_empty and bool(fitted.inventory.spans)  # without their keys, the rows were only counted


def _fit_model(
    source: Any,
    spec: ModelSpec,
    cache: StatisticsCache | None,
    earlier: Fitted | None,
    search: Callable[[], Searched],
    like: Fitted | None = None,
    start: Fitted | None = None,
) -> Fit:
    """One model: without the holdout, or else of all rows and `like` the one without.

    An update that finds its terms, knots or noise outdated becomes a full fit. A full fit begins at any `start`.
    """
    holds_out = like is None
    if earlier and like and _distribution_of(earlier) != _distribution_of(like):
        earlier = None  # the two models of a rejoin share their calibration
    terms = Searched(earlier.spec, tuple(earlier.notes)) if earlier and spec.is_open else search()
    opened = OpenedSource.opened(source, terms.spec, earlier)
    if earlier and not spec.per and not spec.noise.suits(earlier.noise_state, opened.shape):
        log.info("The rows now form other series for the `ar1` noise than before, so this is a full fit.")
        return _fit_model(source, spec, cache, None, search, like, start)
    least, cuts = (least_rows(earlier.features), earlier.inventory.cuts) if earlier else (0, None)
    every_row = all_rows(opened, cache is not None, least_group_rows(opened) if spec.per else least, cuts)
    training = without_holdout(every_row, earlier) if holds_out else every_row
    done = fit_rows(training, cache, earlier, None if earlier else start)
    fitted = done.fitted
    warnings = [*terms.warnings, *fitted.warnings]
    if earlier:
        fitted = replace(fitted, placement=earlier.placement)
        new = staleness.new_rows(every_row.rows, earlier)
        if reason := staleness.why_outdated(fitted, spec.is_automatic, new):
            log.info("Reading every row again to place the knots and estimate the noise afresh: %s.", reason)
            return _fit_model(source, spec, cache, None, search, like, start)
    chosen = [key for key in ("family", "transform") if key in spec.open_keys and getattr(fitted.spec, key)]
    if fitted.spec.has_classes:  # which leave no other choice
        chosen = []
    fitted = replace(fitted, notes=terms.notes, warnings=warnings, chosen_keys=chosen)
    fitted = replace(fitted, chosen_terms=_chosen_terms(spec, fitted.spec))
    fitted = with_widened_drift(fitted)
    if holds_out and fitted.spec.is_calibrated:
        fitted = calibrated(fitted, training)
    is_published = not (holds_out and spec.held and spec.held.rejoin)
    if is_published and spec.standard_errors != "model":
        return Fit(with_sandwich(fitted, training), training.rows.rows)
    return replace(done, fitted=fitted)


def _chosen_terms(job: ModelSpec, found: ModelSpec) -> list[int]:
    """The places of the terms that stand where the job has `auto`. Any drifts that it chose come before all others."""
    place = next((place for place, term in enumerate(job.features) if isinstance(term, Auto)), None)
    if place is None:
        return []
    drifts = len(found.drifts) - len(job.drifts)
    return [*range(drifts), *range(drifts + place, place + len(found.features) - len(job.features) + 1)]


def _distribution_of(fitted: Fitted) -> tuple[str, str | None]:
    return fitted.spec.likelihood.name, fitted.spec.transform


def _rejoined(whole: Fitted, without: Fitted) -> Fitted:
    """The model of all rows, with the calibration of the one `without` the holdout, and its warnings about that."""
    inherited = [each for each in without.warnings if isinstance(each, HoldoutCaveat)]
    return replace(
        whole,
        model_without_holdout=without,
        sketches=without.sketches,
        smearing_sketches=without.smearing_sketches,
        warnings=[*whole.warnings, *inherited],
    )
