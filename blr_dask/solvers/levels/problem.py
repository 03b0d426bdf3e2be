"""A statistic by level as one target's problem, and a prior's factor as parts of it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError
from blr_dask.solvers.problem import Problem, problems
from blr_dask.solvers.structure import Scales
from blr_dask.statistics.by_level import LevelStatistic
from blr_dask.statistics.statistic import Statistic


@dataclass(frozen=True)
class ComponentPart:
    """Columns of a prior's factor: (k, columns) that every level repeats, or (rest, columns) over the rest.

    `squares` is the sum of squares of their features. It lacks evidence if the intercept explains them.
    """

    factor: sparse.csc_array
    is_by_level: bool
    squares: float
    has_evidence: bool


@dataclass(frozen=True)
class LevelProblem:
    """One target's regression on a statistic that is kept by level.

    `statistic` holds every level, and the target is the column `target` of its rest, after the `size` features.
    `totals` is the problem with no feature but the intercept, which knows the rows and the noise.
    """

    statistic: LevelStatistic
    size: int
    target: int
    totals: Problem

    @property
    def first(self) -> int:
        """The first weight that takes the prior."""
        return self.totals.first

    @property
    def rest(self) -> Integers:
        """The features that no level owns."""
        return self.statistic.layout.rest[: self.size]

    def scales(self) -> Scales:
        """As `Problem.scales`."""
        statistic = self.statistic
        shrunk = np.s_[self.first : statistic.size - len(statistic.matrix) + self.size]
        squares = statistic.diagonal()[shrunk]
        means = statistic.means()[shrunk] if self.first else np.zeros(len(squares))
        centred = squares - statistic.matrix[0, 0] * means**2
        return Scales(means, np.sqrt(np.where(centred > 1e-13 * squares, centred, 0.0) / statistic.rows))

    def parts(self, factor: sparse.sparray) -> list[ComponentPart]:
        """A factor over the shrunk weights, divided between the levels and the rest."""
        layout = self.statistic.layout
        entries = sparse.coo_array(factor)
        places = layout.places[entries.row + self.first]
        is_own = places < 0
        is_first = (places < 0) & (~places < layout.width)
        parts = []
        if is_own.any():
            template = _compact(entries, is_first, ~places, layout.width)
            touched = np.zeros(entries.shape[1], bool)
            touched[entries.col[is_own]] = True
            if touched.sum() != layout.count * template.shape[1] or touched[entries.col[~is_own]].any():
                raise BlrError("The prior ties the largest factor's levels together. Simplify its products.")
            parts.append(self._centred(_part(template, self.statistic.blocks.sum(axis=0), is_by_level=True)))
        if not is_own.all():
            rest = _compact(entries, ~is_own, places, self.size)
            parts.append(
                _part(rest, self.statistic.matrix, is_by_level=False, has_intercept=bool(self.first))
            )
        return parts

    def _centred(self, part: ComponentPart) -> ComponentPart:
        """With its squares about the intercept, as a dense solve has them, unless one level holds most of them."""
        if not self.first:
            return part
        statistic = self.statistic
        sums = (statistic.links @ np.eye(1, len(statistic.matrix))[0]).reshape(-1, statistic.layout.width)
        shared = float(np.sum((sums @ part.factor) ** 2) / statistic.matrix[0, 0])
        return replace(part, squares=part.squares - min(shared, part.squares / 2))


def _compact(entries: sparse.coo_array, chosen: np.ndarray, rows: Integers, height: int) -> sparse.csc_array:
    """The chosen entries in these rows, without the columns that none is in."""
    used, columns = np.unique(entries.col[chosen], return_inverse=True)
    return sparse.csc_array((entries.data[chosen], (rows[chosen], columns)), (height, len(used)), float)


def _part(
    factor: sparse.csc_array, gram: Floats, is_by_level: bool, has_intercept: bool = False
) -> ComponentPart:
    size = factor.shape[0]
    pairs = sparse.coo_array(factor @ factor.T)
    squares = float(pairs.data @ gram[pairs.row, pairs.col])
    if has_intercept:
        squares -= float(np.sum((gram[0, :size] @ factor) ** 2) / gram[0, 0])
    bound = float(np.sum((np.sqrt(np.diag(gram)[:size]) @ abs(factor)) ** 2))
    has_evidence = squares > 1e-13 * bound
    return ComponentPart(factor, is_by_level, squares if has_evidence else 1.0, has_evidence)


def level_problems(
    statistic: LevelStatistic, intercept: bool, variance: float | None, target_shifts: Floats
) -> list[LevelProblem]:
    """One for each target."""
    whole = statistic.on_levels(np.arange(statistic.layout.count))
    size = len(statistic.matrix) - len(target_shifts)
    kept = np.r_[: int(intercept), size : len(whole.matrix)]
    bare = Statistic(whole.matrix[np.ix_(kept, kept)], False, whole.rows, whole.log_det)
    totals = problems(bare, intercept, variance, target_shifts)
    return [LevelProblem(whole, size, size + target, each) for target, each in enumerate(totals)]
