"""The pass that adds up each group's rows, and the totals' moments that follow from its sums."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Block, Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.execution import plan
from blr_dask.execution.row_sets import RowSet
from blr_dask.features.novelty import novelties
from blr_dask.fitted import Fitted
from blr_dask.noise import Ar1Noise, BlockNoise
from blr_dask.noise.ar1 import axis_of
from blr_dask.noise.boundary import BoundaryRows
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.group_scoring import scorer_for
from blr_dask.prediction.losses import BATCH_ROWS
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import has_inputs, tiles
from blr_dask.prediction.settings import TotalSettings
from blr_dask.prediction.totals.correlation import Chains, within_blocks
from blr_dask.prediction.totals.groups import Groups, total_request
from blr_dask.prediction.totals.keyed import KeyedSums
from blr_dask.prediction.totals.shares import Shares, linear_shares, lognormal_shares
from blr_dask.rows.counts import RowCounts
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import regrouped
from blr_dask.sources import Table

if TYPE_CHECKING:
    from blr_dask.noise.series import SeriesTracker

MOST_FEATURE_SUMS = 50_000_000


@dataclass(frozen=True)
class Totals:
    """The `groups` that have rows, and for each its `rows`, the sum of its `weights` and how many are `negative`.

    The moments are (targets, groups). `own_variance` is what `variance` would be if rows shared no error, and
    `squares` is the sum of the squares of the values' terms.
    """

    groups: Integers
    rows: Floats
    weights: Floats
    negative: Floats
    value: Floats
    squares: Floats
    own_variance: Floats
    model_variance: Floats
    variance: Floats
    outcome: Outcome


@dataclass(frozen=True)
class _Sums:
    """By group: `counts` of rows and weights, the `moments` that add over rows, and cᵀΣe·c in `noise`.

    `known` has u, the weighted sum of features, for all targets or for each. `novel` has the same for each
    set of new weights. With `per`, a group has a u for each model of its rows.

    Under AR(1) noise, `chains` can still meet other rows, and `series` counts the steps of each series.
    """

    counts: KeyedSums
    moments: KeyedSums
    noise: KeyedSums
    known: Sequence[KeyedSums]
    novel: Sequence[KeyedSums]
    outcome: Outcome
    chains: Chains | None = None
    series: BoundaryRows | None = None


class _Adder:
    """What a worker needs for the pass. It totals the predictions, or else the kept rows' residuals."""

    def __init__(
        self, fitted: Fitted, rows: RowSet, groups: Groups, settings: TotalSettings, of_residuals: bool
    ) -> None:
        self._scorer = scorer_for(fitted)
        self._pipeline = rows.pipeline
        self._groups = groups
        self._weight = settings.weight
        self._of_residuals = of_residuals
        self._noise = fitted.spec.noise
        self._lognormal = Distribution(fitted) if fitted.spec.transform and not of_residuals else None
        self._models = fitted.groups
        rho = (
            fitted.groups.posteriors.rho
            if fitted.groups
            else fitted.noise_state.get("figures", {}).get("rho", 0)
        )
        self._rhos = _finite(np.atleast_1d(rho))  # for each model
        # As in a map's mean: no two rows of a total have the same model, so their variances add.
        self._are_apart = bool(self._models) and set(rows.table.sizes) <= {*settings.by, *fitted.spec.per}
        self._is_serial = isinstance(self._noise, Ar1Noise) and not self._are_apart
        self._axis = None
        if self._is_serial and (fitted_axis := axis_of(fitted.noise_state)):
            self._axis = _series_axis(fitted_axis.name, rows.table, settings)
            self._is_serial = self._axis is not None

    def __call__(self, part: PartitionInput) -> _Sums:
        tracker = self._tracker() if self._is_serial else None
        mark = tracker.marked if tracker else lambda block: block
        if self._of_residuals:
            blocks = self._pipeline.kept(part, RowCounts(), mark)
        else:
            blocks = map(mark, regrouped(self._pipeline.checked(part), self._noise.stride))
        sums = self._empty()
        chains = []
        for block in blocks:
            for batch in self._batches(block):
                own = self._of_batch(batch, tracker)
                sums = self._added(sums, own)
                chains.append(own.chains)
        return self._linked(sums, chains, tracker.boundary()) if tracker else sums

    def _tracker(self) -> "SeriesTracker":
        from blr_dask.noise.series import SeriesTracker  # which loads the compiler

        group_of = self._models.places if self._models and not self._axis else None
        return SeriesTracker(self._noise.ordering, self._axis, group_of)

    def merge(self, left: _Sums, right: _Sums) -> _Sums:
        """The sums of two adjacent runs of rows."""
        sums = self._added(left, right)
        if not (left.series and right.series):
            return sums
        chains = [left.chains, right.chains and right.chains.after(left.series)]
        return self._linked(sums, chains, left.series.then(right.series)[0])

    def _linked(self, sums: _Sums, parts: Sequence[Chains | None], series: BoundaryRows) -> _Sums:
        """With the AR(1) covariance between the chains of one run of rows."""
        if not any(parts):
            return replace(sums, series=series)
        chains, shared = Chains.joined([each for each in parts if each]).linked()
        chains = chains.reachable(series, np.abs(self._rhos).max())
        return replace(sums, noise=sums.noise + shared, chains=chains, series=series)

    def _added(self, left: _Sums, right: _Sums) -> _Sums:
        known = [a + b for a, b in zip(left.known, right.known, strict=True)]
        _refuse_large(known)
        return _Sums(
            counts=left.counts + right.counts,
            moments=left.moments + right.moments,
            noise=left.noise + right.noise,
            known=known,
            novel=[a + b for a, b in zip(left.novel, right.novel, strict=True)],
            outcome=left.outcome + right.outcome,
        )

    def _batches(self, block: Block) -> Iterator[Block]:
        """Runs of rows that split no block of the noise."""
        length = BATCH_ROWS // self._noise.stride * self._noise.stride
        cuts = np.flatnonzero(np.diff(block.positions // length)) + 1
        for start, stop in zip([0, *cuts], [*cuts, block.rows], strict=True):
            yield replace(block[start:stop], notes=block.notes)

    def _empty(self) -> _Sums:
        targets = len(self._scorer.targets)
        features = self._scorer.features
        copies = targets if self._lognormal else 1
        keys = np.empty((0, 2), np.int64)
        sums = sparse.csr_array((0, features.size))
        return _Sums(
            counts=KeyedSums(keys[:, :1], np.empty((0, 3))),
            moments=KeyedSums(keys[:, :1], np.empty((0, 4 * targets))),
            noise=KeyedSums(keys[:, :1], np.empty((0, targets))),
            known=[KeyedSums(keys if self._models else keys[:, :1], sums)] * copies,
            novel=[KeyedSums(keys, sparse.csr_array((0, features.size - features.intercept)))] * copies,
            outcome=Outcome(),
        )

    def _of_batch(self, block: Block, tracker: "SeriesTracker | None") -> _Sums:
        if (
            self._models
            and not (block := replace(block.where(~self._models.masks(block)), notes=block.notes)).rows
        ):
            return self._empty()
        groups = self._groups(block)
        weights = block.numbers[self._weight] if self._weight else np.ones(block.rows)
        counts = KeyedSums.of(groups, np.column_stack([np.ones(block.rows), weights, weights < 0]))
        if not (matters := weights != 0).any():
            return replace(self._empty(), counts=counts)
        block = replace(block.where(matters), notes=block.notes)
        groups = groups[matters]
        weights = weights[matters]
        scores = self._scorer(block)
        if self._lognormal:
            is_correlated = isinstance(self._noise, Ar1Noise | BlockNoise)
            shares = lognormal_shares(scores, self._lognormal, weights, is_correlated)
        elif self._of_residuals:
            observed = np.array([block.numbers[name] for name in self._scorer.targets])
            shares = linear_shares(scores, observed - scores.mean, weights)
        else:
            shares = linear_shares(scores, scores.mean, weights)
        with np.errstate(over="ignore"):
            apart = (
                shares.known**2 * scores.model_variance if self._are_apart else np.zeros(scores.mean.shape)
            )
            moments = np.vstack([shares.value, shares.value**2, weights**2 * scores.variance, apart])
        noise, chains = self._noise_sums(block, groups, shares.noise, tracker)
        known, novel = self._feature_sums(block, groups, shares)
        lacking = np.isnan(weights) | ~self._scorer.is_complete(block)
        return _Sums(
            counts=counts,
            moments=KeyedSums.of(groups, moments.T),
            noise=noise,
            known=known,
            novel=novel,
            outcome=replace(scores.outcome, incomplete=int(np.count_nonzero(lacking))),
            chains=chains,
        )

    def _noise_sums(
        self, block: Block, groups: Integers, noise: Floats, tracker: "SeriesTracker | None"
    ) -> tuple[KeyedSums, Chains | None]:
        with np.errstate(over="ignore"):
            own = KeyedSums.of(groups, (noise**2).sum(axis=0).T)
        amplitudes = _finite(noise).transpose(2, 0, 1)
        if isinstance(self._noise, BlockNoise):
            return own + within_blocks(self._noise.covariance, groups, block.positions, amplitudes), None
        if tracker is None:
            return own, None
        places = self._models.places(block) if self._models else np.zeros(block.rows, int)
        rows = Chains.of(groups, *tracker.located(block.positions), self._rhos[places], amplitudes)
        for name in self._noise.ordering:  # a row without a series is in none
            rows = rows[block.levels[name].codes >= 0]
        chains, shared = rows.linked()
        return own + shared, chains

    def _feature_sums(
        self, block: Block, groups: Integers, shares: Shares
    ) -> tuple[list[KeyedSums], list[KeyedSums]]:
        features = self._scorer.features
        empty = self._empty()
        if self._are_apart:
            return list(empty.known), list(empty.novel)
        whole = has_inputs(features, block)
        block = block.where(whole)
        groups = groups[whole]
        owners = np.column_stack([groups, self._models.places(block)]) if self._models else groups
        encoded = features.encoded(block)
        known = [empty.known]
        novel = [empty.novel]
        factors = _finite(shares.known[:, whole])
        for rows, tile in tiles(features, encoded):
            matrix = tile.matrix()
            known.append([KeyedSums.of(owners[rows], matrix, each[rows]) for each in factors])
            _refuse_large([each for sums in known for each in sums])
        factors = _finite(shares.novel[:, whole])
        for novelty in novelties(features, encoded):
            names = np.empty(len(novelty.rows), np.int64)
            for key, members in novelty.members(block).items():
                names[members] = _hashed((novelty.label, key))
            keys = np.column_stack([groups[novelty.rows], names])
            novel.append([KeyedSums.of(keys, novelty.features, each[novelty.rows]) for each in factors])
        return [*map(KeyedSums.joined, zip(*known, strict=True))], [
            *map(KeyedSums.joined, zip(*novel, strict=True))
        ]


def _series_axis(name: str, table: Table, settings: TotalSettings) -> Axis | None:
    """The fit's dimension of time in the rows to total. None if no total has two rows of one series."""
    if name in table.sizes:
        return None if name in settings.by else Axis.of(table.sizes, name)
    if len(table.sizes) > 1 or name in settings.by:
        return None
    raise BlrError(
        f"The noise is correlated along the dimension {name!r} of a grid, and these rows are a table, so their "
        "series cannot be told. Total a dataset that has that dimension."
    )


def _finite(factors: Floats) -> Floats:
    """A row without a prediction spoils its own group through the moments, and must reach no other."""
    return np.where(np.isfinite(factors), factors, 0.0)


def _hashed(name: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(name).encode(), digest_size=8).digest(), signed=True)


def _refuse_large(known: Sequence[KeyedSums]) -> None:
    if sum(each.values.nnz for each in known) > MOST_FEATURE_SUMS:
        raise BlrError(
            f"The groups and the features that each one uses make more than {MOST_FEATURE_SUMS:,} sums, which "
            "is the limit. Total by fewer or coarser columns, or a part of the rows at a time."
        )


def add_up(
    fitted: Fitted, rows: RowSet, groups: Groups, settings: TotalSettings, *, of_residuals: bool
) -> Totals:
    """One pass: the totals of every row's prediction, or of the kept rows' residuals on the model's scale."""
    noise = fitted.spec.noise
    rows = replace(rows, partitions=plan.aligned(rows.partitions, noise.stride))
    adder = _Adder(fitted, rows, groups, settings, of_residuals)
    sums: _Sums = rows.reduced("Totalling", adder, adder.merge, total_request(settings, rows.table))
    present = sums.counts.groups

    def by_group(keyed: KeyedSums, values: Floats) -> Floats:
        return np.bincount(np.searchsorted(present, keyed.groups), values, len(present)).astype(float)

    moments = np.array([by_group(sums.moments, each) for each in sums.moments.values.T])
    value, squares, own_variance, model_variance = np.split(moments, 4)
    if fitted.groups:
        for target, own in enumerate(model_variance):
            known = sums.known[target % len(sums.known)]
            own += by_group(known, fitted.groups.posteriors.variances(target, known.keys[:, 1], known.values))
    for target, posterior in enumerate(fitted.posteriors):
        known, novel = (each[target % len(each)] for each in (sums.known, sums.novel))
        if len(known.keys):
            model_variance[target] = by_group(known, posterior.variances(known.values))
        if posterior.level_prior and len(novel.keys):
            spread = novel.values @ posterior.level_prior.factor
            model_variance[target] += by_group(novel, spread.power(2).sum(axis=1))
    model_variance[np.isnan(value)] = np.nan
    noise_variance = np.array([by_group(sums.noise, each) for each in sums.noise.values.T])
    counted, weights, negative = sums.counts.values.T
    return Totals(
        groups=present,
        rows=counted,
        weights=weights,
        negative=negative,
        value=value,
        squares=squares,
        own_variance=own_variance,
        model_variance=model_variance,
        variance=model_variance + np.maximum(noise_variance, 0.0),
        outcome=sums.outcome,
    )
