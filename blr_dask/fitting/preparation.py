"""From the training rows to the feature maps: all that comes before the accumulation."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from blr_dask.arrays.block import Block, Floats
from blr_dask.arrays.threads import single_threaded
from blr_dask.errors import NoRowsError
from blr_dask.execution import graph
from blr_dask.execution.memory import Limits, Projection
from blr_dask.execution.reduction import reduced_with_cache
from blr_dask.execution.row_sets import SAMPLE_ROWS, RowSet
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.features.spelling import spelling_warnings
from blr_dask.features.warnings import survey_warnings
from blr_dask.fitted import Fitted
from blr_dask.fitting.accumulate import Accumulation
from blr_dask.fitting.passes import Passes
from blr_dask.fitting.structures.choice import chosen_structure
from blr_dask.fitting.structures.dense import Dense
from blr_dask.fitting.survey import Finder, Findings, Surveyor
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import Noise
from blr_dask.rows.timeline import Timeline
from blr_dask.solvers.priors import Evidence
from blr_dask.sources import Table
from blr_dask.storage.cache import StatisticsCache

log = logging.getLogger("blr_dask")
_HEAD_ROWS = 1024
_MOST_POSITIONS = 2**22


@dataclass(frozen=True)
class Prepared:
    """The maps of the mean and of the noise, the targets' `centres`, and what the survey left.

    `qr_reason` says why the fit starts in the square-root form. `surveys` counts the passes made, and
    `findings` are theirs if they placed the terms on every row. `noise` is the noise model to fit with.
    """

    features: FeatureMap
    noise_features: FeatureMap
    centres: Floats
    qr_reason: str | None
    warnings: list[str]
    noise: Noise
    sample: Block | None = None
    surveys: int = 0
    findings: Findings | None = None

    def accumulation(self, training: TrainingRows) -> Accumulation:
        """The work of a pass over these rows, with no whitening yet."""
        spec = training.source.spec
        shifts = self.centres * self.features.intercept
        structure = chosen_structure(spec, self.features, self.qr_reason is not None)
        pipeline = training.rows.pipeline
        return Accumulation(
            self.features, spec.target, shifts, pipeline, structure, room=Limits.here().worker
        )

    def passes(self, training: TrainingRows, cache: StatisticsCache | None) -> Passes:
        """The passes of a fit of these rows."""
        return Passes(training.source.spec, self.accumulation(training), training.rows, cache, self.qr_reason)

    def partitioned(self, training: TrainingRows) -> TrainingRows:
        """The rows, in partitions that are worth the statistic that each sends on."""
        return training.suited_to(self.features)

    def checked(self, training: TrainingRows) -> Projection:
        """The memory that the fit will need. Refuses what cannot fit, and a prior of another size."""
        spec = training.source.spec
        count = len(training.rows.partitions)
        maps = ((self.accumulation(training).structure, self.features), (Dense(), self.noise_features))
        both = [
            structure.checked_memory(training.source.read_bytes, spec, features, count, Limits.here())
            for structure, features in maps
        ]
        spec.prior.check(self.features.size - self.features.intercept)
        return max(both, key=lambda each: each.client)


def survey(rows: RowSet, surveyor: Surveyor, cache: StatisticsCache | None) -> Findings:
    """One pass of the survey."""
    surveyor = replace(surveyor, generation=cache.generation if cache else None)
    found = reduced_with_cache(
        "Surveying", surveyor, rows.table, rows.pipeline.request, rows.partitions, cache
    ).result
    if not found.counts.rows:
        raise NoRowsError(f"No rows are left to fit. {found.counts.why_empty()}.")
    return found


def sampling_survey(rows: RowSet, surveyor: Surveyor, wanted: int, cache: StatisticsCache | None) -> Findings:
    """A survey that samples about `wanted` rows. It takes a second pass if so few are kept that it fell far short."""
    found = survey(rows, replace(surveyor, positions=rows.sample_positions(wanted)), cache)
    if 2 * sum(block.rows for block in found.samples) >= min(wanted, found.counts.rows):
        return found
    positions = rows.sample_positions(min(wanted * rows.rows // found.counts.rows, _MOST_POSITIONS))
    return survey(rows, replace(surveyor, positions=positions), cache)


def place(training: TrainingRows, cache: StatisticsCache | None) -> Prepared:
    """Place every term on the rows: on the first few if they will do, or else after a survey of all."""
    spec = training.source.spec
    rows = training.rows
    for term in spec.all_terms:
        term.check_kinds(rows.table.kinds)
    noise = spec.working_noise
    surveyor = Surveyor(rows.pipeline, Finder(spec.all_terms), Limits.here())
    found = Findings()
    surveys = 0
    if not (noise.sample_rows or spec.missing == "keep" or any(t.needs_survey for t in spec.all_terms)):
        found = _glance(rows, replace(surveyor, positions=np.arange(_HEAD_ROWS)))
    if not found.counts.rows:
        wanted = max(SAMPLE_ROWS, noise.sample_rows, *(term.sample_rows for term in spec.all_terms))
        found = sampling_survey(rows, surveyor, wanted, cache)
        surveys = 1
    of_noise = found.survey(rows.pipeline.columns, origin_free=True)
    of_noise = replace(of_noise, rows=found.counts.rows, clocks=clocks_of(rows.table, spec))
    of_noise = replace(of_noise, own_timezones=own_timezones(rows.table))
    of_mean = replace(of_noise, origin_free=isinstance(spec.prior, Evidence))
    with single_threaded():
        states = [term.learn(of_mean) for term in spec.features] + [
            term.learn(of_noise) for term in spec.noise.terms
        ]
    if any(term.needs_cells for term in spec.all_terms):  # cells depend on the knots
        cells = survey(rows, replace(surveyor, finder=Finder(spec.all_terms, states)), cache).cells
        found = replace(found, cells=cells)
        surveys = surveys + 1
        states = [
            term.extended(state, replace(of_mean, cells=cells))
            for term, state in zip(spec.all_terms, states, strict=True)
        ]
    count = len(spec.features)
    keeps = spec.missing == "keep"
    features = FeatureMap(spec.features, states[:count], spec.intercept, keeps)
    noise_features = FeatureMap(spec.noise.terms, states[count:], True, keeps)
    is_linear = spec.likelihood.link == "identity"  # a log or log odds is never far from 0
    return Prepared(
        features=features,
        noise_features=noise_features,
        centres=np.array([of_mean.middle(target) if is_linear else 0.0 for target in spec.target]),
        qr_reason=_reason_for_qr(spec, features),
        warnings=[
            *spelling_warnings(noise_features.levels | features.levels),
            *survey_warnings(spec.all_terms, states, of_mean),
        ],
        noise=noise,
        sample=of_mean.sample,
        surveys=surveys,
        findings=replace(found, samples=()) if surveys else None,
    )


def carried_over(earlier: Fitted, spec: ModelSpec) -> Prepared:
    """What an update keeps of the earlier fit."""
    no_features = FeatureMap((), (), True)
    return Prepared(earlier.features, no_features, earlier.centres, earlier.qr_reason, [], spec.working_noise)


def extend(
    prepared: Prepared, training: TrainingRows, noise_state: State, cache: StatisticsCache | None
) -> Prepared:
    """An earlier map, on the levels that the source holds now. A prior of fixed size keeps those that left."""
    spec = training.source.spec
    rows = training.rows
    features = prepared.features
    if not (spec.missing == "keep" or any(term.levels or term.needs_cells for term in features.terms)):
        return prepared
    accumulation = prepared.passes(training, cache).work(
        prepared.noise.whitener(noise_state), prepared.noise.whitens
    )
    finder = Finder(features.terms, features.states)
    found = survey(
        rows, Surveyor(rows.pipeline, finder, Limits.here(), statistics_key=accumulation.key), cache
    )
    features = features.extended(found.survey(rows.pipeline.columns), keeps_all=spec.prior.has_fixed_size)
    return replace(
        prepared, features=features, warnings=spelling_warnings(features.levels), surveys=prepared.surveys + 1
    )


def clocks_of(table: Table, spec: ModelSpec) -> dict[str, tuple[str | None, str | None]]:
    """The time zone and any unusual calendar of each column of dates."""
    zones = own_timezones(table)
    names = (name for name, kind in table.kinds.items() if kind == "date")
    dates = (Timeline.of(table, name, "", spec.timezone or zones.get(name)) for name in names)
    return {each.column: (None if each.calendar else each.timezone, each.calendar) for each in dates}


def own_timezones(table: Table) -> dict[str, str]:
    """The time zone of each column that carries one. An offset of whole hours is a zone too."""
    zones = {name: getattr(each, "tz", None) for name, each in table.source_types.items()}
    offsets = {f"{hours:+03}:00": f"Etc/GMT{-hours:+}" for hours in range(-12, 15)}
    named = {name: offsets.get(zone, zone) for name, zone in zones.items() if zone}
    return {name: zone for name, zone in named.items() if zone != "UTC" and zone[0] not in "+-"}


def _glance(rows: RowSet, surveyor: Surveyor) -> Findings:
    first = rows.partitions[0][0]
    head = replace(first, stop=min(rows.table.files[first.file].rows, _HEAD_ROWS))
    return graph.computed(graph.tasks("survey", surveyor, rows.table, rows.pipeline.request, [(head,)])[0])


def _reason_for_qr(spec: ModelSpec, features: FeatureMap) -> str | None:
    """What is plain before any pass. A sparse product with a distant input looks exactly singular in ΦᵀΦ."""
    if spec.solver != "auto" or features.drift:
        return "the job asks for it" if spec.solver == "qr" else None
    for basis in features.bases:
        if basis.slots and basis.amplification > spec.prior.tolerated:
            reason = f"the inputs of {basis.label} lie far from zero, and a product cannot be shifted"
            log.info("Using the square-root form (QR): %s.", reason)
            return reason
    return None
