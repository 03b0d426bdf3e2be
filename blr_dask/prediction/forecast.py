"""The variables that a prediction gives for each row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import xarray as xr

from blr_dask.arrays.block import Block, Floats
from blr_dask.errors import BlrError
from blr_dask.families.distribution import Predictive
from blr_dask.fitted import Fitted
from blr_dask.prediction.distribution import Distribution
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import Scorer, Scores
from blr_dask.prediction.settings import DistributionSettings, PredictSettings
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.sources import Request
from blr_dask.storage.columns import Columns

_POWERS = {"variance": 2, "model_variance": 2, "leverage": 0, "exceedance": 0}  # of the target's units


@dataclass(frozen=True)
class OutputVariable:
    """One float64 variable. With a `leading` dimension its values are (that dimension, rows)."""

    leading: xr.IndexVariable | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


class RowWork(Protocol):
    """What gives each row its values of the `outputs`, from its `inputs`. `attributes` describe them all."""

    inputs: Request
    outputs: dict[str, OutputVariable]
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
    is_approximate = not fitted.spec.is_normal or any(
        each.figures.get("variance_is_approximate") for each in fitted.posteriors
    )
    return {"variance": "approximate" if is_approximate else "exact"}


def leading_dimensions(settings: DistributionSettings) -> dict[str, xr.IndexVariable]:
    """The dimension that comes before the rows in a variable with several values for each, by its suffix."""
    return {
        "quantile": xr.IndexVariable("quantile", np.array(settings.quantiles)),
        "exceedance": xr.IndexVariable("threshold", np.array(settings.exceed)),
    }


class Forecaster:
    """The `RowWork` that predicts."""

    def __init__(self, fitted: Fitted, settings: PredictSettings, scorer: Scorer | None = None) -> None:
        refuse_target_clash(fitted.spec.target)
        self._scorer = scorer or Scorer(fitted)
        self._distribution = Distribution(fitted)
        self.inputs = fitted.spec.inputs()
        self._pipeline = RowPipeline(self.inputs, noise=fitted.spec.working_noise)
        self._is_normal = fitted.spec.is_normal
        self._thresholds = settings.exceed
        chances = settings.chances(with_median=fitted.has_median)
        self._scores = [
            {suffix: calibration.scores(np.array(each)) for suffix, each in chances.items()}
            for calibration in self._distribution.calibrations
        ]
        self._suffixes = ["mean", "variance", "model_variance", *chances]
        if settings.exceed:
            self._suffixes.append("exceedance")
        if settings.leverage:
            self._suffixes.append("leverage")
        leading = leading_dimensions(settings)
        self.outputs = {
            f"{target}_{suffix}": OutputVariable(leading.get(suffix), units_attribute(fitted, target, suffix))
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
        columns: Columns = {}
        for target, predictive in enumerate(self._distribution(scores, block)):
            with np.errstate(all="ignore"):
                values = self._variables(target, predictive)
                if "leverage" in self._suffixes:
                    values["leverage"] = self._leverage(scores, target, predictive)
            name = self._scorer.targets[target]
            columns |= {f"{name}_{suffix}": values[suffix] for suffix in self._suffixes}
        return columns, scores.outcome

    def _leverage(self, scores: Scores, target: int, predictive: Predictive) -> Floats:
        """The model variance over the noise variance, after any transform."""
        if self._is_normal:
            return scores.model_variance[target] / scores.noise_variance[target]
        return predictive.model_variance / predictive.noise_variance

    def _variables(self, target: int, predictive: Predictive) -> Columns:
        distribution = predictive.distribution
        values = {
            "mean": predictive.mean,
            "variance": predictive.variance,
            "model_variance": predictive.model_variance,
        }
        for suffix, scores in self._scores[target].items():
            quantiles = np.array([distribution.at_score(score) for score in scores])
            values[suffix] = quantiles if suffix == "quantile" else quantiles[0]
        calibration = self._distribution.calibrations[target]
        values["exceedance"] = np.array([calibration.above(distribution, each) for each in self._thresholds])
        return values
