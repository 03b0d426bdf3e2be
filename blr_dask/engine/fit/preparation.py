"""From a source and a model's spec to a feature map and a plan: all that comes before the accumulation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from blr_dask.core.block import Floats
from blr_dask.engine.dask import graph, plan
from blr_dask.engine.dask.memory import Limits, Projection, projected
from blr_dask.engine.dask.plan import Partition
from blr_dask.engine.fit.accumulate import Accumulation
from blr_dask.engine.fit.survey import SAMPLE_ROWS, Findings, Surveyor, sample_positions
from blr_dask.engine.fitted import Fitted
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.errors import BlrError
from blr_dask.features.base import State
from blr_dask.features.categorical import spelling_warnings
from blr_dask.features.map import FeatureMap
from blr_dask.noise.base import Whitener
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.pipeline import Selection
from blr_dask.sources import Table, open_table
from blr_dask.store.cache import StatisticsCache

_HEAD_ROWS = 1024


@dataclass(frozen=True)
class Prepared:
    """`findings` is the survey's result, still on the workers; `surveyed` says if it read every row."""

    spec: ModelSpec
    table: Table
    features: FeatureMap
    centres: Floats
    noise_states: list[State]
    findings: Delayed | None
    surveyed: bool
    cuts: plan.Cuts
    partitions: list[Partition]
    projection: Projection
    warnings: list[str]

    def settings(self, cache: StatisticsCache | None) -> Accumulation:
        return _settings(self.spec, self.features, self.centres, cache)


def _selection(spec: ModelSpec) -> Selection:
    return Selection(spec.request(), spec.noise, spec.missing == "error", spec.prior.fold_count)


def _settings(
    spec: ModelSpec, features: FeatureMap, centres: Floats, cache: StatisticsCache | None
) -> Accumulation:
    shifts = centres * features.intercept
    return Accumulation(features, spec.target, shifts, _selection(spec), Whitener(), False, cache)


def _training(spec: ModelSpec, partitions: Sequence[Partition]) -> list[Partition]:
    return plan.within(plan.aligned(partitions, spec.noise.stride), spec.holdout or 0.0, 1.0)


def _least_rows(features: FeatureMap) -> int:
    """A partition must be worth the M² numbers that it sends on."""
    work_per_row = 100 + features.slots**2 + int(features.dense.sum()) ** 2 // 16
    return 2 ** int(np.log2(np.clip(40 * features.size**2 / work_per_row, 1, 2**24)))


def prepare(
    source: Any, spec: ModelSpec, cache: StatisticsCache | None = None, earlier: Fitted | None = None
) -> Prepared:
    table = open_table(source, spec.request(), spec.read, anchor=spec.target)
    if earlier:
        earlier.refuse_other_kinds(table, earlier.spec.request())
    if not table.rows:
        raise BlrError("The source has no rows. Check the path, and that the table has been written.")
    spec = spec.expanded(table.groups)
    if earlier and spec.request() != earlier.spec.request():
        raise BlrError("A two-dimensional variable has changed its columns since the fit. Run `blr fit`.")
    request, limits = spec.request(), Limits.here()
    warnings = spec.noise.check(table.rows)
    read_bytes = max(file.read_bytes(request) for file in table.files)
    projected(read_bytes, spec, None, 1).refuse_beyond(limits)
    columns = tuple(dict.fromkeys(name for term in spec.all_terms for name in term.levels))
    surveyor = Surveyor(_selection(spec), columns, np.empty(0, int), limits, cache)

    if earlier:
        pieces = plan.plan(table, request, spec.chunk_rows, _least_rows(earlier.features), earlier.cuts)
        features = _extended(earlier, table, _training(spec, pieces), surveyor)
        centres, noise_states, findings, surveyed = earlier.centres, [], None, False
    else:
        everything = _training(spec, plan.plan(table, request, spec.chunk_rows))
        findings, surveyed, (states, centres) = _learned(spec, table, everything, surveyor)
        count = len(spec.features)
        features, noise_states = FeatureMap(spec.features, states[:count], spec.intercept), states[count:]
        projected(read_bytes, spec, features, 1).refuse_beyond(limits)
        pieces = plan.plan(table, request, spec.chunk_rows, _least_rows(features))

    spec.prior.check(features.size - features.intercept)
    partitions = _training(spec, pieces)
    noise_map = FeatureMap(spec.noise.terms, noise_states, True) if noise_states else features
    largest = max(features, noise_map, key=lambda each: each.size)
    projection = projected(read_bytes, spec, largest, len(partitions))
    projection.refuse_beyond(limits)
    warnings = [*warnings, *spelling_warnings(noise_map.levels | features.levels)]
    return Prepared(
        spec, table, features, centres, noise_states, findings, surveyed, plan.cuts_of(pieces), partitions,
        projection, warnings,
    )  # fmt: skip


def _states(spec: ModelSpec, selection: Selection, found: Findings) -> tuple[list[State], Floats] | RowCounts:
    if not found.counts.rows:
        return found.counts
    survey = found.survey(selection)
    return [term.learn(survey) for term in spec.all_terms], np.array([survey.middle(t) for t in spec.target])


def _learned(
    spec: ModelSpec, table: Table, partitions: list[Partition], surveyor: Surveyor
) -> tuple[Delayed, bool, tuple[list[State], Floats]]:
    """The terms' states and the targets' centres: from the first rows if they will do, or else from all."""
    learn = partial(_states, spec, surveyor.selection)
    if not spec.noise.sample_rows and not any(term.needs_survey for term in spec.all_terms):
        first = partitions[0][0]
        head = [(replace(first, stop=min(first.file_rows, _HEAD_ROWS)),)]
        findings = replace(surveyor, positions=np.arange(_HEAD_ROWS)).started(table, head, None)
        if not isinstance(result := graph.applied(learn, findings, "learn"), RowCounts):
            return findings, False, result
    positions = sample_positions(partitions, max(SAMPLE_ROWS, spec.noise.sample_rows))
    with graph.metered("Surveying", partitions) as topic:
        findings = replace(surveyor, positions=positions).started(table, partitions, topic)
        if isinstance(result := graph.applied(learn, findings, "learn"), RowCounts):
            raise BlrError(f"No rows are left to fit. {result.why_empty()}.")
    return findings, True, result


def _extended(earlier: Fitted, table: Table, partitions: list[Partition], surveyor: Surveyor) -> FeatureMap:
    """The earlier map, on the levels that the source holds now. A prior of fixed size keeps those that left."""
    features, spec = earlier.features, earlier.spec
    if not features.levels:
        return features
    settings = replace(
        _settings(spec, features, earlier.centres, surveyor.cache),
        whitener=spec.noise.whitener(earlier.noise_state),
        is_root=earlier.root_reason is not None,
    )
    surveyor = replace(surveyor, known=settings.saved_levels)
    with graph.metered("Surveying", partitions) as topic:
        found = graph.computed(surveyor.started(table, partitions, topic))
    survey = found.survey(surveyor.selection)
    kept = {
        name: survey.levels[name].union(labels)
        for name, labels in features.levels.items()
        if spec.prior.has_fixed_size or not survey.levels[name]
    }
    return features.extended(replace(survey, levels={**survey.levels, **kept}))
