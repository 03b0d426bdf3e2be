"""The model that the search grows: a Bayesian regression on the sample, to which terms come and go.

Each term's weights are independent, with variance `ratio` times the noise's. With A = ΦᵀΦ + diag(1/ratio)
= LLᵀ, a new term Ψ has W = L⁻¹ΦᵀΨ and the Schur complement S = ΨᵀΨ − WᵀW. Its exact gain in evidence needs
only S, and adding it extends the Cholesky factor L by one block.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import blas, lapack

from blr_dask.arrays.block import Floats
from blr_dask.auto import loops
from blr_dask.auto.candidates import PartProduct
from blr_dask.auto.design import Design

_LARGEST = 1e10  # of a ratio times its term's largest mass: beyond it, rounding would swamp the prior
_EXACT = 1e-7  # the share of the target's variance below which nothing is left to explain


def _cholesky(matrix: Floats, diagonal: Floats | float) -> Floats:
    """The lower factor of matrix + diag(diagonal), read from the lower triangle."""
    total = np.array(matrix, order="F")
    total[np.diag_indices_from(total)] += diagonal
    return lapack.dpotrf(total, lower=True, overwrite_a=True)[0]


def _solved(lower: Floats, right: Floats) -> Floats:
    return blas.dtrsm(1.0, lower, right, lower=True)


@dataclass(eq=False)
class SampleTerm:
    """A term of the model. `gain` is its worth in log evidence; see `loops.uneven_noise` for the last two."""

    product: PartProduct
    design: Design
    ratio: float = 0.0
    gain: float = 0.0
    largest_ratio: float = np.inf
    excess: float = 0.0
    inflation: float = 1.0


@dataclass(eq=False)
class Trial:
    """A candidate term, with all that adding it to the model takes.

    `crosses` is ΦᵀΨ and `solved` is W, both in blocks of rows. `schur` is S, and `sums` is Ψᵀr.
    `lower` is the factor of S + I/ratio, and `whitened` is lower⁻¹·sums.
    """

    term: SampleTerm
    gram: Floats
    moments: Floats
    crosses: list[Floats]
    solved: list[Floats]
    schur: Floats
    sums: Floats
    lower: Floats = field(init=False)
    whitened: Floats = field(init=False)


class Regression:
    """A Bayesian regression that grows by blocks: try terms, `add` the good ones, and then `settle`.

    The first term is the intercept, and stays.
    `residuals` (rows, 4) are the target's in units of their `spread`, and then those of three draws from
    the model's own prior. `version` counts the changes, and `spent` is the effort so far.
    """

    _lower: Floats
    _whitened: Floats

    def __init__(self, intercept: Design, target: Floats) -> None:
        self.version = 0
        self.spent = 0.0
        self.rows = len(target)
        self._random = np.random.default_rng(0)
        self._responses = np.column_stack([target, self._random.standard_normal((self.rows, 3))])
        self._total = float(target @ target)
        self.terms = [SampleTerm((), intercept, ratio=1e4)]
        self._gram = intercept.cross(intercept)
        self._moments = intercept.moments(self._responses)
        self._added: list[Trial] = []
        self._factorise()
        self._find_residuals()

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(term.design.size for term in self.terms)

    @property
    def slots(self) -> int:
        """The most weights that one row touches."""
        return sum(term.design.slots for term in self.terms)

    @property
    def is_exact(self) -> bool:
        """Whether nothing is left to explain."""
        return self._misfit <= _EXACT * self._total

    def trial(self, term: SampleTerm) -> Trial:
        """The term's exact gain at its best ratio, which are both written into it."""
        design = term.design
        self.spent += (
            1.5e-9 * self.rows * design.slots * self.slots + 5e-11 * (design.size + 10) * self.size**2
        )
        settled = self.terms[: len(self.terms) - len(self._added)]
        cross = np.vstack([each.design.cross(design) for each in settled])
        gram = design.cross(design)
        moments = design.moments(self._responses)
        solved = _solved(self._lower, cross)
        term.largest_ratio = _LARGEST / max(gram.diagonal().max(), 1e-30)
        trial = Trial(
            term,
            gram,
            moments,
            crosses=[cross],
            solved=[solved],
            schur=gram - solved.T @ solved,
            sums=moments - solved.T @ self._whitened,
        )
        self.refresh(trial)
        return trial

    def refresh(self, trial: Trial) -> None:
        """Allow for the terms that were added since the trial was made."""
        for added in self._added[len(trial.solved) - 1 :]:
            cross = added.term.design.cross(trial.term.design)
            spanned = sum(theirs.T @ ours for theirs, ours in zip(added.solved, trial.solved, strict=True))
            solved = _solved(added.lower, cross - spanned)
            trial.crosses.append(cross)
            trial.solved.append(solved)
            trial.schur -= solved.T @ solved
            trial.sums -= solved.T @ added.whitened
        design = trial.term.design
        self.spent += 3e-8 * self.rows * design.slots + 2e-10 * design.size**3 + 2e-3
        self._find_ratio(trial)

    def _find_ratio(self, trial: Trial) -> None:
        """Walk uphill in steps of a factor of three, from the estimate by moments."""
        term = trial.term
        noise = self._misfit / self.rows
        sums = trial.sums[:, 0].copy()
        schur = np.maximum(trial.schur.diagonal(), 0.0)
        surplus = max(sums @ sums / noise - schur.sum(), 0.2 * schur.sum())
        ratio = max(surplus / max(np.vdot(trial.schur, trial.schur), 1e-30), 1e-30)

        def at(ratio: float) -> tuple[float, float, Floats]:
            ratio = min(ratio, term.largest_ratio)
            lower = _cholesky(trial.schur, 1 / ratio)
            whitened = blas.dtrsv(lower, sums, lower=True)
            left = max(1 - whitened @ whitened / self._misfit, 0.1 * _EXACT)
            gain = -self.rows / 2 * np.log(left) - np.log(lower.diagonal() * np.sqrt(ratio)).sum()
            return gain, ratio, lower

        first = best = at(ratio)
        for step in (3.0, 1 / 3):
            while (further := at(best[1] * step))[0] > best[0] + 0.05:
                best = further
            if best is not first:
                break
        gain, term.ratio, trial.lower = best
        squares = term.design.squares(self.residuals[:, 0])
        term.excess, term.inflation = loops.uneven_noise(
            sums / np.sqrt(noise), trial.gram.diagonal().copy(), schur, squares, term.ratio
        )
        term.gain = gain - term.excess

    def add(self, trial: Trial) -> None:
        """Take in a trial that was made or refreshed since the last change."""
        trial.whitened = _solved(
            trial.lower, trial.sums + self._prior_draws(len(trial.sums)) / np.sqrt(trial.term.ratio)
        )
        self._added.append(trial)
        self.terms.append(trial.term)
        self._explain(self._misfit, trial.whitened)
        self._find_residuals()

    def settle(self, weakest: Callable[[list[SampleTerm]], SampleTerm | None]) -> None:
        """Tune the ratios, and drop terms for as long as `weakest` names one of those that are left."""
        self.spent += 5e-11 * self.size**3 + 4e-8 * self.size**2
        self._take_in_added()
        for _ in range(int(np.clip(1e9 / self.size**3, 1, 5)) - 1):
            self._tune(*self._posterior())
            self._factorise()
        root, mean = self._posterior()
        places = self._places()
        ratios = self._tuned_ratios(root, mean)
        self._drop(root, mean, weakest)
        kept = np.concatenate([np.arange(places[term].start, places[term].stop) for term in self.terms])
        if len(kept) < len(self._gram):
            self._gram = self._gram.T[kept].take(kept, axis=1).T
            self._moments = self._moments[kept]
        for term in self.terms[1:]:
            term.ratio = ratios[term]
        self._factorise()
        self._find_residuals()

    def _places(self) -> dict[SampleTerm, slice]:
        ends = np.cumsum([term.design.size for term in self.terms]).tolist()
        return {term: slice(end - term.design.size, end) for term, end in zip(self.terms, ends, strict=True)}

    def _take_in_added(self) -> None:
        gram, lower = (np.zeros((self.size, self.size), order="F") for _ in range(2))
        start = len(self._gram)
        gram[:start, :start] = self._gram
        lower[:start, :start] = self._lower
        for trial in self._added:
            end = start + len(trial.gram)
            gram[start:end, :end] = np.vstack([*trial.crosses, trial.gram]).T
            lower[start:end, :end] = np.vstack([*trial.solved, trial.lower.T]).T
            start = end
        self._gram = gram
        self._lower = lower
        self._whitened = np.vstack([self._whitened, *(trial.whitened for trial in self._added)])
        self._moments = np.vstack([self._moments, *(trial.moments for trial in self._added)])
        self._added = []

    def _prior_draws(self, count: int) -> Floats:
        """Standard normal for the probes, and zero for the target."""
        return self._random.standard_normal((count, 4)) * [0, 1, 1, 1]

    def _explain(self, misfit: float, whitened: Floats) -> None:
        self._misfit = max(misfit - np.sum(whitened[:, 0] ** 2), 0.1 * _EXACT * self._total)

    def _factorise(self) -> None:
        precisions = np.concatenate([np.full(term.design.size, 1 / term.ratio) for term in self.terms])
        self._lower = _cholesky(self._gram, precisions)
        self._whitened = _solved(
            self._lower, self._moments + np.sqrt(precisions)[:, None] * self._prior_draws(self.size)
        )
        self._explain(self._total, self._whitened)

    def _posterior(self) -> tuple[Floats, Floats]:
        """L⁻¹, whose Gram matrix is the weights' covariance, and their mean; both in units of the noise."""
        root = lapack.dtrtri(self._lower, lower=True, overwrite_c=True)[0]
        return root, self._whitened[:, 0] @ root / np.sqrt(self._misfit / self.rows)

    def _tuned_ratios(self, root: Floats, mean: Floats) -> dict[SampleTerm, float]:
        """One step of MacKay's update: the squared weights over the degrees of freedom that they use."""
        variances = np.einsum("ij,ij->j", root, root)
        ratios = {}
        for term, place in list(self._places().items())[1:]:
            dof = max(term.design.size - variances[place].sum() / term.ratio, 1e-6)
            ratios[term] = float(
                np.clip(mean[place] @ mean[place] / dof, term.ratio / 100, term.largest_ratio)
            )
        return ratios

    def _tune(self, root: Floats, mean: Floats) -> None:
        for term, ratio in self._tuned_ratios(root, mean).items():
            term.ratio = ratio

    def _drop(
        self, root: Floats, mean: Floats, weakest: Callable[[list[SampleTerm]], SampleTerm | None]
    ) -> None:
        """Each loss is exact given the drops before it, so of two terms that say the same, one stays."""
        places = self._places()
        blocks = {term: root[at.start :, at].T @ root[at.start :, at] for term, at in places.items()}
        removed = np.empty((0, len(mean)))
        misfit = float(self.rows)
        while True:
            for term in self.terms[1:]:
                lower = _cholesky(blocks[term], 1e-12 * term.ratio)
                whitened = blas.dtrsv(lower, mean[places[term]], lower=True)
                loss = self.rows / 2 * np.log1p(whitened @ whitened / misfit)
                loss += np.log(lower.diagonal() / np.sqrt(term.ratio)).sum()
                term.gain = loss - term.excess
            if not (dropped := weakest(self.terms[1:])):
                return
            self.terms.remove(dropped)
            at = places[dropped]
            lower = _cholesky(blocks[dropped], 1e-12 * dropped.ratio)
            rows = _solved(lower, root[at.start :, at].T @ root[at.start :] - removed[:, at].T @ removed)
            whitened = blas.dtrsv(lower, mean[at], lower=True)
            mean = mean - whitened @ rows
            misfit = misfit + whitened @ whitened
            removed = np.vstack([removed, rows])
            for term in self.terms[1:]:
                blocks[term] -= rows[:, places[term]].T @ rows[:, places[term]]

    def _find_residuals(self) -> None:
        """By back substitution, through the added terms and then the settled ones."""
        self.version += 1
        self.spent += 3e-9 * self.rows * self.slots
        blocks = [self._whitened.copy(), *(trial.whitened.copy() for trial in self._added)]
        for place, trial in reversed(list(enumerate(self._added, 1))):
            blocks[place] = blas.dtrsm(1.0, trial.lower, blocks[place], lower=True, trans_a=True)
            for earlier, solved in zip(blocks, trial.solved, strict=False):
                earlier -= solved @ blocks[place]
        blocks[0] = blas.dtrsm(1.0, self._lower, blocks[0], lower=True, trans_a=True)
        weights = np.ascontiguousarray(np.vstack(blocks))
        self.residuals = self._responses.copy()
        for term, cells in self._places().items():
            loops.subtract_fit(term.design.index, term.design.value, weights[cells], self.residuals)
        self.spread = float(
            np.sqrt(max(np.mean(self.residuals[:, 0] ** 2), 0.1 * _EXACT * self._total / self.rows))
        )
        self.residuals[:, 0] /= self.spread
