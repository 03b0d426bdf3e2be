"""First-order autoregressive noise: cov(eᵢ, eⱼ) = variance·rho^|i−j| within a series."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from scipy.linalg import qr
from scipy.optimize import minimize_scalar

from blr_dask.core.block import Floats, Integers
from blr_dask.core.statistics.statistic import Statistic
from blr_dask.core.statistics.tile import Tile
from blr_dask.errors import BlrError
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.noise.base import MeanModel, Measured, Noise, NoiseEstimate, Settled, Whitened, Whitener
from blr_dask.noise.pairing import Pairing
from blr_dask.spec import Positive

_LONGEST_GAP = 16  # while rho is estimated, and only then, rows further apart count as independent
_REACH = 6.0  # the search covers |atanh rho| up to this, which is |rho| ≤ 0.99999


class _Differencing(Pairing):
    """(z − a·z′)/√(1 − a²), where z′ is the kept row before and a = rho^gap."""

    def __init__(self, series: str | None, rho: float) -> None:
        super().__init__(series)
        self.rho = rho

    def identity(self) -> Any:
        return self.rho

    def paired(self, rows: Tile, before: Tile, gaps: Floats, folds: Integers | None) -> Iterator[Whitened]:
        carried = self.rho**gaps
        variances = (1 - carried) * (1 + carried)
        scale = 1 / np.sqrt(variances)
        yield Whitened(rows.scaled(scale) + before.scaled(-carried * scale), folds, np.log(variances))


class _Lagging(Pairing):
    """For each gap, statistics that give the one at any rho: of z, z′ and z − z′, or the root of [z | z′]."""

    def __init__(self, series: str | None, is_root: bool) -> None:
        super().__init__(series)
        self.is_root = is_root

    def identity(self) -> Any:
        return "lags"

    def paired(self, rows: Tile, before: Tile, gaps: Floats, folds: Integers | None) -> Iterator[Whitened]:
        gaps = np.where(gaps > _LONGEST_GAP, 0, gaps).astype(int)
        for gap in np.unique(gaps):
            chosen = np.flatnonzero(gaps == gap)
            now, earlier = rows[chosen], before[chosen]
            if gap and self.is_root:
                yield Whitened(Tile.of(np.vstack([now.full(), earlier.full()])), None, key=f"{gap} both")
                continue
            yield Whitened(now, None, key=f"{gap} now")
            if gap:
                yield Whitened(earlier, None, key=f"{gap} before")
                yield Whitened(now + earlier.scaled(np.array(-1.0)), None, key=f"{gap} change")


def _at(rho: float, lags: Mapping[str, Statistic]) -> Statistic:
    """In the Gram form, (z − az′)² = (1 − a)z² − a(1 − a)z′² + a(z − z′)²."""
    total = lags["0 now"]
    for gap in range(1, _LONGEST_GAP + 1):
        a = rho**gap
        if pairs := lags.get(f"{gap} both"):
            now, before = np.hsplit(pairs.matrix, 2)
            part = replace(
                pairs, matrix=qr((now - a * before) / np.sqrt(1 - a * a), mode="r")[0][: now.shape[1]]
            )
        elif pairs := lags.get(f"{gap} now"):
            part = pairs.scaled(1 / (1 + a)) + lags[f"{gap} before"].scaled(-a / (1 + a))
            part += lags[f"{gap} change"].scaled(a / (1 - a * a))
        else:
            continue
        total += replace(part, rows=pairs.rows, log_det=pairs.rows * np.log1p(-a * a))
    return total


class _RhoEstimate(NoiseEstimate):
    """One round: the lag statistics, and then a search for the rho of greatest evidence."""

    state = None
    follows_solver = True

    def __init__(self, noise: "Ar1Noise") -> None:
        self._noise = noise

    def whitener(self, is_root: bool) -> Whitener:
        return _Lagging(self._noise.series, is_root)

    def typical(self, measured: Measured) -> Statistic:
        return _at(0.0, measured.statistics)

    def concluded(self, measured: Measured) -> NoiseEstimate:
        if len(measured.statistics) == 1:
            raise BlrError(
                f"rho cannot be estimated, because no two kept rows of a series lie within {_LONGEST_GAP} rows. "
                "Sort the table by series and then by time, or give `noise.rho`."
            )

        def cost(stretched: float) -> float:
            return -measured.log_evidence(_at(np.tanh(stretched), measured.statistics), self._noise.variance)

        grid = np.array([-_REACH, -2, -0.7, 0, 0.7, 1.5, 3, _REACH])
        best = len(grid) - 2 - int(np.argmin([cost(each) for each in grid[-2:0:-1]]))  # ties go to rho > 0
        found = minimize_scalar(cost, bounds=grid[[best - 1, best + 1]], options={"xatol": 1e-8})
        # Rounding, far below its standard error, keeps the last bits of the search from following the chunking.
        rho = round(float(np.tanh(found.x)), 5)
        warnings = []
        if abs(rho) > 0.9999:
            warnings.append(
                f"rho was estimated as {rho}: the residuals wander. Add a trend, or fit differences."
            )
        return Settled({"figures": {"rho": rho}, "warnings": warnings})


class Ar1Noise(Noise):
    """Noise correlated in row order, restarting where `series` changes. What is left out is estimated."""

    kind: Literal["ar1"] = "ar1"
    rho: Annotated[float, Field(gt=-1, lt=1)] | None = None
    variance: Positive | None = None
    series: str | None = None
    is_correlated: ClassVar[bool] = True

    @property
    def ordering(self) -> tuple[str, ...]:
        return () if self.series is None else (self.series,)

    @property
    def known_variance(self) -> float | None:
        return self.variance

    @property
    def passes(self) -> int:
        return int(self.rho is None)

    def copies(self, targets: int) -> int:
        return 1 if self.rho is not None else 4 * _LONGEST_GAP + 1

    def check(self, sizes: Mapping[str, int]) -> list[str]:
        if sum(size > 1 for size in sizes.values()) < 2:
            return []
        return [
            f"The source is a grid of ({', '.join(sizes)}), so `ar1` noise runs along {[*sizes][-1]}, and on "
            "from one line of the grid to the next. Put the rows in a table sorted by series and then by time."
        ]

    def estimate(self, mean: MeanModel, own: FeatureMap) -> NoiseEstimate:
        return _RhoEstimate(self) if self.rho is None else Settled({"figures": {"rho": self.rho}})

    def whitener(self, state: State) -> Whitener:
        return _Differencing(self.series, state["figures"]["rho"])
