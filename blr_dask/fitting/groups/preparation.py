"""What a fit under `per` knows before its pass. Import this lazily: it compiles."""

from dataclasses import dataclass, replace

from blr_dask.execution.memory import Limits
from blr_dask.fitting.groups.accumulate import GroupAccumulation
from blr_dask.fitting.groups.census import GroupCensus, census
from blr_dask.fitting.groups.layout import GroupLayout
from blr_dask.fitting.groups.noise import noise_by_group
from blr_dask.fitting.groups.passes import GroupPasses
from blr_dask.fitting.preparation import Prepared
from blr_dask.fitting.structures.by_group import ByGroup
from blr_dask.fitting.training_rows import TrainingRows
from blr_dask.storage.cache import StatisticsCache


@dataclass(frozen=True, kw_only=True)
class PreparedGroups(Prepared):
    """The preparation of a fit under `per`, with the `layout` of its groups and, on a table, their `census`."""

    layout: GroupLayout
    census: GroupCensus | None

    def accumulation(self, training: TrainingRows) -> GroupAccumulation:
        count = len(self.census.keys) if self.census else self.layout.cell_count
        structure = ByGroup(layout=self.layout, count=count, uses_qr=self.qr_reason is not None)
        # A cell is known by its row's position, so its labels are read only if something else needs them.
        pipeline = training.rows.pipeline
        spec = training.source.spec
        needed = {*self.features.levels, *self.noise.ordering, *(() if spec.is_normal else spec.per)}
        levels = tuple(
            name for name in pipeline.required.levels if name in needed or name not in self.layout.cells
        )
        pipeline = replace(pipeline, required=replace(pipeline.required, levels=levels))
        shifts = self.centres * self.features.intercept
        return GroupAccumulation(
            self.features, spec.target, shifts, pipeline, structure, room=Limits.here().worker
        )

    def passes(self, training: TrainingRows, cache: StatisticsCache | None) -> GroupPasses:
        work = self.accumulation(training)
        return GroupPasses(self.census, training.source.spec, work, training.rows, cache, self.qr_reason)

    def partitioned(self, training: TrainingRows) -> TrainingRows:
        """They were planned for the layout already."""
        return training


def by_group(prepared: Prepared, training: TrainingRows, cache: StatisticsCache | None) -> PreparedGroups:
    """The same features, for a model of each group. On a table, a pass finds the groups."""
    spec = training.source.spec
    layout = GroupLayout.of(spec, training.source.shape)
    found = None if layout.cells else census(training.rows, spec.per, cache)
    noise = noise_by_group(prepared.noise, layout)
    prepared = replace(prepared, noise=noise, surveys=prepared.surveys + bool(found))
    return PreparedGroups(**vars(prepared), layout=layout, census=found)
