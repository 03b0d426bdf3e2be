"""First-order autoregressive noise: cov(eᵢ, eⱼ) = variance·rho^|i−j| within a series."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from blr_dask.arrays.axis import Axis
from blr_dask.arrays.block import Floats, Integers
from blr_dask.errors import BlrError, listing
from blr_dask.features.base import State
from blr_dask.features.map import FeatureMap
from blr_dask.noise.ar1_whitening import LONGEST_GAP, LagStatistics, PraisWinsten, statistic_at
from blr_dask.noise.base import MeanModel, Measured, Noise, NoiseEstimate, Settled, Shape, Whitener
from blr_dask.solvers.doubts import Doubt
from blr_dask.solvers.rho_search import WANDERING, best_rhos
from blr_dask.spec import Positive
from blr_dask.statistics.statistic import Statistic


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
        return LagStatistics(self._noise.ordering, self._noise.axis(self._shape), uses_qr)

    def typical(self, measured: Measured) -> Statistic:
        return statistic_at(0.0, measured.statistics)

    def concluded(self, measured: Measured) -> NoiseEstimate:
        if len(measured.statistics) == 1:
            raise BlrError(
                f"rho cannot be estimated, because no two kept rows of a series lie within {LONGEST_GAP} steps. "
                "Check that `noise.series` names a column whose values repeat, or give `noise.rho`."
            )

        def log_evidence(rhos: Floats, _: Integers) -> Floats:
            statistics = (statistic_at(rho, measured.statistics) for rho in rhos)
            return np.array([measured.log_evidence(each, self._noise.variance) for each in statistics])

        (rho,) = best_rhos(log_evidence, np.arange(1)).tolist()
        if np.isnan(rho):
            raise BlrError(
                "rho cannot be estimated, because the features leave too little of the target unexplained: the "
                "evidence is the same at any rho. Give `noise.rho`, or use more rows or fewer features."
            )
        has_sign = any(int(key.split()[0]) % 2 for key in measured.statistics)
        state = self._noise.state(rho if has_sign else abs(rho), self._shape)
        if not has_sign:
            state["warnings"].append(Doubt.UNSIGNED_RHO.warning())
        if abs(rho) > WANDERING:
            state["warnings"].append(Doubt.WANDERING.warning(f" ({rho})"))
        return Settled(state)


class Ar1Noise(Noise):
    """First-order autoregressive noise. A `rho` or a `variance` that is left out is estimated.

    A series runs `along` a grid's dimension, or through the rows that share a value of `series`, in row order.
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
            f"rows by {self.along!r}, and name the series' column in `noise.series`."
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
        is_for_other_series = self.rho is None and not axis_of(state) and state.get("series") != self.series
        return axis_of(state) == self.axis(shape) and not is_for_other_series

    def state(self, rho: float, shape: Shape) -> State:
        """What a fit keeps, once it has rho."""
        if axis := self.axis(shape):
            return {"figures": {"rho": rho, "along": axis.name}, "axis": asdict(axis), "warnings": []}
        warnings = []
        if sum(size > 1 for size in shape.sizes.values()) > 1:
            warnings.append(
                f"The source is a grid of ({', '.join(shape.sizes)}), so `ar1` noise runs along "
                f"{[*shape.sizes][-1]}, and takes the whole grid for one series. Name the dimension of the "
                "series in `noise.along`."
            )
        return {"figures": {"rho": rho}, "series": self.series, "warnings": warnings}

    def estimate(self, mean: MeanModel, own: FeatureMap) -> NoiseEstimate:
        if self.rho is None:
            return _RhoEstimate(self, mean.shape)
        return Settled(self.state(self.rho, mean.shape))

    def whitener(self, state: State) -> Whitener:
        return PraisWinsten(self.ordering, axis_of(state), state["figures"]["rho"])
