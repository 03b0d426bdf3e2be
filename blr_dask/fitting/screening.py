"""The pass in which `auto` screens large factors on all the rows to be fitted, on the scale of its search."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from blr_dask import auto
from blr_dask.arrays.block import Block, Floats
from blr_dask.arrays.keyed import added_by_key
from blr_dask.auto.cell_sums import Sums, Work
from blr_dask.fitting.auto_sample import AutoSample, row_weights
from blr_dask.fitting.family_choice import FamilyChoice
from blr_dask.fitting.sample_fit import SampleFit
from blr_dask.model_spec import ModelSpec
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.transform import Transform


@dataclass(frozen=True)
class _Screening:
    """The `work` on a partition. Its targets take a chosen `transform`, or are the working response of a `fit`."""

    work: Work
    pipeline: RowPipeline
    spec: ModelSpec
    transform: Transform | None
    fit: SampleFit | None

    def __call__(self, part: PartitionInput) -> Sums:
        sums: Sums = {}
        for block in self.pipeline.kept(part, RowCounts()):
            sums = added_by_key(sums, self.work(block, *self._responses(block)))
        return sums

    def _responses(self, block: Block) -> tuple[Mapping[str, Floats], Floats]:
        if self.fit:
            return self.fit.working_response(block)
        numbers = (self.transform.applied(block) if self.transform else block).numbers
        weights = row_weights(self.spec, block)
        targets = {name: numbers[name] for name in self.spec.target}
        return targets, np.ones(block.rows) if weights is None else weights


def all_rows(sample: AutoSample, spec: ModelSpec, family: FamilyChoice) -> auto.AllRows | None:
    """The rows to screen for the `spec` as chosen so far. None if its fit could not eliminate a large factor."""
    if (
        not spec.prior.can_eliminate
        or spec.solver == "qr"
        or spec.noise.is_correlated
        or spec.per
        or spec.drifts
    ):
        return None
    rows = sample.rows
    transform = spec.target_transform if "transform" in family.keys else None

    def summed(work: Work) -> Sums:
        screening = _Screening(work, rows.pipeline, sample.written, transform, family.fit)
        return rows.reduced("Screening", screening, added_by_key)

    return auto.AllRows(
        summed if sample.block.rows < sample.count else None,
        is_forecast=bool(spec.held and spec.held.time),
        has_robust_errors=spec.standard_errors != "model",
        is_reweighted=bool(spec.noise.terms) or not spec.is_normal,
    )
