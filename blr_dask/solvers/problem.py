"""A statistic as a least-squares problem on at most M pseudo-rows."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from blr_dask.arrays.block import Floats
from blr_dask.solvers.structure import Scales
from blr_dask.statistics.statistic import Statistic

EPSILON = float(np.finfo(float).eps)


@dataclass(frozen=True)
class Problem:
    """One target's RSS, with the intercept at its best, is ‖response − design·w‖² + rest.

    `lead` is the intercept's own pseudo-row over [features | target], or has no rows when there is none.
    `variance` is σ² where it is known. `target_shift` was taken from the target before accumulating.
    """

    lead: Floats
    design: Floats
    response: Floats
    rest: float
    rows: int
    log_det: float
    uses_qr: bool
    variance: float | None
    target_shift: float

    @property
    def totals(self) -> "Problem":
        """Itself. A problem of another structure has a dense one under this name."""
        return self

    @property
    def free_rows(self) -> int:
        """The rows, less the one that the intercept uses up."""
        return self.rows - len(self.lead)

    @property
    def total(self) -> float:
        """The sum of squares about the intercept."""
        return float(self.response @ self.response) + self.rest

    @property
    def accumulated(self) -> float:
        """The target's sum of squares as it was accumulated."""
        return self.total + float(np.sum(self.lead[:, -1] ** 2))

    @property
    def resolution(self) -> float:
        """An RSS below this is rounding error."""
        stored = np.sqrt(self.accumulated) + abs(self.target_shift) * np.abs(self.lead[:, 0]).sum()
        squared = 0.0 if self.uses_qr else 16 * EPSILON * self.accumulated
        return max(float(8 * EPSILON * stored) ** 2 + squared, 1e-200)

    def column_norms(self) -> Floats:
        """Of every feature as it was accumulated, the intercept included."""
        squares = np.pad(np.sum(self.design**2, axis=0), (len(self.lead), 0))
        return np.sqrt(squares + np.sum(self.lead[:, :-1] ** 2, axis=0))

    def scales(self) -> Scales:
        """Of the features that take the prior."""
        means = self.lead[0, 1:-1] / self.lead[0, 0] if len(self.lead) else np.zeros(self.design.shape[1])
        return Scales(means, np.linalg.norm(self.design, axis=0) / np.sqrt(self.rows))

    def rss(self, weights: Floats) -> float:
        """The residual sum of squares at these weights and their best intercept."""
        return float(np.sum((self.response - self.design @ weights) ** 2)) + self.rest

    def with_intercept(self, weights: Floats) -> Floats:
        """The weights after their best intercept, for the shifted target."""
        best = (self.lead[:, -1] - self.lead[:, len(self.lead) : -1] @ weights) / self.lead[:, 0]
        return np.concatenate([best, weights])


def problems(
    statistic: Statistic, intercept: bool, variance: float | None, target_shifts: Floats
) -> list[Problem]:
    """One for each target, which are the statistic's last columns."""
    size = statistic.size - len(target_shifts)
    if statistic.uses_qr:
        lead, design, responses, rests = _from_root(statistic.matrix, int(intercept), size)
    else:
        lead, design, responses, rests = _from_gram(statistic.matrix, int(intercept), size, statistic.rows)
    shared = (statistic.rows, statistic.log_det, statistic.uses_qr, variance)
    return [
        Problem(lead[:, [*range(size), size + t]], design, responses[:, t], float(rests[t]), *shared, shift)
        for t, shift in enumerate(map(float, target_shifts))
    ]


def _from_root(root: Floats, first: int, size: int) -> tuple[Floats, Floats, Floats, Floats]:
    rests = np.sum(root[size:, size:] ** 2, axis=0)
    return root[:first], root[first:size, first:size], root[first:size, size:], rests


def _from_gram(gram: Floats, first: int, size: int, rows: int) -> tuple[Floats, Floats, Floats, Floats]:
    """By a pivoted Cholesky factor of the scaled columns, which stops at directions that the data lacks."""
    count = size - first
    targets = len(gram) - size
    lead = gram[:first] / np.sqrt(gram[:first, :1])
    centred = gram[first:size, first:] - lead[:, first:size].T * lead[:, first:] if first else gram[:size]
    norms = np.sqrt(np.diag(gram)[first:size])
    norms[norms == 0] = 1.0
    # Below this share of a column's square, the sums hold only their rounding.
    tolerance = float(np.clip(EPSILON * np.sqrt(float(rows) * size), 1e-14, 1e-11))
    upper, order = _pivoted_cholesky(centred[:, :count] / norms / norms[:, None], tolerance)
    kept = order[: len(upper)]
    square = np.asfortranarray(upper[:, : len(upper)])
    responses = solve_triangular(square, centred[kept, count:] / norms[kept, None], trans="T")
    design = np.empty_like(upper)
    design[:, order] = upper * norms[order]

    weights = np.zeros((size, targets))
    weights[first + kept] = solve_triangular(square, responses) / norms[kept, None]
    weights[:first] = (lead[:, size:] - lead[:, :size] @ weights) / lead[:, :1]
    totals = np.diag(gram)[size:]
    plain = totals - np.sum(lead[:, size:] ** 2, axis=0) - np.sum(responses**2, axis=0)
    # Huge least-squares weights magnify rounding, and a `rest` at odds with the responses misleads every prior.
    refined = _residual_squares(gram, weights)
    agrees = np.abs(refined - plain) <= 1e-9 * plain + 100 * tolerance * totals
    return lead, design, responses, np.maximum(np.where(agrees, refined, plain), 0.0)


def _residual_squares(gram: Floats, weights: Floats) -> Floats:
    """Each target's RSS at its `weights`: a small difference of large sums, so taken in extended precision."""
    size = len(weights)
    result = np.empty(weights.shape[1])
    for target, each in enumerate(weights.T.astype(np.longdouble)):
        own = gram[size + target]
        fitted = np.einsum("ij,j->i", gram[:size, :size], each)
        result[target] = (fitted - 2 * own[:size]) @ each + own[size + target]
    return result


def _pivoted_cholesky(matrix: Floats, tolerance: float) -> tuple[Floats, np.ndarray]:
    if not len(matrix):
        return matrix, np.arange(0)
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tol=tolerance)
    rank = np.count_nonzero(np.diag(factor)[:rank] ** 2 > tolerance)  # LAPACK spares the first pivot
    return np.triu(factor[:rank]), pivots - 1
