"""First-order autoregressive noise: cov(eᵢ, eⱼ) = variance·rho^|i−j| within a series."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.linalg import qr
from scipy.optimize import minimize_scalar

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError, listing
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.noise.base import MeanModel, Measured, Noise, NoiseEstimate, Settled, Shape, Whitened, Whitener
from blr_dask.noise.pairing import Pairing, PairRule
from blr_dask.spec import Positive
from blr_dask.statistics.statistic import Statistic
from blr_dask.statistics.tile import Tile

LONGEST_GAP = 16  # while rho is estimated, and only then, rows further apart count as independent
WANDERING = 0.9999
_REACH = 6.0  # the search covers |atanh rho| up to this, which is |rho| ≤ 0.99999


@dataclass(frozen=True)
class _Differencing:
    """(z − a·z′)/√(1 − a²), where z′ is the kept row before and a = rho^gap."""

    rho: float

    def identity(self) -> Any:
        return self.rho

    def __call__(self, rows: Tile, before: Tile, gaps: Floats, folds: Integers | None) -> Iterator[Whitened]:
        carried = self.rho**gaps
        variances = (1 - carried) * (1 + carried)
        scale = 1 / np.sqrt(variances)
        yield Whitened(rows.scaled(scale) + before.scaled(-carried * scale), folds, np.log(variances))


@dataclass(frozen=True)
class _Lagging:
    """For each gap, statistics that give the one at any rho: of z, z′ and z − z′, or the root of [z | z′]."""

    uses_qr: bool

    def identity(self) -> Any:
        return "lags"

    def __call__(self, rows: Tile, before: Tile, gaps: Floats, folds: Integers | None) -> Iterator[Whitened]:
        gaps = np.where(gaps > LONGEST_GAP, 0, gaps).astype(int)
        for gap in np.unique(gaps):
            chosen = np.flatnonzero(gaps == gap)
            now = rows[chosen]
            earlier = before[chosen]
            if gap and self.uses_qr:
                yield Whitened(Tile.of(np.vstack([now.full(), earlier.full()])), None, key=f"{gap} both")
                continue
            yield Whitened(now, None, key=f"{gap} now")
            if gap:
                yield Whitened(earlier, None, key=f"{gap} before")
                yield Whitened(now + earlier.scaled(np.array(-1.0)), None, key=f"{gap} change")


def _at(rho: float, lags: Mapping[str, Statistic]) -> Statistic:
    """In the Gram form, (z − az′)² = (1 − a)z² − a(1 − a)z′² + a(z − z′)²."""
    total = lags["0 now"]
    for gap in range(1, LONGEST_GAP + 1):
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


def _pairing(series: str | None, axis: Axis | None, rule: PairRule) -> Whitener:
    if axis is None:
        return Pairing(series, rule)
    from blr_dask.noise.grid_pairing import GridPairing  # which loads the compiler

    return GridPairing(axis, rule)


def axis_of(state: State) -> Axis | None:
    """The dimension along which a fit's series ran; None if they ran in row order."""
    return Axis(**state["axis"]) if state.get("axis") else None


class _RhoEstimate(NoiseEstimate):
    """One round: the lag statistics, and then a search for the rho of greatest evidence."""

    state = None
    follows_solver = True

    def __init__(self, noise: "Ar1Noise", shape: Shape) -> None:
        self._noise = noise
        self._shape = shape

    def whitener(self, uses_qr: bool) -> Whitener:
        return _pairing(self._noise.series, self._noise.axis(self._shape), _Lagging(uses_qr))

    def typical(self, measured: Measured) -> Statistic:
        return _at(0.0, measured.statistics)

    def concluded(self, measured: Measured) -> NoiseEstimate:
        if len(measured.statistics) == 1:
            raise BlrError(
                f"rho cannot be estimated, because no two kept rows of a series lie within {LONGEST_GAP} rows. "
                "Sort the table by series and then by time, or give `noise.rho`."
            )

        def cost(stretched: float) -> float:
            return -measured.log_evidence(_at(np.tanh(stretched), measured.statistics), self._noise.variance)

        grid = np.array([-_REACH, -2, -0.7, 0, 0.7, 1.5, 3, _REACH])
        best = len(grid) - 2 - int(np.argmin([cost(each) for each in grid[-2:0:-1]]))  # ties go to rho > 0
        found = minimize_scalar(cost, bounds=grid[[best - 1, best + 1]], options={"xatol": 1e-8})
        # Rounding, far below its standard error, keeps the last bits of the search from following the chunking.
        rho = round(float(np.tanh(found.x)), 5)
        state = self._noise.state(rho, self._shape)
        if abs(rho) > WANDERING:
            state["warnings"].append(
                f"rho was estimated as {rho}: the residuals wander. Add a trend, or fit differences."
            )
        return Settled(state)


class Ar1Noise(Noise):
    """Noise correlated `along` a grid's dimension, or in row order with a restart where `series` changes.

    What is left out is estimated.
    """

    kind: Literal["ar1"] = "ar1"
    rho: Annotated[float, Field(gt=-1, lt=1)] | None = None
    variance: Positive | None = None
    series: str | None = None
    along: str | None = None
    is_correlated: ClassVar[bool] = True

    @model_validator(mode="after")
    def _has_one_order(self) -> Self:
        if self.series is not None and self.along is not None:
            raise ValueError("give `along` for a grid or `series` for a table, but not both.")
        return self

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
        return 1 if self.rho is not None else 4 * LONGEST_GAP + 1

    def check(self, sizes: Mapping[str, int]) -> list[str]:
        if self.along is None or self.along in sizes:
            return []
        if len(sizes) > 1:
            raise BlrError(f"noise.along is {self.along!r}, but the grid's dimensions are {listing(sizes)}.")
        raise BlrError(
            f"noise.along names a dimension of a grid, but the source is a table. Leave `along` out, sort the "
            f"rows by {self.along!r} within each series, and name the series' column in `noise.series`."
        )

    def axis(self, shape: Shape) -> Axis | None:
        """The dimension along which the series run: `along`, or the only one of time. None for row order."""
        if len(shape.sizes) < 2:
            return None
        if self.along is not None:
            return Axis.of(shape.sizes, self.along)
        times = shape.dates or [name for name in shape.sizes if name.casefold() == "time"]
        if len(times) == 1 and self.series in (None, *(name for name in shape.sizes if name != times[0])):
            return Axis.of(shape.sizes, times[0])
        return None

    def suits(self, state: State, shape: Shape) -> bool:
        return axis_of(state) == self.axis(shape)

    def state(self, rho: float, shape: Shape) -> State:
        """What a fit keeps, once it has rho."""
        if axis := self.axis(shape):
            return {"figures": {"rho": rho, "along": axis.name}, "axis": asdict(axis), "warnings": []}
        warnings = []
        if sum(size > 1 for size in shape.sizes.values()) > 1:
            warnings.append(
                f"The source is a grid of ({', '.join(shape.sizes)}), so `ar1` noise runs along "
                f"{[*shape.sizes][-1]}, and on from one line of the grid to the next. Name the dimension of "
                "the series in `noise.along`."
            )
        return {"figures": {"rho": rho}, "warnings": warnings}

    def estimate(self, mean: MeanModel, own: FeatureMap) -> NoiseEstimate:
        if self.rho is None:
            return _RhoEstimate(self, mean.shape)
        return Settled(self.state(self.rho, mean.shape))

    def whitener(self, state: State) -> Whitener:
        return _pairing(self.series, axis_of(state), _Differencing(state["figures"]["rho"]))
