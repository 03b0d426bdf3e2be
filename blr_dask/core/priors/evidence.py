"""A precision for each term and column, by maximum marginal likelihood."""

from typing import Literal

import numpy as np
from scipy import sparse

from blr_dask.core.priors.base import Folds, Prior
from blr_dask.core.solve.posterior import LevelPrior, Posterior, completed, is_exact, under_normal_prior
from blr_dask.core.solve.problem import Problem
from blr_dask.core.solve.search import Optimum, search
from blr_dask.core.structure import Structure

_NOT_CONVERGED = (
    "The evidence search stopped before it converged. The posterior is exact for the precisions reported, "
    "but better ones may exist. Remove terms that repeat each other, or give a `normal` prior."
)


class Evidence(Prior):
    """The default prior: the data decides how far each term is shrunk or smoothed."""

    kind: Literal["evidence"] = "evidence"

    def solve(
        self, problem: Problem, structure: Structure, folds: Folds = (), earlier: Posterior | None = None
    ) -> Posterior:
        norms = problem.column_norms()[structure.shrunk]
        groups, columns = [], []
        for group in structure.groups(problem.scales()):
            used = np.unique(group.factor.indices)
            design = problem.design[:, used] @ group.factor.tocsr()[used]
            # A group that the intercept explains entirely, or that no row uses, has no evidence either way.
            if np.linalg.norm(design) > 1e-13 * np.linalg.norm(norms @ abs(group.factor)):
                groups.append(group)
                columns.append(design)
        sizes = np.array([each.shape[1] for each in columns], int)
        labels = [group.label for group in groups]
        if groups:
            start = None
            if earlier and list(earlier.figures["prior_precision"]) == labels:
                start = 1 / np.array([*earlier.figures["prior_precision"].values()]) / earlier.noise_variance
            found = search(problem, np.hstack(columns), sizes, start)
        else:
            spread = max(problem.total, problem.resolution) / max(problem.free_rows, 1)
            found = Optimum(np.empty(0), problem.variance or spread, True)
        del columns

        count = structure.shrunk_count
        parts = [group.factor * np.sqrt(each) for group, each in zip(groups, found.variances, strict=True)]
        factor = sparse.hstack([sparse.csc_array((count, 0)), *parts], format="csr")
        relative = factor / np.sqrt(found.noise_variance)
        shrunk = under_normal_prior(problem, np.zeros(count), relative, found.noise_variance)
        settled = found.converged or is_exact(problem, problem.rss(shrunk.mean))
        figures = {"prior_precision": dict(zip(labels, (1 / found.variances).tolist(), strict=True))}
        warnings = () if settled else (_NOT_CONVERGED,)
        return completed(
            problem, structure, shrunk, found.noise_variance, LevelPrior(0.0, factor), figures, warnings
        )
