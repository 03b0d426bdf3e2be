"""The pass that adds up each group's rows, and the totals' moments that follow from its sums.

A total is Σ cₙtₙ. Its mean adds over the rows. Its variance has two parts, each in a module of its own:
`model_variance`, since the rows share the weights' error, and `noise_variance`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from blr_dask.arrays.block import Block, Flags, Floats, Integers
from blr_dask.arrays.keyed import KeyedSums
from blr_dask.execution import plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.families.lognormal import covariance_series
from blr_dask.fitted import Fitted
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.losses import BATCH_ROWS
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import Scorer, Scores
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals.groups import TotalGroups, total_request
from blr_dask.prediction.totals.model_variance import FeatureSums
from blr_dask.prediction.totals.noise_variance import NoiseAdder, NoiseSums
from blr_dask.prediction.totals.shares import RowShares
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import regrouped

if TYPE_CHECKING:
    from blr_dask.noise.series import SeriesTracker

_COUNTS = ("rows", "weights", "negative", "exposure")
_MOMENTS = ("value", "squares", "own_variance", "model_variance")
_ORDERS = 5  # terms of the series for the covariance of correlated lognormals


@dataclass(frozen=True)
class GroupTotals:
    """The `groups` that have rows, and for each its `rows`, the sum of its `weights` and how many are `negative`.

    `exposure` is summed like the target. The moments are (targets, groups). `own_variance` is what `variance`
    would be if rows shared no error, and `squares` is the sum of the squares of the values' terms.
    """

    groups: Integers
    rows: Floats
    weights: Floats
    negative: Floats
    exposure: Floats
    value: Floats
    squares: Floats
    own_variance: Floats
    model_variance: Floats
    variance: Floats
    outcome: Outcome


@dataclass(frozen=True)
class _GroupSums:
    """What a run of rows adds to each group: its _COUNTS, its _MOMENTS for each target, and its variance's parts."""

    counts: KeyedSums
    moments: KeyedSums
    noise: NoiseSums
    features: FeatureSums
    outcome: Outcome

    @staticmethod
    def empty(targets: int) -> "_GroupSums":
        return _GroupSums(
            counts=KeyedSums.empty(len(_COUNTS)),
            moments=KeyedSums.empty(len(_MOMENTS) * targets),
            noise=NoiseSums(KeyedSums.empty(targets)),
            features=FeatureSums(),
            outcome=Outcome(),
        )


