"""Each term's share of the fitted function, on a grid of its inputs, from the model alone."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.map import FeatureMap, distinct
from blr_dask.features.readings import Reading, Share, by_basis, by_term, by_view, shares
from blr_dask.fitted import Fitted
from blr_dask.model.drift_effects import drift_effects
from blr_dask.model.grids import Axis, even_axes, grid_block, grids, plot_axes
from blr_dask.noise.learned import LogVariance
from blr_dask.prediction.term_effects import Moments, row_moments
from blr_dask.solvers.covariance import Covariance
from blr_dask.solvers.posterior import Posterior

_PLOTTED_SERIES = 8
_TAKEN = ("target", "effect_mean", "effect_std", "missing_mean", "missing_std")


@dataclass(frozen=True)
class _Split:
    """One target's `shares` of its mean and then of a root of its covariance, to centre on the features' `means`.

    Without a `posterior` there is no band. A share that is its reading's own needs no root.
    """

    shares: Iterable[Share]
    means: Floats
    posterior: Posterior | None = None

    def evaluated(self, share: Share, block: Block) -> Floats:
        """The mean and the deviation of a share in these rows: (2, rows)."""
        with np.errstate(all="ignore"):
            design = share.design(share.reading.features.encoded(block))
        means = self.means[share.columns]
        result = np.full((2, block.rows), np.nan)
        result[0] = design @ share.weights[:, 0] - means @ share.weights[:, 0]
        if self.posterior and share.is_own:
            units = sparse.eye_array(len(self.means), format="csr")[share.columns]
            result[1] = np.sqrt(self.posterior.variances(design @ units, means @ units))
        elif self.posterior:
            result[1] = np.sqrt(Covariance(share.weights[:, 1:]).variances(design, means))
        return result


_Splitter = Callable[[Sequence[Reading]], Iterator[_Split]]


def _mean_splits(fitted: Fitted, readings: Sequence[Reading], *, by_rows: bool) -> Iterator[_Split]:
    """They are centred on the rows as they are if `by_rows`, and else as the fit weighted them."""
    overlaps = any(each.is_part_of(other) for each in readings for other in readings)
    for target, posterior in enumerate(fitted.posteriors):
        moments = row_moments(fitted, target)
        centre = moments if by_rows else Moments(fitted, fitted.statistics[target])
        weights = np.column_stack([posterior.mean, posterior.root()]) if overlaps else posterior.mean[:, None]
        parts = shares(readings, weights, moments.gram, moments.rows)
        yield _Split(parts, centre.means * fitted.features.intercept, posterior)


def _noise_splits(noise: LogVariance, readings: Sequence[Reading]) -> Iterator[_Split]:
    """The model keeps only these weights, so there is no band, and no mean over rows to centre on."""
    for weights in noise.weights:
        yield _Split(shares(readings, weights[:, None], None, 0), np.zeros(len(weights)))


class _Table:
    """One grid of a reading, and its values for each target so far. A curve has a last row for a missing input."""

    def __init__(self, title: str, reading: Reading, axes: Sequence[Axis]) -> None:
        self.title = title
        self.axes = axes
        self.block = grid_block(axes)
        self.has_gap = len(axes) == 1 and axes[0].labels is None and bool(reading.bases[0].missing)
        if self.has_gap:
            self.block = Block.joined([self.block, Block(1, {axes[0].column: np.array([np.nan])})])
        self.values: list[Floats] = []
        self.attributes: dict[str, str] = {}

    def add(self, split: _Split, share: Share) -> None:
        try:
            self.values.append(split.evaluated(share, self.block))
        except BlrError as error:  # a custom function need not be defined between the training rows
            self.values.append(np.full((2, self.block.rows), np.nan))
            self.attributes["error"] = str(error)

    def dataset(self, targets: Sequence[str], of: str) -> xr.Dataset:
        mean, std = np.stack(self.values, axis=1)
        grid = np.s_[:, : self.block.rows - self.has_gap]
        if of != "mean":
            mean = mean - mean[grid].mean(axis=1, keepdims=True)
        names = distinct([*_TAKEN, *(each.column for each in self.axes)])[len(_TAKEN) :]
        labels: dict[str, Any] = {"target": np.array(targets, object)}
        sizes = {"target": len(targets)}
        for name, axis in zip(names, self.axes, strict=True):
            labels[name] = axis.coordinate(name)
            if not axis.held:
                sizes[name] = len(axis.points)
            if axis.rows is not None:
                labels[f"rows along {name}"] = (name, axis.rows)
        variables = {}
        for figure, values in {"mean": mean, "std": std}.items():
            variables[f"effect_{figure}"] = (tuple(sizes), values[grid].reshape(*sizes.values()))
            if self.has_gap:
                variables[f"missing_{figure}"] = (("target",), values[:, -1])
        return xr.Dataset(variables, labels, {**self.attributes, "of": of})


def _fill(tables: Mapping[str, Sequence[_Table]], splits: Iterable[_Split]) -> None:
    """Add each target's values to the tables, which are listed by their readings' names."""
    for split in splits:
        for share in split.shares:
            for table in tables.get(share.reading.name, ()):
                table.add(split, share)


def _functions(fitted: Fitted, *, by_rows: bool) -> Iterator[tuple[str, str, FeatureMap, _Splitter]]:
    """The mean, and the log variance if it was learned: what each is of, its labels' prefix, map and splitter."""
    yield "mean", "", fitted.features, partial(_mean_splits, fitted, by_rows=by_rows)
    noise = fitted.spec.noise.variances(fitted.noise_state)
    if isinstance(noise, LogVariance):
        yield "log variance", "noise: ", noise.features, partial(_noise_splits, noise)


