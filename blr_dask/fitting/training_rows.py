"""The rows that a fit is given: the source opened, cut into partitions, and split from its holdout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blr_dask import times
from blr_dask.changes.recording import recorded
from blr_dask.errors import BlrError
from blr_dask.execution import plan
from blr_dask.execution.memory import Limits, Projection
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.map import FeatureMap
from blr_dask.fitted import Fitted, Inventory
from blr_dask.fitting.time_scan import Extents, scanned
from blr_dask.model_spec import ModelSpec
from blr_dask.noise.base import Shape
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.split import Folds, Periods, Split
from blr_dask.rows.timeline import Timeline
from blr_dask.sources import Request, Table

_TIME_SHARE = 0.5  # a holdout by time has the draws below this; any share would do


@dataclass(frozen=True)
class OpenedSource:
    """An opened source, with the `spec` that its (row, column) variables expand, and the columns to read."""

    spec: ModelSpec
    table: Table
    request: Request

    @staticmethod
    def opened(
        source: Any, spec: ModelSpec, earlier: Fitted | None = None, more: Request | None = None
    ) -> "OpenedSource":
        """Refuses a source that has changed its shape since the `earlier` fit, or whose chunks cannot be read."""
        table = spec.opened(
            source, spec.training_request() | (more or Request()), earlier.traits if earlier else None
        )
        spec = spec.expanded(table.matrices)
        if earlier and spec.request() != earlier.spec.request():
            raise BlrError("A two-dimensional variable has changed its columns since the fit. Run `blr fit`.")
        opened = OpenedSource(spec, table, spec.training_request() | (more or Request()))
        spec.noise.check(table.sizes)
        Projection.of_reading(opened.read_bytes).refuse_beyond(Limits.here())
        return opened

    @property
    def shape(self) -> Shape:
        """What a noise model may know of the source."""
        table = self.table
        return Shape(table.sizes, tuple(name for name in table.sizes if table.kinds.get(name) == "date"))

    @property
    def read_bytes(self) -> int:
        """The most memory that reading one partition needs."""
        return max(file.read_bytes(self.request) for file in self.table.files)


@dataclass(frozen=True)
class TrainingRows:
    """The `rows` to fit, and the `cuts` of the files into the pieces that the partitions are made of."""

    source: OpenedSource
    rows: RowSet
    cuts: plan.Cuts

    @property
    def split(self) -> Split:
        return self.rows.pipeline.split

    @property
    def extents(self) -> Extents:
        """Each stored span's key, with its extent if that was measured."""
        return {span.key: span.extent for span in self.rows.spans if span.key}

    def inventory(self) -> Inventory:
        return Inventory(
            {file.location: file.name for file in self.source.table.files}, self.cuts, self.extents
        )

    def holding_out(self, split: Split) -> "TrainingRows":
        """Without the rows that the split holds out. A row must have a time to be on either side of a cut."""
        rows = self.rows.within(split, split.training)
        if split.time:
            required = rows.pipeline.required | Request((split.time,))
            rows = replace(rows, pipeline=replace(rows.pipeline, required=required))
        return replace(self, rows=rows)

    def until(self, time: str, cut: float) -> "TrainingRows":
        """Only the rows up to a cut in time."""
        return self.holding_out(Split(_TIME_SHARE, time=time, cut=cut))

    def periods(self, time: str, edges: Sequence[float], pipeline: RowPipeline) -> RowSet:
        """The rows past the first of some edges in time, as this pipeline reads them, in folds by period."""
        split = Split(_TIME_SHARE, time=time, cut=edges[0])
        rows = replace(self.rows, pipeline=replace(pipeline, folds=Periods(time, tuple(edges[:-1]))))
        return rows.within(split, (0.0, split.share))

    def suited_to(self, features: FeatureMap) -> "TrainingRows":
        """The same rows, in larger partitions if the statistic of these features calls for them."""
        if least_rows(features) <= plan.USUAL_ROWS or self.source.spec.chunk_rows:
            return self
        larger = all_rows(self.source, bool(self.extents), least_rows(features))
        rows = larger.rows
        if self.split.time:
            rows = scanned(rows, self.split.time, self.source.spec.target, self.extents).rows
        rows = rows.within(self.split, self.split.training)
        return replace(larger, rows=replace(rows, pipeline=self.rows.pipeline))


def least_rows(features: FeatureMap) -> int:
    """The fewest rows that make a partition worth the M² numbers that it sends on."""
    work_per_row = 100 + features.slots**2 + int(features.dense.sum()) ** 2 // 16
    return 2 ** int(np.log2(np.clip(40 * features.size**2 / work_per_row, 1, 2**24)))


def all_rows(
    source: OpenedSource, is_saved: bool, least: int = 0, cuts: plan.Cuts | None = None
) -> TrainingRows:
    """Every row, in partitions of at least `least` rows that keep the earlier `cuts`."""
    spec = source.spec
    pieces = plan.plan(source.table, source.request, spec.chunk_rows, least, cuts)
    folds = Folds(spec.prior.fold_count) if spec.prior.fold_count > 1 else None
    pipeline = replace(spec.pipeline(spec.request()), folds=folds, audits_all=True)
    table = recorded(source.table, spec.training_request(), spec.target) if is_saved else source.table
    rows = RowSet(table, plan.aligned(pieces, spec.noise.stride), pipeline)
    return TrainingRows(
        source, rows.fingerprinted(source.request) if is_saved else rows, plan.cuts_of(pieces)
    )


def without_holdout(training: TrainingRows, earlier: Fitted | None = None) -> TrainingRows:
    """Less the job's holdout. One by time reads its column, but not in the spans that `earlier` fitted whole."""
    spec = training.source.spec
    holdout = spec.held
    if holdout is None:
        return training
    if holdout.time is None:
        return training.holding_out(Split(holdout.share or 0.0, holdout.groups))
    timeline = Timeline.of(training.source.table, holdout.time, "holdout", spec.timezone)
    known = earlier.inventory.spans if earlier else {}
    if holdout.last is None:
        scan = scanned(training.rows, holdout.time, spec.target, known)
        return replace(training, rows=scan.rows).until(holdout.time, timeline.after(holdout.after or 0.0))
    if earlier:
        known = {key: extent for key, extent in known.items() if extent and extent[1] <= earlier.split.cut}
    scan = scanned(training.rows, holdout.time, spec.target, known, times.span(holdout.last))
    cut = timeline.before(scan.end(timeline), holdout.last)
    return replace(training, rows=scan.rows).until(holdout.time, cut)
