"""Everything that a fit produces, as plain values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from blr_dask.arrays.block import Floats
from blr_dask.execution.plan import Cuts
from blr_dask.families import Family
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.model_spec import ModelSpec
from blr_dask.per import GroupModels
from blr_dask.rows.counts import Ranges, RowCounts
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.rows.series import FutureRows, LiveSeries
from blr_dask.rows.split import Split
from blr_dask.solvers.posterior import Posterior
from blr_dask.sources import Request, Table, Traits
from blr_dask.statistics.statistic import Statistic


@dataclass(frozen=True)
class Inventory:
    """The stored rows that a fit was given.

    `files` maps each file's location to its name. `spans` has the key of each span, in order, with its
    extent along the holdout's column; it is empty unless a job fitted the model. `cache_keys` name the saved
    statistics that an update can use, which belong to one `generation`.
    """

    files: Mapping[str, str]
    cuts: Cuts
    spans: Mapping[str, Sequence[float] | None] = field(default_factory=dict)
    generation: str | None = None
    cache_keys: Sequence[str] = ()


@dataclass(frozen=True)
class Placement:
    """The rows as they were when the knots, the centres and the noise function were placed.

    `noise_levels` are each target's mean squared whitened residual. `has_lost_rows` says that rows have since
    been corrected, or have left the source.
    """

    ranges: Ranges
    noise_levels: Sequence[float]
    has_lost_rows: bool = False


@dataclass(frozen=True, kw_only=True)
class Fitted:
    """A fitted model. The sequences have one entry for each target, on the transformed scale.

    `spec` has ordinary terms only, with (row, column) variables expanded. `centres` are typical values of
    the targets. `traits` are those of the source's columns, and `dates` names the numbers that count days
    since 1970. `qr_reason` says why the square-root form was taken. `sketches` are the calibrated
    distributions of the standardised error, and `smearing_sketches` give a transformed target its mean.
    `unwhitened` is the statistic of the rows as they are, where the noise whitens them and the format kept it.
    `notes` tell what a search chose, and `chosen_terms` are the places of its terms among the spec's features.
    Under `rejoin`, `model_without_holdout` is the one that is evaluated.
    With `per`, `groups` takes the place of `statistics` and `posteriors`, which are empty.
    """

    spec: ModelSpec
    features: FeatureMap
    noise_state: State
    centres: Floats
    statistics: Sequence[Statistic]
    posteriors: Sequence[Posterior]
    counts: RowCounts
    split: Split
    traits: Mapping[str, Traits]
    dates: tuple[str, ...]
    inventory: Inventory
    placement: Placement
    qr_reason: str | None
    warnings: Sequence[str]
    unwhitened: Statistic | None = None
    sketches: Floats | None = None
    smearing_sketches: Floats | None = None
    live_series: LiveSeries | None = None
    notes: Sequence[str] = ()
    chosen_keys: Sequence[str] = ()  # those of `family` and `transform` that a search gave a value
    chosen_terms: Sequence[int] = ()
    has_student_intervals: bool = True  # where the noise variance has few degrees of freedom
    has_floors: bool = True  # for the predictions of a transformed target
    model_without_holdout: "Fitted | None" = None
    groups: GroupModels | None = None

    def opened(self, source: Any, request: Request) -> Table:
        """Other rows to predict. A derived value that cannot be computed for one counts as missing."""
        if isinstance(source, FutureRows):
            return with_given(self.spec, source.columns[0]).opened(source.table, request, lenient=True)
        return self.spec.opened(source, request, self.traits, lenient=True)

    def scoring_pipeline(self, columns: Request) -> RowPipeline:
        """The pipeline for rows to score. They may break a family or a transform that the job did not ask for."""
        return replace(self.spec.pipeline(columns), tolerates_targets=bool(self.chosen_keys))

    @property
    def has_median(self) -> bool:
        """Whether predictions have a median. The job alone decides it, so an output keeps its variables."""
        return bool(self.spec.transform) and "transform" not in self.chosen_keys

    def floor(self, target: str) -> float:
        """The least prediction of a transformed target: 0 under `log1p`, if no fitted row was negative."""
        has_floor = self.has_floors and self.spec.transform == "log1p" and self.counts.ranges[target][0] >= 0
        return 0.0 if has_floor else -np.inf

    @property
    def families(self) -> list[Family]:
        """Each target's family, with the shapes that the fit estimated."""
        shapes = self.noise_state.get("shapes") or [{}] * len(self.spec.target)
        return [self.spec.likelihood.having(each) for each in shapes]

    @property
    def mean_correction(self) -> Floats | None:
        """The weights (targets, features) of what the mean needs added on the scale of η, if it needs anything."""
        return self.noise_state.get("mean_correction", {}).get("weights")

    @cached_property
    def residual_dof(self) -> Floats:
        """The degrees of freedom of the noise variance, (targets, groups or 1). They are infinite if it is known."""
        if self.groups:
            found = self.groups.posteriors
            spare = found.rows - np.nan_to_num(found.effective_dof.T, nan=1.0)
        else:
            spare = np.array([[self.counts.rows - each.figures["effective_dof"]] for each in self.posteriors])
        is_known = self.spec.working_noise.known_variance is not None
        return np.full(spare.shape, np.inf) if is_known else np.maximum(spare, 1.0)

    def inference_dof(self, target: int) -> float:
        """The degrees of freedom of the t and F statistics of a model without `per`."""
        sandwich = self.posteriors[target].sandwich
        return sandwich.dof if sandwich else float(self.residual_dof[target, 0])

    @property
    def target_shifts(self) -> Floats:
        """What was taken from each target before it was accumulated."""
        return self.centres * self.features.intercept

    def calendar(self, column: str) -> str | None:
        """The calendar of a column of dates, unless that is the Gregorian one."""
        return self.traits[column].calendar if column in self.traits else None

    @property
    def cache_keys(self) -> list[str]:
        """The saved statistics that an update of this model can use."""
        other = self.model_without_holdout
        return [*self.inventory.cache_keys, *(other.cache_keys if other else ())]


def with_given(spec: ModelSpec, column: str) -> ModelSpec:
    """The spec for rows that bring this column, even if the job derives it."""
    derive = {name: expression for name, expression in (spec.derive or {}).items() if name != column}
    return spec.model_copy(update={"derive": derive or None})
