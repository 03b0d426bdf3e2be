"""The evidence as a function of the components' variances with a huge factor eliminated, and the posterior there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.levels.algebra import (
    applied,
    inverse_roots,
    product,
    quadratics,
    sandwich,
    transposed,
)
from blr_dask.solvers.levels.covariance import LevelCovariance
from blr_dask.solvers.levels.problem import ComponentPart, LevelProblem
from blr_dask.solvers.matrices import triangular_inverse
from blr_dask.solvers.posterior import Posterior, fit_figures
from blr_dask.solvers.relaxation import Unshrinking
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.solvers.surface import (
    LARGEST_IN_GRAM,
    Point,
    Points,
    SingleSurface,
    Slopes,
    columns_of,
    component_slopes,
    leverage_blocks,
    mixing,
)


@dataclass(frozen=True)
class _LevelFactors:
    """Each level's weights are T·u for standard u. `template` is T, `gram` is TᵀDT, and XXᵀ = (I + TᵀDT)⁻¹."""

    template: Floats
    gram: Floats
    inverse_roots: Floats  # X
    roots: Floats  # TX
    log_det: float


@dataclass(frozen=True)
class LevelPoint(Point):
    """A point of that surface, with the solve that was made there.

    The rest's weights are `lift`·u for standard u, plus the intercept's own noise of variance 1/`pivot`. `gram` and
    `deviations` make the H = RᵀR of u, whose R is `upper` and whose mean is `modes`. `weights` are the rest's mean,
    and `own_modes` (columns, levels) the mean of the levels' u.
    """

    levels: _LevelFactors
    lift: sparse.csr_array
    pivot: float
    gram: Floats
    deviations: Floats
    upper: Floats
    modes: Floats
    weights: Floats
    own_modes: Floats


