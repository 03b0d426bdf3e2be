"""A variance for each term and column, by maximum marginal likelihood (empirical Bayes, or REML)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
from pydantic import PrivateAttr
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats, Integers
from blr_dask.errors import BlrError, listing
from blr_dask.solvers.correlation import CorrelatedSearch
from blr_dask.solvers.dense_surface import BatchSurface, DenseSurface, has_evidence
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.identifiability import identified
from blr_dask.solvers.levels.problem import LevelProblem
from blr_dask.solvers.levels.surface import LevelSurface
from blr_dask.solvers.posterior import LevelPrior, Posterior, completed, under_normal_prior
from blr_dask.solvers.prior_factors import PriorFactors
from blr_dask.solvers.priors.base import FoldProblems, Prior, Tuned
from blr_dask.solvers.problem import Figure, Problem
from blr_dask.solvers.relaxation import Unshrinking, relaxed
from blr_dask.solvers.search import Effort, search
from blr_dask.solvers.structure import FeatureStructure, VarianceComponent
from blr_dask.solvers.surface import LARGEST_IN_GRAM, SingleSurface

_FEWEST_SPARE_ROWS = 1e-3


class Evidence(Prior):
    """The default prior: the data decides how far each term is shrunk or smoothed.

    The figures that it reports are those of the greatest evidence. The posterior is under a prior that is wider
    where those would overstate what is known: see `relaxation.py`.
    """

    kind: Literal["evidence"] = "evidence"
    _effort: Effort = PrivateAttr("usual")
    _widest: float = PrivateAttr(np.inf)

    def rough(self) -> Prior:
        return self._with_effort("rough")

    def thorough(self) -> Prior:
        return self._with_effort("thorough")

    def _with_effort(self, effort: Effort) -> Prior:
        other = self.model_copy()
        other._effort = effort
        return other

    def limited(self, deviation: float) -> Prior:
        other = self.model_copy()
        other._widest = min(deviation, self._widest)
        return other

    def solve(
        self,
        problem: Problem,
        structure: FeatureStructure,
        folds: FoldProblems = (),
        earlier: Posterior | None = None,
    ) -> Posterior:
        components, design = _informed(problem, structure)
        if not components:
            return _without_components(problem, structure)
        surface = DenseSurface(problem, design, _sizes(components))
        point, found = self._searched(surface, components, structure, earlier)
        unshrinking = found.unshrinking(np.ones(len(components), bool))
        shrunk = surface.shrunk(point, _joined(found.components, point.ratios / surface.units), unshrinking)
        is_capped = point.ratios.max() >= surface.largest
        del surface, design, point
        variance = found.noise_variance if _has_spare_rows(problem, shrunk.dof) else np.nan
        posterior = found.added_to(completed(problem, structure, shrunk, variance, None))
        return replace(posterior, amplification=LARGEST_IN_GRAM) if is_capped else posterior

    def tuned(
        self, batch: Problem, factors: PriorFactors, start: Floats | None = None, is_trial: bool = False
    ) -> Tuned:
        sizes = factors.sizes
        scales = batch.scales()
        factor = factors(scales.means, scales.spreads)
        design = batch.design @ factor
        is_informed = has_evidence(batch, factor, design, sizes)
        surface = BatchSurface(batch, design, sizes, is_informed)
        optimum = search(surface, start)
        found = None if is_trial else identified(surface, optimum)
        points = found.points if found else optimum.points
        noise_variance = surface.noise_variance(np.arange(len(design)), points)
        evidence = batch.log_evidence(noise_variance, points.misfit, points.log_det)
        variances = points.ratios / surface.units
        if found is None:
            return Tuned(noise_variance, evidence, variances=variances)
        is_like_noise = np.asarray(found.absorbed.any(axis=1))
        has_spare = _has_spare_rows(batch, optimum.slopes.dof.sum(axis=1)) | is_like_noise
        wider = relaxed(surface, found, factors.components, self._widest)
        is_known = is_informed & ~found.absorbed & ~wider.unresolved
        is_spanned = (factor != 0) & np.repeat(is_known, sizes, axis=1)[:, None]
        return Tuned(
            noise_variance=np.where(has_spare, noise_variance, np.nan),
            log_evidence=evidence,
            mean=np.zeros(factor.shape[1]),
            factor=factor
            * np.repeat(np.sqrt(wider.points.ratios / surface.units) * is_informed, sizes, axis=1)[:, None],
            doubts={
                Doubt.UNSETTLED: optimum.unsettled.any(axis=1) & ~batch.is_exact(batch.rest),
                Doubt.LIKE_THE_NOISE: is_like_noise,
            },
            undetermined=np.pad(~is_spanned.any(axis=2), ((0, 0), (batch.first, 0))),
            unshrinking=Unshrinking(np.repeat(wider.room, sizes, axis=1), wider.rounding),
        )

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
                    components.append(
                        replace(component, is_plain=component.is_plain and not part.is_by_level)
                    )
                    parts.append(part)
        if not any(part.is_by_level for part in parts):
            raise BlrError("The largest factor's features are zero in every row. Leave its terms out.")
        surface = LevelSurface(problem, parts)
        point, found = self._searched(surface, components, structure, earlier)
        unshrinking = found.unshrinking(np.array([not part.is_by_level for part in parts]))
        return found.added_to(surface.posterior(point, structure, found.noise_variance, None, unshrinking))

    def _searched(
        self,
        surface: SingleSurface[Any],
        components: Sequence[VarianceComponent],
        structure: FeatureStructure,
        earlier: Posterior | None,
    ) -> tuple[Any, "_VarianceEstimates"]:
        """The point of one model's surface at which to solve it, and the variances at the best one."""
        correlated = CorrelatedSearch(surface, components)
        start = _start(components, earlier, surface.problem.variance)
        optimum = correlated.run(start, earlier.figures if earlier else {}, self._effort)
        found = identified(surface, optimum)
        (best,) = found.points.factors
        variance = float(surface.problem.noise_variance(best.misfit))
        wider = relaxed(surface, found, components, self._widest)
        variances = best.ratios / surface.units * variance
        marginal, covariances = correlated.figures(variances, structure)
        return wider.points.factors[0], _VarianceEstimates(
            components=correlated.rotated_components(),
            sizes=surface.sizes,
            variances=variances,
            marginal=marginal,
            covariances=covariances,
            noise_variance=variance,
            log_evidence=surface.problem.log_evidence(variance, best.misfit, best.log_det),
            unsettled=optimum.unsettled[0],
            undetermined=found.undetermined[0],
            absorbed=found.absorbed[0],
            unresolved=wider.unresolved[0],
            room=wider.room[0],
            rounding=wider.rounding[0],
        )


