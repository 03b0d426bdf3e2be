"""Whether the Gram form kept the answer. It loses about log₁₀(amplification) of its 16 digits."""

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats
from blr_dask.solvers.posterior import Posterior
from blr_dask.solvers.problem import Problem
from blr_dask.solvers.structure import FeatureStructure
from blr_dask.statistics.statistic import Statistic


def _inflation(gram: Floats, chosen: Flags) -> Floats:
    """Each chosen column's variance inflation by the other chosen ones; zero for the rest."""
    places = np.flatnonzero(chosen & (np.diag(gram) > 0))
    norms = np.sqrt(np.diag(gram)[places])
    values, vectors = np.linalg.eigh(gram[np.ix_(places, places)] / norms / norms[:, None])
    inflation = np.zeros(len(chosen))
    inflation[places] = vectors**2 @ (1 / np.maximum(values, 1e-17))
    return inflation


def worst_amplification(
    statistic: Statistic, problem: Problem, structure: FeatureStructure, posterior: Posterior
) -> tuple[float, str]:
    """The largest magnification of the Gram form's rounding error, and its cause.

    Splines and levels depend on the intercept by construction, and exactly, which does no harm. So only
    dependence among the dense columns counts, and among bounded ones only as far as the prior lets it through.
    """
    # Beside a drift the sum that must survive is the penalised one, which the noise variance measures.
    mean_square = posterior.noise_variance if posterior.drift else posterior.figures["noise_variance_ml"]
    rss = max(mean_square * problem.rows, problem.resolution)
    causes = [(posterior.amplification, "the features are almost dependent")]
    if problem.variance is None:
        causes.append((problem.accumulated / rss, "the fit is almost exact"))
    else:  # the residual then matters only to the evidence, which is as large as the rows are many
        causes.append((problem.accumulated / max(rss, problem.rows * problem.variance), "the noise is tiny"))
    if not len(dense := np.flatnonzero(structure.dense)):
        return max(causes)
    gram = statistic.cross(dense, dense)
    gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
    inflation = _inflation(gram, np.ones(len(dense), bool))
    if posterior.noise_variance > 0:
        units = sparse.eye_array(len(structure.dense), format="csr")[dense]
        inflation = np.minimum(inflation, posterior.unit_covariance.variances(units) * np.diag(gram))
    inflation = np.maximum(inflation, _inflation(gram, structure.unbounded[dense]))
    worst = len(inflation) - 1 - int(np.argmax(inflation[::-1]))
    causes.append((inflation[worst], f"{structure.names[dense[worst]]} almost depends on other features"))
    return max(causes)
