"""What `auto` chooses, in order: a column of dates, the family, the drift, and then the terms."""

from typing import Any

from blr_dask import auto
from blr_dask.auto.clock import free_date_name
from blr_dask.families import Tweedie
from blr_dask.features.auto import Auto
from blr_dask.fitted import Fitted
from blr_dask.fitting import drift_choice, family_choice, screening
from blr_dask.fitting.auto_sample import AutoSample, auto_of, drawn, with_terms
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import LearnedNoise
from blr_dask.rows.derivation import Step
from blr_dask.storage.cache import StatisticsCache


def sample_for(
    source: Any, job: ModelSpec, cache: StatisticsCache | None, holds_out: bool, like: Fitted | None
) -> AutoSample:
    """The sample to search. If the table only spells its dates, a second pass draws it again with them."""
    spec = job
    if like:
        spec = _with_dates(_like(job, like.spec), _added_columns(job, like.spec))
    elif job.exposure and not job.family:
        # The widest family with an exposure stands in, until one is chosen.
        spec = job.model_copy(update={"family": Tweedie()})
    sample = drawn(source, spec, cache, holds_out)
    if dates := _spelt_dates(sample):
        return drawn(source, _with_dates(spec, dates), cache, holds_out)
    return sample


def search(
    job: ModelSpec, sample: AutoSample, like: Fitted | None
) -> tuple[ModelSpec, tuple[str, ...], tuple[str, ...]]:
    """The spec with all that was chosen, the notes on it, and the warnings."""
    spec = sample.spec
    block = sample.block
    weights = sample.weights
    targets = {name: block.numbers[name] for name in spec.target}
    term = auto_of(spec.features)
    inputs = sample.mean_inputs
    noise_inputs = sample.noise_inputs
    open_keys = () if like else job.open_keys
    reasons = family_choice.reasons_among(like.notes) if like else ()
    drift = None
    family = family_choice.FamilyChoice()
    if term and inputs:
        family = family_choice.FamilySearch(sample.written, open_keys, block, term, inputs).chosen(
            sample.all_rows
        )
        spec = spec.model_copy(update=family.keys)
        reasons += family.notes
        targets = dict(family.responses or targets)
        weights = weights if family.weights is None else family.weights
        noise_inputs = inputs if "noise" in family.keys else noise_inputs
        may_take_log = "transform" in open_keys and set(family.keys) <= {"noise"}
        drift = drift_choice.chosen_drift(
            sample.written,
            term,
            inputs,
            sample.table,
            block,
            targets,
            sample.count,
            weights,
            lambda: may_take_log and drift_choice.is_positive(spec, block, sample.all_rows),
        )
    if drift:
        spec = _with_drift(spec, drift)
        block = block[drift.rows]
        targets = dict(drift.targets)
        weights = None if weights is None else weights[drift.rows]
    choice = auto.choose(
        term,
        block,
        targets,
        inputs=inputs,
        rows=sample.count,
        weights=weights,
        written=[each for each in sample.written.features if each not in spec.drifts],
        noise=auto_of(spec.noise.terms),
        noise_inputs=noise_inputs,
        all_rows=screening.all_rows(sample, spec, family),
        drifts_along=drift.terms[0].column if drift and drift.is_forecast else None,
    )
    dates = [f"Auto derived the column {name} as {sql}." for name, sql in _added_columns(job, spec).items()]
    notes = (*drift_choice.notes(job, spec), *choice.notes, *dates, *reasons)
    return with_terms(spec, choice.terms, choice.noise_terms), notes, choice.warnings


def _like(job: ModelSpec, other: ModelSpec) -> ModelSpec:
    """The job, with what a search chose for another model besides its terms."""
    drifts = () if job.drifts else other.drifts
    keys: dict[str, Any] = {
        "features": (*drifts, *job.features),
        "family": other.family,
        "transform": other.transform,
    }
    if "noise" in job.open_keys and other.noise.terms:
        keys["noise"] = LearnedNoise(features=(Auto(),))
    return job.model_copy(update=keys)


def _spelt_dates(sample: AutoSample) -> dict[str, str]:
    """A `derive` for the table's dates, if it has them only in parts, as text or as numbers such as 20240131.

    A job that lists the columns to search, or that names its own clock, gets none.
    """
    spec = sample.spec
    inputs = sample.mean_inputs
    if (
        not inputs
        or inputs.named
        or spec.drifts
        or (spec.held and spec.held.time)
        or len(sample.table.sizes) > 1
    ):
        return {}
    clock = auto.find_time_column(inputs, sample.block)
    if not (clock and clock.expression) or "date" in inputs.kinds.values():
        return {}
    return {free_date_name(sample.table.kinds): f"try({clock.expression})"}


def _with_dates(spec: ModelSpec, dates: dict[str, str]) -> ModelSpec:
    """With these derived columns. If a single column spells their dates, the search no longer reads that."""
    if not dates:
        return spec
    read = [Step.of(name, expression).columns for name, expression in dates.items()]
    replaced = [name for columns in read if len(columns) == 1 for name in columns]
    features = tuple(
        term.model_copy(update={"exclude": (*term.exclude, *replaced)}) if isinstance(term, Auto) else term
        for term in spec.features
    )
    return spec.model_copy(update={"derive": {**(spec.derive or {}), **dates}, "features": features})


def _added_columns(job: ModelSpec, spec: ModelSpec) -> dict[str, str]:
    return {name: sql for name, sql in (spec.derive or {}).items() if name not in (job.derive or {})}


def _with_drift(spec: ModelSpec, drift: auto.DriftChoice) -> ModelSpec:
    drifts = () if spec.drifts else drift.terms
    spec = spec.model_copy(update={"features": (*drifts, *spec.features)})
    return spec.model_copy(update={"transform": "log"}) if drift.takes_log else spec
