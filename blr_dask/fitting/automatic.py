"""A spec with `auto` terms as one with ordinary terms, by a search on a sample of the rows to be fitted."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.execution.memory import Limits
from blr_dask.families import Tweedie
from blr_dask.features.auto import Auto
from blr_dask.features.base import Term
from blr_dask.fitted import Fitted
from blr_dask.fitting import preparation
from blr_dask.fitting.classes import with_classes
from blr_dask.fitting.survey import Finder, Surveyor
from blr_dask.fitting.training_rows import Source, all_rows, without_holdout
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import ConstantNoise, LearnedNoise
from blr_dask.sources import Request, Table
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")


@dataclass(frozen=True)
class Searched:
    """The spec with the terms that were chosen, a few lines on the choice, and the search's warnings."""

    spec: ModelSpec
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def searched(
    source: Any,
    spec: ModelSpec,
    cache: StatisticsCache | None,
    holds_out: bool = True,
    like: Fitted | None = None,
) -> Searched:
    """One pass to sample the rows, then the search, on the client. If it `holds_out`, the sample lacks the holdout.

    The result takes the drift, the family, the transform and the kind of noise of a model of fewer rows that it
    must be `like`.
    """
    job = spec = with_classes(source, spec)
    if not spec.is_automatic:
        return Searched(spec)
    from blr_dask import auto  # which loads the compiler
    from blr_dask.fitting import drift_choice, family_choice

    open_keys = () if like else job.open_keys
    if like:
        spec = _like(job, like.spec)
    elif spec.exposure and not spec.family:
        spec = spec.model_copy(
            update={"family": Tweedie()}
        )  # the widest that has an exposure, until one is chosen
    written = _with_terms(spec, (), ())
    table = written.opened(source, written.training_request() | Request(raw=tuple(spec.derive or ())))
    spec = spec.expanded(table.groups)
    terms = _auto_of(spec.features), _auto_of(spec.noise.terms)
    kinds = _kinds(table, spec)
    calendars = {name: each.calendar for name, each in table.traits.items()}
    timezones = dict.fromkeys(kinds, spec.timezone) if spec.timezone else preparation.own_timezones(table)
    mean, noise = (
        auto.inputs(term, kinds, _reserved(table, spec, term), calendars, timezones) if term else None
        for term in terms
    )
    candidates = Request()
    for each in filter(None, (mean, noise)):
        candidates |= Request(each.numbers, each.levels)
    opened = Source.opened(source, written, more=candidates)
    training = all_rows(opened, cache is not None)
    rows = (without_holdout(training) if holds_out else training).rows
    rows = replace(rows, pipeline=replace(rows.pipeline, carried=candidates))
    wanted = min(each.rows for each in (mean, noise) if each)
    found = preparation.sampling_survey(
        rows, Surveyor(rows.pipeline, Finder(()), Limits.here()), wanted, cache
    )
    sample = found.survey(rows.pipeline.columns).sample
    log.info("Searching for terms on %s rows.", f"{sample.rows:,}")
    weights = _weights(opened.spec, sample)
    targets = {name: sample.numbers[name] for name in spec.target}
    reasons = family_choice.reasons_among(like.notes) if like else ()
    noise_term = terms[1]
    drift = None
    if terms[0] and mean:
        family = family_choice.FamilySearch(opened.spec, open_keys, sample, terms[0], mean).chosen(
            training.rows
        )
        spec = spec.model_copy(update=family.keys)
        reasons += family.notes
        targets = dict(family.responses or targets)
        weights = weights if family.weights is None else family.weights
        if "noise" in family.keys:
            noise_term, noise = _auto_of(spec.noise.terms), mean
        may_take_log = "transform" in open_keys and set(family.keys) <= {"noise"}
        drift = drift_choice.chosen_drift(
            opened.spec,
            terms[0],
            mean,
            table,
            replace(sample, numbers={**sample.numbers, **targets}),
            found.counts.rows,
            weights,
            lambda: may_take_log and drift_choice.is_positive(spec, sample, training.rows),
        )
    if drift:
        drifts = () if spec.drifts else drift.terms
        spec = spec.model_copy(update={"features": (*drifts, *spec.features)})
        spec = spec.model_copy(update={"transform": "log"}) if drift.takes_log else spec
        sample = sample[drift.rows]
        targets = {name: values[drift.rows] for name, values in drift.targets.items()}
        weights = None if weights is None else weights[drift.rows]
    choice = auto.choose(
        terms[0],
        sample,
        targets,
        inputs=mean,
        rows=found.counts.rows,
        weights=weights,
        written=[term for term in opened.spec.features if term not in spec.drifts],
        noise=noise_term,
        noise_inputs=noise,
        can_eliminate=spec.prior.can_eliminate
        and not (spec.solver == "qr" or spec.noise.is_correlated or spec.per or spec.drifts),
        drifts_along=drift.terms[0].column if drift and drift.is_forecast else None,
    )
    notes = (*drift_choice.notes(job, spec), *choice.notes, *reasons)
    for note in notes:
        log.info("%s", note)
    return Searched(_with_terms(spec, choice.terms, choice.noise_terms), notes, choice.warnings)


