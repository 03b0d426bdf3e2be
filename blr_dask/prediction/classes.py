"""The figures of a binomial model that judge its chances: log loss, Brier's score and the area under the ROC curve."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit

from blr_dask.arrays.block import Floats

_BINS = 2**18
_WIDEST = 32.0  # log odds


@dataclass(frozen=True)
class ClassSums:
    """For each target, sums over trials: two `losses`, and the `successes` and `failures` by bin of the log odds."""

    losses: Floats
    successes: sparse.csr_array
    failures: sparse.csr_array

    @staticmethod
    def of(observed: Floats, mean: Floats, trials: Floats) -> "ClassSums":
        """Those of the rows that have a mean. The first two are (targets, rows)."""
        targets, rows = np.nonzero(~np.isnan(mean))
        chance = mean[targets, rows] / trials[rows]
        successes = observed[targets, rows]
        failures = trials[rows] - successes
        log_loss = -successes * np.log(chance) - failures * np.log1p(-chance)
        brier = successes * (1 - chance) ** 2 + failures * chance**2
        bins = ((logit(chance) / _WIDEST + 1) / 2 * _BINS).astype(int)
        return ClassSums(
            np.array([np.bincount(targets, each, len(mean)) for each in (log_loss, brier)]),
            sparse.csr_array((successes, (targets, bins)), (len(mean), _BINS)),
            sparse.csr_array((failures, (targets, bins)), (len(mean), _BINS)),
        )

    def __add__(self, other: "ClassSums") -> "ClassSums":
        return ClassSums(
            self.losses + other.losses, self.successes + other.successes, self.failures + other.failures
        )

    @np.errstate(divide="ignore", invalid="ignore")
    def figures(self, target: int) -> dict[str, float]:
        """One target's, as means over trials. The area is NaN unless both outcomes occur."""
        successes, failures = (each[[target]].toarray()[0] for each in (self.successes, self.failures))
        log_loss, brier = self.losses[:, target] / (successes.sum() + failures.sum())
        outranked = np.cumsum(failures) - failures / 2
        auc = successes @ outranked / (successes.sum() * failures.sum())
        return {"log_loss": log_loss, "brier": brier, "auc": auc}
