"""The sample that `auto` searches, with the columns that it may use. Import this lazily: `auto` compiles."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blr_dask import auto
from blr_dask.arrays.block import Block, Floats
from blr_dask.execution.memory import Limits
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.auto import Auto
from blr_dask.features.base import Term
from blr_dask.features.monotone import monotone_columns
from blr_dask.fitting import preparation
from blr_dask.fitting.survey import Finder, Surveyor
from blr_dask.fitting.training_rows import OpenedSource, all_rows, without_holdout
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import ConstantNoise
from blr_dask.sources import Request, Table
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True)
class AutoSample:
    """A seeded `block` of the `count` rows to be fitted, and their `weights` if columns give them.

    `spec` has the `auto` terms, and `written` only the others. The search may use `mean_inputs` for the mean and
    `noise_inputs` for the noise. The sample is drawn from `rows`, and `all_rows` includes the holdout.
    """

    spec: ModelSpec
    written: ModelSpec
    table: Table
    rows: RowSet
    all_rows: RowSet
    count: int
    block: Block
    weights: Floats | None
    mean_inputs: auto.Inputs | None
    noise_inputs: auto.Inputs | None


def drawn(source: Any, spec: ModelSpec, cache: StatisticsCache | None, holds_out: bool) -> AutoSample:
    """One pass over the source. If it `holds_out`, the sample lacks the holdout."""
    written = with_terms(spec, (), ())
    table = written.opened(source, written.training_request() | Request(raw=tuple(spec.derive or ())))
    spec = spec.expanded(table.matrices)
    mean = _inputs(table, spec, auto_of(spec.features))
    noise = _inputs(table, spec, auto_of(spec.noise.terms))
    candidates = Request()
    for each in filter(None, (mean, noise)):
        candidates |= Request(each.numbers, each.levels)
    opened = OpenedSource.opened(source, written, more=candidates)
    training = all_rows(opened, cache is not None)
    rows = (without_holdout(training) if holds_out else training).rows
    rows = replace(rows, pipeline=replace(rows.pipeline, carried=candidates))
    wanted = min(each.rows for each in (mean, noise) if each)
    found = preparation.sampling_survey(
        rows, Surveyor(rows.pipeline, Finder(()), Limits.here()), wanted, cache
    )
    block = found.survey(rows.pipeline.columns).sample
    return AutoSample(
        spec=spec,
        written=opened.spec,
        table=table,
        rows=rows,
        all_rows=training.rows,
        count=found.counts.rows,
        block=block,
        weights=row_weights(opened.spec, block),
        mean_inputs=mean,
        noise_inputs=noise,
    )


def _inputs(table: Table, spec: ModelSpec, term: Auto | None) -> auto.Inputs | None:
    if term is None:
        return None
    kinds = _kinds(table, spec)
    calendars = {name: each.calendar for name, each in table.traits.items()}
    timezones = dict.fromkeys(kinds, spec.timezone) if spec.timezone else preparation.own_timezones(table)
    return auto.inputs(term, kinds, _reserved(table, spec, term), calendars, timezones)


def auto_of(terms: tuple[Term, ...]) -> Auto | None:
    return next((term for term in terms if isinstance(term, Auto)), None)


def with_terms(spec: ModelSpec, mean: tuple[Term, ...], noise: tuple[Term, ...]) -> ModelSpec:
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
    """The columns of targets, `per`, noise and monotone splines and, unless listed, those related to a target."""
    derivation = spec.derivation
    barred = {
        *spec.target,
        *spec.per,
        *spec.noise.ordering,
        *(() if spec.noise.terms else spec.working_noise.numbers),
        *(monotone_columns(spec.features) if term is auto_of(spec.features) else ()),
    }
    related = {*spec.target, *(name for step in derivation.of(spec.target).steps for name in step.columns)}
    related = set(map(table.own_name, related))
    for step in derivation.steps:
        if related.intersection(map(table.own_name, step.columns)):
            related.add(table.own_name(step.name))
    unlisted = related - set(map(table.own_name, term.columns or ()))
    reserved = unlisted | set(map(table.own_name, barred))
    return {name for name in table.kinds if table.own_name(name) in reserved}


def row_weights(spec: ModelSpec, sample: Block) -> Floats | None:
    """Each row's precision, where columns give it."""
    if spec.noise.terms or not spec.noise.numbers:
        return None
    return np.reciprocal(spec.noise.variances({})(sample)[0])