def effects(fitted: Fitted) -> dict[str, xr.Dataset]:
    """The effect of each term as it was written. The attribute `of` is "mean", or the noise's "log variance"."""
    found = []
    for of, prefix, features, split in _functions(fitted, by_rows=False):
        readings = by_basis(features)
        tables = defaultdict(list)
        for reading in readings:
            label = prefix + reading.bases[0].label
            for along, axes in grids(even_axes(fitted, reading)):
                tables[reading.name].append(
                    _Table(f"{label} along {along.column}" if along else label, reading, axes)
                )
        _fill(tables, split(readings))
        found += [
            (table.title, table.dataset(fitted.spec.target, of)) for each in tables.values() for table in each
        ]
    found += drift_effects(fitted).items()
    return dict(zip(distinct(title for title, _ in found), (each for _, each in found), strict=True))


def grouped_effects(fitted: Fitted, wanted: Collection[str] | None = None) -> dict[str, list[xr.Dataset]]:
    """What to plot for each of `terms`, or for the `wanted` ones, and for the noise's terms, as `noise: x`.

    A term has one dataset, with the attribute `title`; but one for each cycle of its inputs, and for each input
    if it has over two. The coordinate `rows along x` is the share of the training rows at each point.
    """
    found = {
        name: [each.assign_attrs(title=name)]
        for name, each in drift_effects(fitted, _PLOTTED_SERIES, wanted).items()
    }
    moments = row_moments(fitted, 0)
    for of, prefix, features, split in _functions(fitted, by_rows=True):
        readings = by_view(features)
        terms = {prefix + name: each for name, each in by_term(readings).items()}
        terms = {name: each for name, each in terms.items() if wanted is None or name in wanted}
        tables = {
            reading.name: [
                _Table(_title(name, along, axes), reading, axes)
                for along, axes in grids(plot_axes(fitted, reading, moments))
            ]
            for name, group in terms.items()
            for reading in group
        }
        if tables:
            _fill(tables, split(readings))
        for name, group in terms.items():
            found[name] = [
                table.dataset(fitted.spec.target, of).assign_attrs(title=table.title)
                for reading in group
                for table in tables[reading.name]
            ]
    return found


def _title(term: str, along: Axis | None, axes: Sequence[Axis]) -> str:
    periods = [f"{axis.period:g}{'D' if axis.is_date else ''}" for axis in axes if axis.period]
    title = f"{term}, every {' and '.join(periods)}" if periods else term
    return f"{title} along {along.column}" if along else title