def _like(job: ModelSpec, other: ModelSpec) -> ModelSpec:
    """The job, with what a search chose for another model besides its terms."""
    drifts = () if job.drifts else other.drifts
    keys = {"features": (*drifts, *job.features), "family": other.family, "transform": other.transform}
    if "noise" in job.open_keys and other.noise.terms:
        keys["noise"] = LearnedNoise(features=(Auto(),))
    return job.model_copy(update=keys)


def _auto_of(terms: tuple[Term, ...]) -> Auto | None:
    return next((term for term in terms if isinstance(term, Auto)), None)


def _with_terms(spec: ModelSpec, mean: tuple[Term, ...], noise: tuple[Term, ...]) -> ModelSpec:
    """With these terms where each `auto` stood. Learned noise that is left with no term is constant."""

    def filled(terms: tuple[Term, ...], chosen: tuple[Term, ...]) -> tuple[Term, ...]:
        return tuple(each for term in terms for each in (chosen if isinstance(term, Auto) else (term,)))

    changes: dict[str, Any] = {"features": filled(spec.features, mean)}
    if spec.noise.terms:
        own = filled(spec.noise.terms, noise)
        changes["noise"] = spec.noise.model_copy(update={"features": own}) if own else ConstantNoise()
    return spec.model_copy(update=changes)


def _kinds(table: Table, spec: ModelSpec) -> dict[str, str]:
    """Each column once: a derived one hides the stored one that it replaces."""
    replaced = {table.own_name(name) for name in spec.derive or ()} - set(spec.derive or ())
    names = (name for name in table.kinds if name not in replaced)
    return {name: table.kinds[name] for name in names if name != spec.filter_column}


def _reserved(table: Table, spec: ModelSpec, term: Auto) -> set[str]:
    """The targets, the columns of `per` and the noise and, unless listed, those derived from or into a target."""
    derivation = spec.derivation
    barred = {
        *spec.target,
        *spec.per,
        *spec.noise.ordering,
        *(() if spec.noise.terms else spec.working_noise.numbers),
    }
    related = {*spec.target, *(name for step in derivation.of(spec.target).steps for name in step.columns)}
    related = set(map(table.own_name, related))
    for step in derivation.steps:
        if related.intersection(map(table.own_name, step.columns)):
            related.add(table.own_name(step.name))
    unlisted = related - set(map(table.own_name, term.columns or ()))
    reserved = unlisted | set(map(table.own_name, barred))
    return {name for name in table.kinds if table.own_name(name) in reserved}


def _weights(spec: ModelSpec, sample: Block) -> Floats | None:
    """Each row's precision, where columns give it."""
    if spec.noise.terms or not spec.noise.numbers:
        return None
    return np.reciprocal(spec.noise.variances({})(sample)[0])