@dataclass(frozen=True)
class _VarianceEstimates:
    """What one model's search found. The last fields are those of `Optimum`, `Identified` and `Relaxed`."""

    components: Sequence[VarianceComponent]
    sizes: Integers
    variances: Floats
    marginal: Floats  # the variances of the components before any was rotated
    covariances: dict[str, Any]
    noise_variance: float
    log_evidence: float
    unsettled: Flags
    undetermined: Flags
    absorbed: Flags
    unresolved: Flags
    room: Floats
    rounding: Floats

    def unshrinking(self, chosen: Flags) -> Unshrinking:
        """For the weights of some of the components."""
        return Unshrinking(np.repeat(self.room[chosen], self.sizes[chosen]), self.rounding)

    def added_to(self, posterior: Posterior) -> Posterior:
        """With the prior's figures, its warnings, and the prior for unseen levels."""
        precisions = np.where(self.undetermined, None, 1 / self.marginal)  # type: ignore[call-overload]
        labels = [component.label for component in self.components]
        figures: dict[str, Any] = {"prior_precision": dict(zip(labels, precisions.tolist(), strict=True))}
        if posterior.figures["log_evidence"] is not None:
            figures["log_evidence"] = self.log_evidence
        if self.covariances:
            figures["level_covariance"] = self.covariances
        if self.absorbed.any():
            figures["noise_variance"] = None
        if self.undetermined.any():
            figures["why_undefined"] = self._why_undefined
        factor = _joined(self.components, self.variances)
        is_spanned = abs(factor) @ np.repeat(~self.absorbed & ~self.unresolved, _sizes(self.components)) > 0
        first = len(posterior.mean) - len(is_spanned)
        return replace(
            posterior,
            figures={**posterior.figures, **figures},
            level_prior=LevelPrior(0.0, factor),
            warnings=posterior.warnings or self._warnings(),
            undetermined=None if is_spanned.all() else first + np.flatnonzero(~is_spanned),
        )

    def _named(self, flags: Flags) -> str:
        return f" for {listing(each.label for each in compress(self.components, flags))}"

    @property
    def _why_undefined(self) -> str:
        doubt = Doubt.LIKE_THE_NOISE if self.absorbed.any() else Doubt.ALIKE_TERMS
        return doubt.warning(self._named(self.undetermined))

    def _warnings(self) -> tuple[str, ...]:
        """Terms often share a slope or a flag for missing values, and a job may repeat a term, to no harm.

        So undetermined variances are worth a warning only if they are of the noise, or of different terms with
        several weights each, such as two columns that code the same factor. Parts of one term are no rivals.
        """
        warnings = [Doubt.UNSETTLED.warning(self._named(self.unsettled))] if self.unsettled.any() else []
        alike = list(compress(self.components, self.undetermined & (_sizes(self.components) > 1)))
        parts = Counter(each.basis for each in compress(self.components, self.undetermined))
        alike = [each for each in alike if parts[each.basis] == 1]
        repeated = {each.repeats for each in alike}
        if self.absorbed.any() or any(not each.repeats and each.label not in repeated for each in alike):
            warnings.append(self._why_undefined)
        return tuple(warnings)


