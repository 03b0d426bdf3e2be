"""One term's effect on one target, on a grid of its inputs."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import xarray as xr

from blr_dask.arrays.block import Floats
from blr_dask.report.text import modelled, short
from blr_dask.report.verdict import BAND

_TAIL = 0.05  # the share of the rows beyond the outermost quantiles that a model keeps
_MARGIN = 0.3  # of the range between those, which a trimmed plot adds on each side
_ROOMY = 0.6  # a range is trimmed only if less than this share of it is left


def is_levels(axis: xr.DataArray) -> bool:
    """Whether an input is categorical."""
    return axis.dtype.kind not in "fM"


@dataclass(frozen=True)
class EffectView:
    """One of a term's datasets from `grouped_effects`, for one target.

    The noise's effects are halved, which makes them effects on its log deviation.
    """

    data: xr.Dataset
    target: int
    scale: str | None = None
    importance: float | None = None

    @property
    def title(self) -> str:
        """The term's name, with the cycle or the input that this dataset follows."""
        return str(self.data.attrs["title"])

    @property
    def is_noise(self) -> bool:
        """Whether the term is of the noise, and not of the mean."""
        return self.data.attrs["of"] != "mean"

    @property
    def is_factor(self) -> bool:
        """Whether the values are logs of a factor, which a plot's ticks then give."""
        return self.is_noise or self.scale in ("log", "logit")

    @property
    def quantity(self) -> str:
        """What the values are, as the title of an axis."""
        if self.is_noise:
            return "factor on the noise deviation"
        name = short(self.data["target"].values[self.target], 24)
        if self.scale == "logit":
            return f"factor on the odds of {name}"
        return f"factor on {name}" if self.is_factor else f"effect on {modelled(name, self.scale)}"

    def _values(self, name: str) -> Floats:
        return self.data[name].values[self.target] / (2 if self.is_noise else 1)

    @property
    def mean(self) -> Floats:
        """The effect at each point."""
        return self._values("effect_mean")

    @property
    def reach(self) -> Floats:
        """Half the band's width; zero where there is no band."""
        return BAND * np.nan_to_num(self._values("effect_std"))

    @property
    def missing(self) -> tuple[float, float] | None:
        """The mean and the reach for a row that lacks the input, if the term has a weight for that."""
        if "missing_mean" not in self.data:
            return None
        return float(self._values("missing_mean")), BAND * float(np.nan_to_num(self._values("missing_std")))

    @property
    def inputs(self) -> list[xr.DataArray]:
        """The inputs that vary. Levels come before numbers."""
        return [self.data[name] for name in self.data["effect_mean"].dims[1:]]

    @property
    def held(self) -> dict[str, xr.DataArray]:
        """The inputs that are held at one value."""
        return {str(name): each for name, each in self.data.coords.items() if not each.ndim}

    @property
    def is_drawable(self) -> bool:
        """Whether it has an input, and a value at every point."""
        return bool(self.inputs) and bool(np.isfinite(self.mean).all())

    @property
    def is_clear(self) -> bool:
        """Whether the band leaves out zero anywhere."""
        mean, reach = self.missing or (0.0, 0.0)
        return bool((np.abs(self.mean) > self.reach).any()) or abs(mean) > reach

    @property
    def spread(self) -> float:
        """The standard deviation over the rows, were the inputs independent of each other."""
        shares = [self.rows(each) for each in self.inputs]
        weights = reduce(
            np.multiply.outer,
            [
                np.ones(size) if each is None else each
                for each, size in zip(shares, self.mean.shape, strict=True)
            ],
        )
        centred = self.mean - np.average(self.mean, weights=weights)
        return float(np.sqrt(np.average(centred**2, weights=weights)))

    def rows(self, axis: xr.DataArray) -> Floats | None:
        """The share of the training rows at each point of an input, if the model knows it."""
        found = self.data.coords.get(f"rows along {axis.name}")
        return None if found is None or not found.values.sum() > 0 else np.maximum(found.values, 0)

    def trimmed(self) -> "EffectView":
        """Without the ends of a number's range where a few outlying rows would squeeze all the others."""
        cuts = {}
        for axis in self.inputs:
            if (
                axis.size < 2
                or is_levels(axis)
                or "period" in axis.attrs
                or (rows := self.rows(axis)) is None
            ):
                continue
            points = (axis.values - axis.values[0]) / np.ptp(axis.values)
            low, high = points[np.searchsorted(np.cumsum(rows) / rows.sum(), [_TAIL, 1 - _TAIL])]
            kept = np.abs(points - (low + high) / 2) <= (0.5 + _MARGIN) * (high - low)
            if low < high and np.ptp(points[kept]) < _ROOMY:
                cuts[axis.name] = kept
        return replace(self, data=self.data.isel(cuts))
