"""Minimise ½‖y − Xw‖² + (λ/2)Σ|w|^q on pseudo-rows, for q ≠ 2.

scikit-learn's coordinate descent starts the lasso. No library covers other q, so those use the sweeps here.
Newton steps on the non-zero weights finish both, since sweeps crawl when the columns are correlated.
"""

import warnings
from functools import partial

import numpy as np
from scipy.linalg import lapack
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from blr_dask.arrays.block import Floats
from blr_dask.arrays.compiled import compiled
from blr_dask.solvers.matrices import regularised

_MOST_ROUNDS = 300
_MOST_RIDGES = 30


@compiled
def _shrunk(size: float, pull: float, q: float) -> float:
    """The x ≥ 0 that minimises ½(x − size)² + pull·x^q."""
    if q == 1.0:
        return max(size - pull, 0.0)
    if size == 0.0:
        return 0.0
    if q < 1.0:
        edge = (2.0 * pull * (1.0 - q)) ** (1.0 / (2.0 - q))
        if size <= edge + pull * q * edge ** (q - 1.0):
            return 0.0
    # x + pull·q·x^(q−1) is convex in log x, so Newton's method falls to its largest root from above.
    x = size if q < 1.0 else min(size, (size / (pull * q)) ** (1.0 / (q - 1.0)))
    for _ in range(200):
        if x < 1e-300:
            return 0.0
        penalty = pull * q * x ** (q - 1.0)
        step = (x + penalty - size) / (x + (q - 1.0) * penalty)
        x *= np.exp(-step)
        if step < 1e-15:
            break
    return x


@compiled
def _sweeps(gram: Floats, slope: Floats, weights: Floats, strength: float, q: float, count: int) -> float:
    """Update `weights` and `slope` = Xᵀ(y − Xw) in place; return the first sweep's largest move of the fit."""
    largest = 0.0
    for sweep in range(count):
        for j in range(len(weights)):
            new = 0.0
            if gram[j, j] > 0.0:
                free = weights[j] + slope[j] / gram[j, j]
                new = np.sign(free) * _shrunk(abs(free), strength / (2.0 * gram[j, j]), q)
            change = new - weights[j]
            if change != 0.0:
                weights[j] = new
                for i in range(len(weights)):
                    slope[i] -= change * gram[j, i]
                if sweep == 0:
                    largest = max(largest, abs(change) * np.sqrt(gram[j, j]))
    return largest


class Shrinkage:
    """The penalised least-squares problem of a design and a response, for one power q."""

    def __init__(self, design: Floats, response: Floats, q: float) -> None:
        self.design = design
        self.response = response
        self.q = q
        self.gram = design.T @ design

    def path(self, strengths: Floats, tolerance: float) -> tuple[Floats, bool]:
        """The weights (strengths, features) for falling strengths, and whether all met the tolerance."""
        path = np.zeros((len(strengths), self.design.shape[1]))
        converged = True
        if not self.design.size:
            return path, True
        if self.q == 1:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # we finish the work
                alphas = strengths / (2 * len(self.design))
                path[:] = lasso_path(
                    self.design, self.response, alphas=alphas, precompute=self.gram, max_iter=100
                )[1].T
        for at, strength in enumerate(strengths):
            if self.q < 1:
                path[at], met = self._local_minimum(strength, tolerance)
            else:
                start = min(path[max(at - 1, 0)], path[at], key=partial(self._cost, strength=strength))
                path[at], met = self._finished(start.copy(), strength, tolerance)
            converged &= met
        return path, converged

    def _local_minimum(self, strength: float, tolerance: float) -> tuple[Floats, bool]:
        """Zero is always a local minimum when q < 1, so also start from a light ridge, and keep the better."""
        ridge = self.gram + np.diag(1e-6 * np.diag(self.gram) + 1e-300)
        starts = (lapack.dposv(ridge, self.response @ self.design)[1], np.zeros(len(ridge)))
        ends = [self._finished(start, strength, tolerance) for start in starts]
        return min(ends, key=lambda end: self._cost(end[0], strength))

    def reweighted(self, weights: Floats, strength: float) -> Floats:
        """These weights, or better ones from reweighted ridges by QR, which see what XᵀX rounds away."""
        norms = np.sqrt(np.diag(self.gram))
        reach = 1e12 / np.where(norms > 0, norms, np.inf)
        tried = [weights]
        for _ in range(_MOST_RIDGES):
            tried.append(reach * regularised(self.design * reach, self.response)[1])
            sizes = np.maximum(np.abs(tried[-1]), 1e-30)
            reach = np.minimum(np.sqrt(2 / (strength * self.q)) * sizes ** (1 - self.q / 2), 1e30)
        best = min(tried, key=partial(self._cost, strength=strength))
        return best if self._cost(best, strength) < self._cost(weights, strength) * (1 - 1e-6) else weights

    def _cost(self, weights: Floats, strength: float) -> float:
        with np.errstate(over="ignore"):
            penalty = strength * np.sum(np.abs(weights) ** self.q)
        return float(np.sum((self.response - self.design @ weights) ** 2) + penalty) / 2

    def _slope(self, weights: Floats) -> Floats:
        return (self.response - self.design @ weights) @ self.design

    def _finished(self, weights: Floats, strength: float, tolerance: float) -> tuple[Floats, bool]:
        for _ in range(_MOST_ROUNDS):
            moved = _sweeps(self.gram, self._slope(weights), weights, strength, self.q, 5)
            fitted = np.abs(weights) @ np.sqrt(np.diag(self.gram))
            for _ in weights:
                before = np.count_nonzero(weights)
                weights = self._newton(weights, strength)
                if np.count_nonzero(weights) == before:
                    break
            if moved <= tolerance * np.linalg.norm(self.response) + 1e-14 * fitted:
                return weights, True
        return weights, False

    def _newton(self, weights: Floats, strength: float) -> Floats:
        q = self.q
        active = np.flatnonzero(np.abs(weights) > 1e-100)
        if not len(active):
            return weights
        current = weights[active]
        pull = strength / 2 * q * np.abs(current) ** (q - 2)
        gram = self.gram[np.ix_(active, active)]
        for bend in (q - 1, max(q - 1, 0.0)):  # the true curvature, or else its convex part
            curvature = gram + np.diag(bend * pull + 1e-13 * np.diag(gram))
            _, step, failed = lapack.dposv(curvature, self._slope(weights)[active] - pull * current)
            if not failed:
                break
        else:
            return weights
        # The penalty has a corner at zero when q ≤ 1: stop at the first weight to reach it.
        crossing = (step * current < 0) & (q <= 1)
        reach = np.divide(-current, step, out=np.full(len(step), np.inf), where=crossing)
        cost = self._cost(weights, strength)
        for length in min(1.0, reach.min()) * 0.5 ** np.arange(20):
            trial = weights.copy()
            trial[active] = np.where(reach == length, 0.0, current + length * step)
            if self._cost(trial, strength) <= cost * (1 + 1e-14):
                return trial
        return weights
