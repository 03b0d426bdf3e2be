"""The variables that a prediction gives for each row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from blr_dask.arrays.block import Block
from blr_dask.errors import BlrError
from blr_dask.fitted import Fitted
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.group_scoring import scorer_for
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.settings import PredictSettings
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request

Columns = dict[str, NDArray[Any]]
_POWERS = {"variance": 2, "model_variance": 2, "leverage": 0, "exceedance": 0}  # of the target's units


@dataclass(frozen=True)
class Output:
    """One float64 variable. With a `leading` dimension its values are (that dimension, rows)."""

    leading: xr.IndexVariable | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


class RowWork(Protocol):
    """What gives each row its values of the `outputs`, from its `inputs`. `attributes` describe them all."""

    inputs: Request
    outputs: dict[str, Output]
    attributes: dict[str, Any]

    def blocks(self, part: PartitionInput) -> Iterator[Block]:
        """Every row of a partition, checked."""

    def __call__(self, block: Block) -> tuple[Columns, Outcome]: ...


def refuse_target_clash(targets: tuple[str, ...]) -> None:
    """Refuse the targets T and T_model, whose variances would have one name."""
    if clash := next((name for name in targets if f"{name}_model" in targets), None):
        raise BlrError(f"Two outputs would be named '{clash}_model_variance'. Rename a target.")


def units_attribute(fitted: Fitted, target: str, suffix: str) -> dict[str, str]:
    """The CF `units` of the variable `target_suffix`, if the target has some."""
    traits = None if target in (fitted.spec.derive or {}) else fitted.traits.get(target)
    if not traits or not traits.units or traits.kind != "number" or " since " in traits.units:
        return {}  # xarray would decode "days since" as dates
    units = traits.units
    power = _POWERS.get(suffix, 1)
    if power == 0 or units == "1":
        return {"units": "1"}
    if power == 1:
        return {"units": units}
    return {"units": f"{units}^2" if units.isalpha() else f"({units})^2"}


def variance_attribute(fitted: Fitted) -> dict[str, Any]:
    """The attribute that says whether the posterior is normal, or only taken to be."""
    is_approximate = any(each.figures.get("variance_is_approximate") for each in fitted.posteriors)
    return {"variance": "approximate" if is_approximate else "exact"}


class Forecaster:
    """The `RowWork` that predicts."""

    def __init__(self, fitted: Fitted, settings: PredictSettings) -> None:
        refuse_target_clash(fitted.spec.target)
        self._scorer = scorer_for(fitted)
        self._distribution = Distribution(fitted)
        self.inputs = fitted.spec.inputs()
        self._pipeline = RowPipeline(self.inputs, noise=fitted.spec.noise)
        self._leverage = settings.leverage
        self._thresholds = np.array(settings.exceed)
        chances: dict[str, Any] = {}
        if fitted.spec.transform:
            chances["median"] = [0.5]
        if settings.interval:
            chances |= {"lower": [(1 - settings.interval) / 2], "upper": [(1 + settings.interval) / 2]}
        if settings.quantiles:
            chances["quantile"] = settings.quantiles
        self._standard = {
            suffix: self._distribution.standard_quantiles(np.array(each)) for suffix, each in chances.items()
        }
        self._suffixes = ["mean", "variance", "model_variance", *chances]
        if settings.exceed:
            self._suffixes.append("exceedance")
        if settings.leverage:
            self._suffixes.append("leverage")
        leading = {
            "quantile": xr.IndexVariable("quantile", np.array(settings.quantiles)),
            "exceedance": xr.IndexVariable("threshold", self._thresholds),
        }
        self.outputs = {
            f"{target}_{suffix}": Output(leading.get(suffix), units_attribute(fitted, target, suffix))
            for target in fitted.spec.target
            for suffix in self._suffixes
        }
        self.attributes = variance_attribute(fitted)
        if settings.interval:
            self.attributes["interval"] = settings.interval
        if chances or settings.exceed:
            self.attributes["intervals"] = self._distribution.intervals

    def blocks(self, part: PartitionInput) -> Iterator[Block]:
        """Every row of a partition, checked."""
        return self._pipeline.checked(part)

    def __call__(self, block: Block) -> tuple[Columns, Outcome]:
        scores = self._scorer(block)
        moments = self._distribution.moments(scores)
        values = {
            "mean": moments.mean,
            "variance": moments.variance,
            "model_variance": moments.model_variance,
        }
        for suffix, standard in self._standard.items():
            quantiles = self._distribution.quantiles(scores, standard)
            values[suffix] = quantiles if suffix == "quantile" else quantiles[0]
        if len(self._thresholds):
            values["exceedance"] = self._distribution.exceedance(scores, self._thresholds)
        if self._leverage:
            with np.errstate(divide="ignore", invalid="ignore"):
                values["leverage"] = scores.model_variance / scores.noise_variance
        columns = {
            f"{name}_{suffix}": values[suffix][..., target, :]
            for target, name in enumerate(self._scorer.targets)
            for suffix in self._suffixes
        }
        return columns, scores.outcome
