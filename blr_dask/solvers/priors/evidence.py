"""A precision for each term and column, by maximum marginal likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError, listing
from blr_dask.solvers.covariance import squares
from blr_dask.solvers.levels.problem import LevelProblem
from blr_dask.solvers.levels.surface import LevelSurface
from blr_dask.solvers.posterior import LevelPrior, Posterior, completed, is_exact, under_normal_prior
from blr_dask.solvers.priors.base import Folds, Prior
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.search import LARGEST_IN_GRAM, search
from blr_dask.solvers.structure import FeatureStructure, VarianceComponent
from blr_dask.solvers.surface import DenseSurface


class Evidence(Prior):
    """The default prior: the data decides how far each term is shrunk or smoothed."""

    kind: Literal["evidence"] = "evidence"
    _is_rough: ClassVar[bool] = False

    def rough(self) -> Prior:
        return _RoughEvidence()

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: Folds = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        components, design = _informed(problem, structure)
        if not components:
            return _without_components(problem, structure)
        surface = DenseSurface(problem, design, _sizes(components))
        found = search(surface, _start(components, earlier), is_rough=self._is_rough)
        variance = surface.noise_variance(found.point)
        relative = found.point.ratios / surface.units
        factor = _joined(components, relative)
        shrunk = surface.shrunk(found.point, factor)
        unsettled = () if is_exact(problem, problem.rss(shrunk.mean)) else found.unsettled
        is_capped = found.point.ratios.max() >= surface.largest
        del surface, design, found
        posterior = completed(
            problem,
            structure,
            shrunk,
            variance,
            level_prior=LevelPrior(0.0, factor * np.sqrt(variance)),
            figures=_figures(components, relative * variance),
            warnings=_warnings(components, unsettled),
        )
        return replace(posterior, amplification=LARGEST_IN_GRAM) if is_capped else posterior

    @property
    def can_eliminate(self) -> bool:
        return True

    def solve_by_level(
        self, problem: LevelProblem, structure: FeatureStructure, earlier: Posterior | None = None
    ) -> Posterior:
        components = []
        parts = []
        for component in structure.components(problem.scales()):
            for part in problem.parts(component.factor):
                if part.has_evidence:
                    components.append(component)
                    parts.append(part)
        if not any(part.is_by_level for part in parts):
            raise BlrError("The largest factor's features are zero in every row. Leave its terms out.")
        surface = LevelSurface(problem, parts)
        found = search(surface, _start(components, earlier), is_rough=self._is_rough)
        variance = surface.noise_variance(found.point)
        variances = found.point.ratios / surface.units * variance
        posterior = surface.posterior(found.point, structure, variance, _figures(components, variances))
        return replace(
            posterior,
            level_prior=LevelPrior(0.0, _joined(components, variances)),
            warnings=posterior.warnings or _warnings(components, found.unsettled),
        )


class _RoughEvidence(Evidence):
    _is_rough: ClassVar[bool] = True


def _informed(problem: Problem, structure: FeatureStructure) -> tuple[list[VarianceComponent], Floats]:
    """The components that have evidence, and their columns. One has none if the intercept explains it entirely."""
    components = structure.components(problem.scales())
    if not components:
        return [], problem.design
    factor = _joined(components)
    sizes = _sizes(components)
    design = problem.design @ factor
    bounds = problem.column_norms()[structure.shrunk] @ abs(factor)
    owners = np.repeat(np.arange(len(components)), sizes)
    has_evidence = np.bincount(owners, squares(design.T)) > 1e-26 * np.bincount(owners, bounds**2)
    chosen = [component for component, flag in zip(components, has_evidence, strict=True) if flag]
    return chosen, design if has_evidence.all() else design[:, has_evidence[owners]]


def _sizes(components: Sequence[VarianceComponent]) -> Integers:
    return np.array([component.factor.shape[1] for component in components])


def _without_components(problem: Problem, structure: FeatureStructure) -> Posterior:
    variance = problem.variance or max(problem.total, problem.resolution) / max(problem.free_rows, 1)
    factor = sparse.csr_array((structure.shrunk_count, 0))
    shrunk = under_normal_prior(problem, np.zeros(structure.shrunk_count), factor, variance)
    return completed(problem, structure, shrunk, variance, LevelPrior(0.0, factor), _figures([], np.empty(0)))


def _start(components: Sequence[VarianceComponent], earlier: Posterior | None) -> Floats | None:
    """The components' variances over σ² in an earlier answer; NaN for one that it lacks."""
    if earlier is None:
        return None
    precisions = earlier.figures["prior_precision"]
    return (
        1
        / np.array([precisions.get(component.label, np.nan) for component in components])
        / earlier.noise_variance
    )


def _joined(components: Sequence[VarianceComponent], variances: Floats | None = None) -> sparse.csr_array:
    """A factor of the prior's covariance."""
    factor = sparse.hstack([component.factor for component in components], format="csc").astype(float).tocsr()
    if variances is not None:
        factor.data *= np.repeat(np.sqrt(variances), _sizes(components))[factor.indices]
    return factor


def _figures(components: Sequence[VarianceComponent], variances: Floats) -> dict[str, dict[str, float]]:
    pairs = zip(components, variances.tolist(), strict=True)
    return {"prior_precision": {component.label: 1 / each for component, each in pairs}}


def _warnings(components: Sequence[VarianceComponent], unsettled: Sequence[int]) -> tuple[str, ...]:
    if not unsettled:
        return ()
    return (
        f"The evidence search stopped before it converged for {listing(components[at].label for at in unsettled)}. "
        "The posterior is exact for the precisions reported, but better ones may exist. Remove what repeats "
        "another term, or give a `normal` prior.",
    )
