"""Everything that a fit produces, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from blr_dask.core.block import Floats
from blr_dask.core.solve.posterior import Posterior
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.engine.dask.plan import Cuts
from blr_dask.engine.model_spec import ModelSpec
from blr_dask.errors import BlrError
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.rows.counts import Ranges, RowCounts
from blr_dask.sources import Request, Table, open_table


@dataclass(frozen=True)
class Fitted:
    """The sequences have one entry for each target.

    `spec` has its (row, column) variables expanded. `centres` are typical values of the targets.
    `ranges` are those of the last full fit, and `files` maps each training file's location to its name.
    `root_reason` says why the square-root form was taken; `sketches` hold the calibration.
    `dates` names the columns whose numbers are days since 1970.
    """

    spec: ModelSpec
    features: FeatureMap
    noise_state: State
    centres: Floats
    statistics: Sequence[Statistic]
    posteriors: Sequence[Posterior]
    counts: RowCounts
    ranges: Ranges
    cuts: Cuts
    files: Mapping[str, str]
    root_reason: str | None
    warnings: Sequence[str]
    generation: str | None = None
    sketches: Floats | None = None
    dates: tuple[str, ...] = ()

    def opened(self, source: Any, request: Request) -> Table:
        """Other rows for this model."""
        table = open_table(source, request, self.spec.read, anchor=self.spec.target)
        if not table.rows:
            raise BlrError("The source has no rows. Check the path, and that the table has been written.")
        self.refuse_other_kinds(table, request)
        return table

    def refuse_other_kinds(self, table: Table, request: Request) -> None:
        """A spreadsheet's serial numbers, say, would pass for days since 1970."""
        for name in self.spec.request().numbers:
            is_date = table.kinds.get(name) == "date"
            if name in request.numbers and is_date != (name in self.dates):
                then, now = ("numbers", "dates") if is_date else ("dates", "no dates")
                raise BlrError(f"Column {name!r} held {then} in the fit, and holds {now} here. Convert it.")

    @property
    def target_shifts(self) -> Floats:
        return self.centres * self.features.intercept
