"""The cost that the evidence search lowers, as a function of the variance components of a batch of models.

A component's ratio is its prior variance over σ², times its features' sum of squares. So the ratio compares
the prior's variance with that of an estimate from the rows, whatever the units.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas, lapack

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.solvers.problem import Problem

FEW_WEIGHTS = 500  # up to here a step of the search is cheap, so it settles every digit
MANY_WEIGHTS = 1000  # with more, the solves take most of a fit's time
SMALLEST_RATIO = 1e-10
LARGEST_IN_GRAM = 1e14  # past this ratio, components that cancel would fit the data with their rounding
_LARGEST_IN_QR = 1e40


class Points(NamedTuple):
    """The penalised RSS and log|H| of each model at its `ratios`; NaN where rounding hides them.

    `factors` are whatever the surface keeps of each solve.
    """

    ratios: Floats
    misfit: Floats
    log_det: Floats
    factors: NDArray[Any]

    def take(self, chosen: Integers | Flags) -> "Points":
        """Those of some of the models."""
        return Points(*(each[chosen] for each in self))

    def put(self, chosen: Integers, others: "Points") -> None:
        """Replace those of some of the models."""
        for own, other in zip(self, others, strict=True):
            own[chosen] = other


class Slopes(NamedTuple):
    """What the cost's derivatives are made of: sums over components, and over pairs of them.

    P is I − H⁻¹, and u is the posterior mean of the weights over their prior deviations.
    """

    dof: Floats  # of P's diagonal
    explained: Floats  # of u²
    squares: Floats  # of P's squared entries
    products: Floats  # of uᵢPᵢⱼuⱼ


class Surface(ABC):
    """The costs of a problem or a batch, whose components have these `sizes` and the sums of squares `units`.

    Methods take the numbers of the `chosen` models, and arrays with an entry for each of those.
    """

    def __init__(self, problem: Problem, sizes: Integers, units: Floats) -> None:
        self.problem = problem
        self.sizes = sizes
        self.units = units
        self.rows = np.atleast_1d(np.maximum(problem.free_rows, 1))
        self.largest = _LARGEST_IN_QR if problem.uses_qr else LARGEST_IN_GRAM

    @abstractmethod
    def at(self, chosen: Integers, ratios: Floats) -> Points:
        """The points at these ratios, once they are `bounded`."""

    @abstractmethod
    def slopes(self, chosen: Integers, points: Points) -> Slopes:
        """The slopes at those points."""

    @abstractmethod
    def rounding(self, chosen: Integers, points: Points) -> Floats:
        """How far each cost may be off."""

    @abstractmethod
    def first_guess(self) -> Floats:
        """The ratios from which every model's search starts."""

    def second_guess(self, found: Points) -> tuple[Integers, Floats]:
        """The models that show a sign of being at a local optimum only, and the ratios to start again from."""
        return np.empty(0, int), found.ratios[:0]

    def bounded(self, ratios: Floats) -> Floats:
        """The nearest ratios that are allowed."""
        return np.clip(ratios, SMALLEST_RATIO, self.largest)

    def at_or_below(self, chosen: Integers, ratios: Floats) -> Points:
        """The points at these ratios or, where rounding hides those, at smaller ones."""
        points = self.at(chosen, ratios)
        while len(
            hidden := np.flatnonzero(np.isnan(points.misfit) & (points.ratios > SMALLEST_RATIO).any(axis=1))
        ):
            points.put(hidden, self.at(chosen[hidden], points.ratios[hidden] / 100))
        return points

    def noise_variance(self, chosen: Integers, points: Points) -> Floats:
        """σ², given or at its best."""
        known = self.problem.variance
        return np.full(len(chosen), known) if known else points.misfit / self.rows[chosen]

    def rise(self, chosen: Integers, old: Points, new: Points) -> Floats:
        """The change in cost."""
        if known := self.problem.variance:
            return new.log_det - old.log_det + (new.misfit - old.misfit) / known
        return new.log_det - old.log_det + self.rows[chosen] * np.log(new.misfit / old.misfit)


@dataclass(frozen=True)
class Point:
    """One model's penalised RSS and log|H| at some `ratios`."""

    ratios: Floats
    misfit: float
    log_det: float


P = TypeVar("P", bound=Point)


