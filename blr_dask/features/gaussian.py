"""Gaussian bumps: exp(−‖a − μ‖² / 2s²)."""

import warnings
from typing import Literal, Self

import numpy as np
from pydantic import model_validator
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.features.base import ColumnTerm, Size, State, Survey, stacked
from blr_dask.features.basis import Basis, Index
from blr_dask.spec import Array, Positive


class GaussianBasis(Basis):
    """A bump at each of the `centres` (size, columns)."""

    is_smoother = True

    def __init__(self, columns: tuple[str, ...], centres: Floats, widths: Floats) -> None:
        self.label = f"gaussian({','.join(columns)})"
        self.numbers = columns
        self.size = len(centres)
        self.centres = np.ascontiguousarray(centres)
        self.scales = 1 / widths

    def fill(self, block: Block, value: Floats, index: Index) -> None:
        from blr_dask.features.gaussian_loop import fill_bumps

        fill_bumps(stacked(block, self.numbers), self.centres, self.scales, value)


class CentredTerm(ColumnTerm):
    """A term whose features sit at `centers`, or at `size` places that the data suggests."""

    centers: Array | None = None
    size: Size | None = None
    width: Positive | None = None

    @model_validator(mode="after")
    def _is_placed_once(self) -> Self:
        if self.centers is None and self.size is None:
            raise ValueError("give `centers` or `size`.")
        if self.centers is not None and self.size not in (None, count := len(np.atleast_1d(self.centers))):
            raise ValueError(f"size is {self.size}, but there are {count} centers. Give one of the two.")
        return self

    @property
    def needs_survey(self) -> bool:
        return self.centers is None or self.width is None


def spacing(points: Floats) -> float:
    """The mean distance from each distinct point (points, columns) to its nearest neighbour; 1 if alone."""
    points = np.unique(points, axis=0)
    return float(KDTree(points).query(points, k=2)[0][:, 1].mean()) if len(points) > 1 else 1.0


def evenly(low: float, high: float, count: int) -> Floats:
    """Evenly spaced points from end to end, or a single one in the middle."""
    return np.linspace(low, high, count) if count > 1 else np.array([(low + high) / 2])


class Gaussian(CentredTerm):
    """One bump per centre, over the columns jointly. A width left out follows each column's spread."""

    kind: Literal["gaussian"] = "gaussian"

    def placed(self, survey: Survey) -> State:
        spreads = np.ones(len(self.columns))
        if self.needs_survey:
            spreads = np.array([survey.spread(name, self.kind) for name in self.columns])
        if self.centers is None:
            centres = self._found(survey, spreads)
        else:
            centres = self.centers if self.centers.ndim == 2 else self.centers.reshape(-1, 1)
        if centres.shape[1] != len(self.columns):
            raise BlrError(
                f"The gaussian term has {len(self.columns)} columns, but each of its centers has "
                f"{centres.shape[1]} coordinates. Give a list of points, such as [[0, 1], [2, 3]]."
            )
        widths = np.full(len(spreads), self.width) if self.width else spreads * spacing(centres / spreads)
        return {"centres": centres, "widths": widths}

    def _found(self, survey: Survey, spreads: Floats) -> Floats:
        assert self.size
        if len(self.columns) == 1:
            return evenly(*survey.span(self.columns[0], self.kind), self.size)[:, None]
        lows, highs = np.array([survey.range(name) for name in self.columns]).T
        points = (stacked(survey.sample, self.columns).T[:: 1 + survey.sample.rows // 8192] - lows) / spreads
        points = points[~np.isnan(points).any(axis=1)]
        random = np.random.default_rng(0)
        anywhere = random.uniform(0, (highs - lows) / spreads, (self.size, len(lows)))
        centres = np.vstack([random.permutation(np.unique(points, axis=0)), anywhere])[: self.size]
        if len(points) > self.size:
            with warnings.catch_warnings(action="ignore"):  # a centre that attracts no point stays put
                centres = kmeans2(points, centres, iter=5, minit="matrix")[0]
        return centres * spreads + lows

    def plain_bases(self, state: State, shifted: bool) -> list[Basis]:
        return [GaussianBasis(self.columns, state["centres"], state["widths"])]
