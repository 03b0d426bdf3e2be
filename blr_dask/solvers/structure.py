"""What the solvers need to know about a feature map, without knowing any kind of feature."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from blr_dask.arrays.block import Flags, Floats

FEW_LEVELS = 8


@dataclass(frozen=True)
class Scales:
    """The weighted mean and spread of each accumulated feature. Means are zero without an intercept."""

    means: Floats
    spreads: Floats

    def __getitem__(self, chosen: slice) -> "Scales":
        return Scales(self.means[chosen], self.spreads[chosen])


@dataclass(frozen=True)
class VarianceComponent:
    """Weights that share a precision: they are `factor` (weights, k) times k independent normal draws.

    A component that `is_constant` spans only a constant function, which an intercept makes redundant.
    One that `is_plain` is a slope or a factor of few levels, and one that `is_curve` is a cubic spline's bends.
    `extent` is how far its features lie from their middle.
    """

    label: str
    factor: sparse.csc_array
    is_constant: bool = False
    is_plain: bool = False
    is_curve: bool = False
    extent: float = 1.0
    by_levels_of: str | None = None  # the factor, if its draws are the levels' intercepts or their slopes
    # The label of an earlier component, if this is of a term that was listed again.
    repeats: str | None = None
    basis: int | None = None  # the position of the basis of which it is a part


@dataclass(frozen=True)
class FeatureStructure:
    """Features are accumulated after a shift: Φ = Φ′·shift, so that shifted weights are w′ = shift·w.

    `shift` and its inverse `unshift` are (M, M) and unit triangular. `components` gives factors over all the
    shifted weights but the intercept. `unbounded` marks the columns whose size follows the data's units.
    `contrasts` gives the names of the treatment contrasts, and each as a sum of the weights. There are as many as
    the rank of the features can be, since a factor's levels add up to the intercept whatever the rows are.
    """

    names: tuple[str, ...]
    intercept: bool
    shift: sparse.csr_array
    unshift: sparse.csr_array
    components: Callable[[Scales], list[VarianceComponent]]
    dense: Flags
    unbounded: Flags
    contrasts: Callable[[], tuple[list[str], sparse.csr_array]]

    @property
    def shrunk(self) -> slice:
        """The weights that take the prior."""
        return np.s_[int(self.intercept) : len(self.names)]

    @property
    def shrunk_count(self) -> int:
        """How many weights take the prior."""
        return len(self.names) - self.intercept

    @property
    def shrunk_shift(self) -> sparse.csr_array:
        """The shift among those weights. Its other row moves only the intercept, whose prior is flat."""
        return self.shift[self.shrunk, self.shrunk]