class SingleSurface(Surface, Generic[P]):
    """A batch of one model, whose subclasses need no batch axis. `factors` holds its one `Point`, uncopied."""

    _latest: tuple[P, Slopes] | None = None  # the point whose slopes were last asked for, and those

    @abstractmethod
    def point(self, ratios: Floats) -> P | None:
        """The point, or None if rounding hides it."""

    @abstractmethod
    def slopes_at(self, point: P) -> Slopes:
        """The slopes there, as if σ² were 1."""

    @abstractmethod
    def level_moments(self, point: P, members: Integers) -> tuple[Floats, Floats]:
        """For k components with a weight for each level: its block of I − H⁻¹ (k, k, levels), and u (k, levels)."""

    @abstractmethod
    def rotate(self, members: Integers, axes: Floats) -> None:
        """Replace such components by their combinations in the columns of the orthogonal `axes`."""

    def at(self, chosen: Integers, ratios: Floats) -> Points:
        ratios = self.bounded(ratios)
        point = self.point(ratios[0].copy())
        misfit, log_det = (point.misfit, point.log_det) if point else (np.nan, np.nan)
        return Points(ratios, np.array([misfit]), np.array([log_det]), np.array([point], object))

    def slopes(self, chosen: Integers, points: Points) -> Slopes:
        (point,) = points.factors
        if not (self._latest and self._latest[0] is point):
            self._latest = (point, self.slopes_at(point))
        dof, explained, squares, products = map(np.copy, self._latest[1])
        (variance,) = self.noise_variance(chosen, points)
        return Slopes(dof[None], explained[None] / variance, squares[None], products[None] / variance)


def component_slopes(
    upper: Floats, gram: Floats, deviations: Floats, modes: Floats, sizes: Integers
) -> Slopes:
    """From AᵀA, D's diagonal, and the upper triangle of H⁻¹ in Fortran order, which is overwritten."""
    starts = np.cumsum(sizes) - sizes
    leverage = 1.0 - np.diag(upper)
    np.fill_diagonal(upper, 0.0)
    if (is_faint := leverage < 1e-5).any():  # there 1 − H⁻¹ cancels, but H⁻¹·DAᵀAD does not
        own = (1.0 - leverage) * np.diag(gram) * deviations
        others = blas.dsymv(1.0, upper * gram, deviations)
        leverage = np.where(is_faint, (own + others) * deviations, leverage)
    squares, products = np.zeros((2, len(sizes), len(sizes)))
    for component, (start, stop) in enumerate(zip(starts, starts + sizes, strict=True)):
        band = upper[:stop, start:stop]
        before = starts[: component + 1]
        squares[: component + 1, component] = np.add.reduceat(np.einsum("ij,ij->i", band, band), before)
        products[: component + 1, component] = -np.add.reduceat(
            modes[:stop] * (band @ modes[start:stop]), before
        )
    return Slopes(
        dof=np.add.reduceat(leverage, starts),
        explained=np.add.reduceat(modes**2, starts),
        squares=squares + squares.T + np.diag(np.add.reduceat(leverage**2, starts)),
        products=products + products.T + np.diag(np.add.reduceat(leverage * modes**2, starts)),
    )


def columns_of(members: Integers, sizes: Integers) -> Integers:
    """The columns (members, size) of some components of one size, among those of all."""
    return (np.cumsum(sizes) - sizes)[members, None] + np.arange(sizes[members[0]])


def mixing(size: int, columns: Integers, axes: Floats) -> sparse.csc_array:
    """The identity matrix, but for `axes` among each level's `columns` (k, levels)."""
    order = np.append(columns, np.delete(np.arange(size), columns.ravel()))
    blocks = [sparse.kron(axes, sparse.eye_array(columns.shape[1])), sparse.eye_array(size - columns.size)]
    entries = sparse.block_diag(blocks, format="coo")
    return sparse.csc_array((entries.data, (order[entries.row], order[entries.col])), (size, size))


def leverage_blocks(upper: Floats, gram: Floats, deviations: Floats, columns: Integers) -> Floats:
    """The blocks (k, k, levels) of I − H⁻¹ among each level's `columns`, from the R of H = RᵀR."""
    inverse = lapack.dpotri(upper)[0]
    inverse += np.triu(inverse, 1).T
    blocks = -inverse[columns[:, None], columns]
    leverage = 1.0 - np.diag(inverse)
    faint = np.einsum("ij,ij,j->i", inverse, gram, deviations) * deviations  # as in `component_slopes`
    blocks[np.diag_indices(len(columns))] = np.where(leverage < 1e-5, faint, leverage)[columns]
    return blocks