class LevelSurface(SingleSurface[LevelPoint]):
    """The REML cost of a model with a huge factor. Each of the `parts` is a component, and at least one is by level."""

    def __init__(self, problem: LevelProblem, parts: Sequence[ComponentPart]) -> None:
        self._by_level = problem
        self._links = problem.statistic.links
        is_own = np.array([part.is_by_level for part in parts])
        self._own = np.flatnonzero(is_own)
        self._others = np.flatnonzero(~is_own)
        self._widths = np.array([part.factor.shape[1] for part in parts])
        sizes = self._widths * np.where(is_own, problem.statistic.layout.count, 1)
        super().__init__(problem.totals, sizes, np.array([part.squares for part in parts]))
        factors = [part.factor / np.sqrt(part.squares) for part in parts]
        self._template = sparse.hstack([factors[at] for at in self._own]).toarray()
        none = sparse.csc_array((problem.size, 0))
        self._factor = sparse.hstack([none, *(factors[at] for at in self._others)], format="csc")
        # Its shape is (components, columns).
        self._members = np.repeat(np.eye(len(self._own)), self._widths[self._own], axis=1)
        blocks = problem.statistic.blocks
        template = self._template
        self._own_gram = np.ascontiguousarray(
            np.einsum("ia,lij,jb->abl", template, blocks, template, optimize=True)
        )

    def first_guess(self) -> Floats:
        """The components and the noise share the variance of the target equally."""
        known = self.problem.variance
        shares = self.problem.total / known / len(self.sizes) if known else self.rows[0]
        return np.full((1, len(self.sizes)), max(shares, 1.0))

    def rounding(self, chosen: Integers, points: Points) -> Floats:
        return 1e-10 + 1e-13 * self.rows * np.maximum(self.problem.accumulated / points.misfit, 1.0)

    def _levels(self, ratios: Floats) -> _LevelFactors | None:
        deviations = np.sqrt(ratios[self._own]) @ self._members
        template = self._template * deviations
        gram = self._own_gram * np.outer(deviations, deviations)[..., None]
        if (found := inverse_roots(gram + np.eye(len(gram))[..., None])) is None:
            return None
        return _LevelFactors(template, gram, found[0], np.tensordot(template, found[0], 1), found[1])

    def point(self, ratios: Floats) -> LevelPoint | None:
        problem = self._by_level
        size = self._by_level.size
        target = self._by_level.target
        if (levels := self._levels(ratios)) is None:
            return None
        # The Schur complement A − CᵀWC, which is the Gram matrix that the other weights see.
        reduced = problem.statistic.matrix - sandwich(
            self._links, product(levels.roots, transposed(levels.roots))
        )
        lift = self._factor
        pivot = np.inf
        weights = np.zeros(size)
        log_det = levels.log_det
        if problem.first:
            if not (pivot := reduced[0, 0]) > 0:
                return None
            means = reduced[0] / pivot
            reduced -= np.outer(means, reduced[0])
            lift = sparse.vstack([sparse.csr_array(-(means[:size] @ lift)[None]), lift[1:]], format="csr")
            weights[0] = means[target]
            log_det += np.log(pivot / problem.statistic.matrix[0, 0])
        deviations = np.repeat(np.sqrt(ratios[self._others]), self._widths[self._others])
        gram = (self._factor.T @ (self._factor.T @ reduced[:size, :size]).T).T
        moment = deviations * (reduced[target, :size] @ self._factor)
        upper = np.zeros((0, 0))
        modes = np.zeros(0)
        if len(gram):
            matrix = gram * deviations * deviations[:, None]
            matrix[np.diag_indices_from(matrix)] += 1.0
            upper, failed = lapack.dpotrf(matrix, overwrite_a=True)
            if failed:
                return None
            modes = cho_solve((upper, False), moment, check_finite=False)
        lift = sparse.csr_array(lift @ sparse.diags_array(deviations, shape=(len(gram),) * 2))
        weights += lift @ modes
        return LevelPoint(
            ratios=ratios,
            misfit=max(float(reduced[target, target] - moment @ modes), problem.totals.resolution),
            log_det=float(log_det + 2 * np.log(np.diag(upper)).sum()),
            levels=levels,
            lift=lift,
            pivot=pivot,
            gram=gram,
            deviations=deviations,
            upper=upper,
            modes=modes,
            weights=weights,
            own_modes=self._own_modes(levels, weights),
        )

    def _own_modes(self, levels: _LevelFactors, weights: Floats) -> Floats:
        """The mean of the levels' u, given the rest's weights."""
        residual = np.zeros(self._links.shape[1])
        residual[: len(weights)] = -weights
        residual[self._by_level.target] = 1.0
        moments = (self._links @ residual).reshape(-1, len(levels.roots)).T
        return applied(levels.inverse_roots, applied(transposed(levels.roots), moments))

    def _moved(self, point: LevelPoint, modes: Floats) -> LevelPoint:
        """With another mean of the rest's u."""
        weights = point.weights + point.lift @ (modes - point.modes)
        misfit = point.misfit + float(np.sum((point.upper @ (modes - point.modes)) ** 2))
        return replace(
            point,
            misfit=misfit,
            modes=modes,
            weights=weights,
            own_modes=self._own_modes(point.levels, weights),
        )

    def required(self, ratios: Floats) -> LevelPoint:
        """The point at ratios that the user's prior fixes."""
        if (point := self.point(ratios)) is None:
            raise BlrError(
                "The prior is too weak to tell the levels from the other features. Raise its precision or "
                "strength, or use the `evidence` prior."
            )
        return point

    def _own_leverages(self, point: LevelPoint, covariance: Floats) -> tuple[Floats, Floats, Floats]:
        """With K = (I + TᵀDT)⁻¹ and V = TK: I − K, what the rest's uncertainty takes from that, and V."""
        inverse = product(point.levels.inverse_roots, transposed(point.levels.inverse_roots))
        carriers = np.tensordot(point.levels.template, inverse, 1)
        through_rest = quadratics(self._links, covariance, len(carriers))
        lost = product(transposed(carriers), product(through_rest, carriers))
        return product(inverse, point.levels.gram), lost, carriers

    def slopes_at(self, point: LevelPoint) -> Slopes:
        own = self._own
        others = self._others
        members = self._members
        size = self._by_level.size
        count = len(self.sizes)
        widths = self._widths[others]
        found = Slopes(np.zeros(count), np.zeros(count), np.zeros((count, count)), np.zeros((count, count)))
        inverse = lapack.dpotri(point.upper)[0] if len(others) else point.upper
        joint = point.lift @ (inverse + np.triu(inverse, 1).T)  # the covariance of the rest with its u
        covariance = point.lift @ joint.T
        covariance[:1, :1] += 1 / point.pivot
        if len(others):
            of_rest = component_slopes(inverse, point.gram, point.deviations, point.modes, widths)
            among = np.ix_(others, others)
            found.dof[others], found.explained[others], found.squares[among], found.products[among] = of_rest

        alone, lost, carriers = self._own_leverages(point, covariance)
        modes = point.own_modes
        among = np.ix_(own, own)
        found.dof[own] = members @ np.einsum("iil->i", alone - lost)
        found.explained[own] = members @ squares(modes)
        found.squares[among] = members @ np.einsum("ijl,ijl->ij", alone, alone - 2 * lost) @ members.T
        found.products[among] = members @ np.einsum("il,ijl,jl->ij", modes, alone, modes) @ members.T
        owners = np.repeat(np.arange(len(others)), widths)
        pulls = []
        couplings = []
        for component, chosen in zip(own, members > 0, strict=True):
            carrier = carriers[:, chosen]
            pulls.append((self._links.T @ applied(carrier, modes[chosen]).T.ravel())[:size])
            spread = sandwich(self._links, product(carrier, transposed(carrier)))[:size, :size]
            met = spread @ joint
            couplings.append(point.lift @ met.T)  # covariance·spread, without a second dense product
            couplings[-1][:1] += spread[:1] / point.pivot
            for sums, values in (
                (found.squares, np.einsum("ij,ij->j", joint, met)),
                (found.products, (pulls[-1] @ joint) * point.modes),
            ):
                sums[component, others] = sums[others, component] = np.bincount(owners, values, len(others))
        found.squares[among] += [
            [np.einsum("ij,ji->", ours, theirs) for ours in couplings] for theirs in couplings
        ]
        found.products[among] -= np.array(pulls) @ covariance @ np.array(pulls).T
        return found

    def _columns(self, members: Integers) -> Integers:
        """Those of some components in the template if they are by level, and else in the rest's factor."""
        among = self._own if members[0] in self._own else self._others
        return columns_of(np.searchsorted(among, members), self._widths[among])

    def level_moments(self, point: LevelPoint, members: Integers) -> tuple[Floats, Floats]:
        columns = self._columns(members)
        if members[0] in self._others:
            return leverage_blocks(point.upper, point.gram, point.deviations, columns), point.modes[columns]
        factor = point.lift @ triangular_inverse(point.upper)
        covariance = factor @ factor.T
        covariance[:1, :1] += 1 / point.pivot
        alone, lost, _ = self._own_leverages(point, covariance)
        return (alone - lost)[columns, columns.T], point.own_modes[columns.ravel()]

    def rotate(self, members: Integers, axes: Floats) -> None:
        columns = self._columns(members)
        if members[0] in self._others:
            self._factor = sparse.csc_array(self._factor @ mixing(self._factor.shape[1], columns, axes))
            return
        mixer = mixing(len(self._own_gram), columns, axes).toarray()
        self._template = self._template @ mixer
        self._own_gram = mixer.T @ np.tensordot(mixer.T, self._own_gram, 1)

    def _root(
        self, point: LevelPoint, unshrinking: Unshrinking | None = None
    ) -> tuple[Floats, float, Floats]:
        """A factor of the rest's covariance over σ², the effective dof of all shrunk weights, and the rest's u."""
        inverse = triangular_inverse(point.upper)
        dof = len(inverse) - float(squares(inverse).sum())
        modes = point.modes
        if unshrinking and len(modes):
            inverse, modes, gained = unshrinking(inverse, modes)
            dof += float(gained)
        factor = np.hstack(
            [np.eye(self._by_level.size, self._by_level.first) / point.pivot**0.5, point.lift @ inverse]
        )
        alone, lost, _ = self._own_leverages(point, factor @ factor.T)
        return factor, dof + float(np.einsum("iil->", alone - lost)), modes

    def dof_and_explained(self, point: LevelPoint) -> tuple[float, float]:
        """The effective dof of the shrunk weights, and the penalty's part in the misfit."""
        return self._root(point)[1], _penalty(point)

    def posterior(
        self,
        point: LevelPoint,
        structure: FeatureStructure,
        variance: float,
        figures: Mapping[str, Any] | None = None,
        unshrinking: Unshrinking | None = None,
    ) -> Posterior:
        """The posterior at a point, without a prior for unseen levels."""
        problem = self._by_level
        totals = self._by_level.totals
        layout = self._by_level.statistic.layout
        factor, dof, modes = self._root(point, unshrinking)
        point = self._moved(point, modes)
        mean = np.empty(len(structure.dense))
        mean[problem.rest] = point.weights
        mean[layout.owned()] = (point.levels.template @ point.own_modes).T
        mean[: problem.first] += totals.target_shift
        rss = max(point.misfit - _penalty(point), 0.0)
        evidence = totals.log_evidence(variance, point.misfit, point.log_det)
        return Posterior(
            mean=mean,
            unit_covariance=LevelCovariance(
                factor, layout=layout, links=self._links, roots=point.levels.roots
            ),
            weights=structure.unshift @ mean,
            noise_variance=float(variance),
            figures={**fit_figures(totals, rss, dof + problem.first, evidence), **(figures or {})},
            warnings=(Doubt.EXACT_FIT.warning(),) if totals.is_exact(rss) else (),
            amplification=LARGEST_IN_GRAM if point.ratios.max() >= self.largest else 1.0,
        )


def _penalty(point: LevelPoint) -> float:
    return float(point.modes @ point.modes + squares(point.own_modes).sum())