class _GroupAdder:
    """What a worker needs for the pass. It totals the predictions, or else the kept rows' residuals."""

    def __init__(
        self, fitted: Fitted, rows: RowSet, groups: TotalGroups, settings: TotalSettings, of_residuals: bool
    ) -> None:
        spec = fitted.spec
        self._scorer = Scorer(fitted)
        self._distribution = Distribution(_untransformed(fitted) if of_residuals else fitted)
        self._pipeline = rows.pipeline
        self._groups = groups
        self._weight = settings.weight
        self._of_residuals = of_residuals
        self._stride = spec.noise.stride
        self._orders = _ORDERS if spec.transform and spec.noise.is_correlated and not of_residuals else 1
        self._models = fitted.groups
        # As in a map's mean under `per`: no two rows of a total have the same model, so their variances add.
        self._are_independent = bool(self._models) and set(rows.table.sizes) <= {*settings.by, *spec.per}
        self._noise = NoiseAdder(fitted, rows.table, settings.by, self._are_independent)

    def __call__(self, part: PartitionInput) -> _GroupSums:
        tracker = self._noise.tracker()
        sums = _GroupSums.empty(len(self._scorer.targets))
        chains = []
        for batch in self._batches(part, tracker):
            own = self._of_batch(batch, tracker)
            sums = self.merge(sums, own)
            chains.append(own.noise.chains)
        if tracker is None:
            return sums
        return replace(sums, noise=self._noise.linked(sums.noise.variances, chains, tracker.boundary()))

    def merge(self, left: _GroupSums, right: _GroupSums) -> _GroupSums:
        """The sums of two adjacent runs of rows."""
        return _GroupSums(
            counts=left.counts + right.counts,
            moments=left.moments + right.moments,
            noise=self._noise.merge(left.noise, right.noise),
            features=left.features + right.features,
            outcome=left.outcome + right.outcome,
        )

    def _batches(self, part: PartitionInput, tracker: "SeriesTracker | None") -> Iterator[Block]:
        """The partition's rows, in runs that take little memory and split no block of the noise."""
        mark = tracker.marked if tracker else lambda block: block
        if self._of_residuals:
            blocks = self._pipeline.kept(part, RowCounts(), mark)
        else:
            blocks = map(mark, regrouped(self._pipeline.checked(part), self._stride))
        length = BATCH_ROWS // self._stride * self._stride
        for block in blocks:
            cuts = np.flatnonzero(np.diff(block.positions // length)) + 1
            for start, stop in zip([0, *cuts], [*cuts, block.rows], strict=True):
                batch = replace(block[start:stop], notes=block.notes)
                if self._models:
                    batch = _keeping(batch, ~self._models.masks(batch))
                if batch.rows:
                    yield batch

    @np.errstate(over="ignore", invalid="ignore")
    def _of_batch(self, block: Block, tracker: "SeriesTracker | None") -> _GroupSums:
        groups = self._groups(block)
        weights = block.numbers[self._weight] if self._weight else np.ones(block.rows)
        matters = weights != 0
        exposure = np.where(matters, weights * self._distribution.exposure(block), 0.0)
        counts = KeyedSums.of(groups, np.column_stack([np.ones(block.rows), weights, weights < 0, exposure]))
        if not matters.any():
            return replace(_GroupSums.empty(len(self._scorer.targets)), counts=counts)
        block = _keeping(block, matters)
        groups = groups[matters]
        weights = weights[matters]
        scores = self._scorer(block)
        shares = self._shares(block, scores, weights)
        if self._are_independent:
            features = FeatureSums()
            model_variance = shares.known**2 * scores.model_variance
        else:
            features = FeatureSums.of(self._scorer.features, self._models, block, groups, shares)
            model_variance = np.zeros(shares.value.shape)
        moments = np.vstack([shares.value, shares.value**2, shares.variance, model_variance])
        lacking = np.isnan(weights) | ~self._scorer.is_complete(block)
        return _GroupSums(
            counts=counts,
            moments=KeyedSums.of(groups, moments.T),
            noise=self._noise.of_batch(block, groups, shares.noise, tracker),
            features=features,
            outcome=replace(scores.outcome, incomplete=int(np.count_nonzero(lacking))),
        )

    def _shares(self, block: Block, scores: Scores, weights: Floats) -> RowShares:
        orders = covariance_series(scores.noise_variance, self._orders)
        shares = RowShares.of(self._distribution(scores, block), weights, orders)
        if not self._of_residuals:
            return shares
        return replace(shares, value=weights * self._distribution.observed(block) - shares.value)


def _untransformed(fitted: Fitted) -> Fitted:
    """The model of the transformed targets themselves, on whose scale residuals are totalled."""
    if not fitted.spec.transform:
        return fitted
    state = {**fitted.noise_state, "mean_correction": {}}
    return replace(fitted, spec=fitted.spec.model_copy(update={"transform": None}), noise_state=state)


def _keeping(block: Block, wanted: Flags) -> Block:
    """The wanted rows, with the reader's warnings."""
    return replace(block.where(wanted), notes=block.notes)


def add_up(
    fitted: Fitted, rows: RowSet, groups: TotalGroups, settings: TotalSettings, *, of_residuals: bool
) -> GroupTotals:
    """One pass: the totals of every row's prediction, or of the kept rows' residuals, after any transform."""
    rows = replace(rows, partitions=plan.aligned(rows.partitions, fitted.spec.noise.stride))
    adder = _GroupAdder(fitted, rows, groups, settings, of_residuals)
    sums: _GroupSums = rows.reduced("Totalling", adder, adder.merge, total_request(settings, rows.table))
    present = sums.counts.groups
    moments = dict(zip(_MOMENTS, np.split(sums.moments.columns(present), len(_MOMENTS)), strict=True))
    model_variance = moments["model_variance"]
    for target, own in enumerate(model_variance):
        own += sums.features.variances(fitted, target, present)
    model_variance[np.isnan(moments["value"])] = np.nan
    return GroupTotals(
        groups=present,
        variance=model_variance + np.maximum(sums.noise.variances.columns(present), 0.0),
        outcome=sums.outcome,
        **dict(zip(_COUNTS, sums.counts.values.T, strict=True)),
        **moments,
    )
