"""Which functions of the weights the data determines, when no prior helps."""

from dataclasses import dataclass

import numpy as np

from blr_dask.arrays.block import Flags, Floats
from blr_dask.solvers.covariance import Rows, squares

_PROBES = 4
_ROUNDING = 1e-6  # the share of a row's length that may lie along the null space


@dataclass(frozen=True)
class NullSpace:
    """The directions of the weights that change the fit of no training row.

    `probes` (weights, 4) are random ones among them: a row with a part in the null space meets each, almost
    surely. Lengths are taken over the features' `norms`. A training row's part may be as long as `floor`.
    """

    probes: Floats
    norms: Floats
    floor: float

    @staticmethod
    def spanned_by(directions: Floats, norms: Floats, floor: float) -> "NullSpace":
        """From orthonormal `directions` (weights, count) of the features over their norms."""
        normal = np.random.default_rng(0).standard_normal((len(directions), _PROBES))
        return NullSpace(directions @ (directions.T @ normal) / norms[:, None], norms, floor)

    def misses(self, rows: Rows) -> Flags:
        """Whether each row has no part in the null space, and so is estimable."""
        along = np.sqrt(squares(rows @ self.probes) / _PROBES)
        return along <= 10 * self.floor + _ROUNDING * np.sqrt(rows**2 @ self.norms**-2.0)