def _has_spare_rows(problem: Problem, dof: Figure) -> Figure:
    """With more features than rows, the evidence may peak where the weights use up every row, and σ² is zero."""
    return (problem.free_rows - dof > _FEWEST_SPARE_ROWS) | (problem.variance is not None)


def _informed(problem: Problem, structure: FeatureStructure) -> tuple[list[VarianceComponent], Floats]:
    """The components that have evidence, and their columns."""
    components = structure.components(problem.scales())
    if not components:
        return [], problem.design
    factor = _joined(components)
    sizes = _sizes(components)
    design = problem.design @ factor
    flags = has_evidence(problem, factor, design, sizes)
    chosen = [component for component, flag in zip(components, flags, strict=True) if flag]
    return chosen, design if flags.all() else design[:, np.repeat(flags, sizes)]


def _sizes(components: Sequence[VarianceComponent]) -> Integers:
    return np.array([component.factor.shape[1] for component in components])


def _without_components(problem: Problem, structure: FeatureStructure) -> Posterior:
    variance = problem.noise_variance(problem.total)
    factor = sparse.csr_array((structure.shrunk_count, 0))
    shrunk = under_normal_prior(problem, np.zeros(structure.shrunk_count), factor, variance)
    posterior = completed(
        problem, structure, shrunk, variance, LevelPrior(0.0, factor), {"prior_precision": {}}
    )
    return replace(posterior, undetermined=np.arange(problem.first, len(posterior.mean)))


def _start(
    components: Sequence[VarianceComponent], earlier: Posterior | None, known: float | None
) -> Floats | None:
    """The components' variances over σ² in an earlier answer, as a batch of one; NaN for one that it lacks.

    A σ² that is `known` replaces the earlier one, since the rows may have been whitened in between.
    """
    if earlier is None:
        return None
    precisions = [earlier.figures["prior_precision"].get(component.label) for component in components]
    return 1 / np.array([precisions], float) / (known or earlier.noise_variance)


def _joined(components: Sequence[VarianceComponent], variances: Floats | None = None) -> sparse.csr_array:
    """A factor of the prior's covariance."""
    factor = sparse.hstack([component.factor for component in components], format="csc").astype(float).tocsr()
    if variances is not None:
        factor.data *= np.repeat(np.sqrt(variances), _sizes(components))[factor.indices]
    return factor
