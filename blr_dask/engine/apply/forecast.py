"""The variables that a prediction gives for each row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from blr_dask.core.block import Block
from blr_dask.engine.apply.scoring import Scorer, unpredicted_warning
from blr_dask.engine.apply.settings import PredictSettings
from blr_dask.engine.fitted import Fitted
from blr_dask.rows.counts import MOST_NOTES
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Output:
    """One float64 variable. With a `leading` dimension its values are (that dimension, rows)."""

    leading: xr.IndexVariable | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """`reused` rows were written by an earlier run that was cut short."""

    rows: int = 0
    reused: int = 0
    incomplete: int = 0
    unseen: int = 0
    unpredicted: int = 0
    notes: Sequence[str] = ()
    location: str = ""

    def __add__(self, other: "Outcome") -> "Outcome":
        counts = (a + b for a, b in zip(self.counts(), other.counts(), strict=True))
        return replace(Outcome(*counts), notes=[*dict.fromkeys([*self.notes, *other.notes])][:MOST_NOTES])  # type: ignore[arg-type]

    def counts(self) -> tuple[int, ...]:
        return self.rows, self.reused, self.incomplete, self.unseen, self.unpredicted

    def warnings(self) -> list[str]:
        if self.unpredicted:
            return [*self.notes, unpredicted_warning(self.unpredicted)]
        if self.rows < 100 or 2 * self.unseen <= self.rows:
            return [*self.notes]
        return [
            *self.notes,
            f"{self.unseen:,} of {self.rows:,} rows have a level that the fit never saw. Check that the levels "
            "are spelt as they were then.",
        ]


class Forecaster:
    """What a worker needs to predict. `outputs` declares the variables, and `attributes` describe them all."""

    def __init__(self, fitted: Fitted, settings: PredictSettings) -> None:
        self._scorer, self._leverage = Scorer(fitted), settings.leverage
        self._pipeline = RowPipeline(fitted.spec.inputs(), noise=fitted.spec.noise)
        self._bounds = self._scorer.bounds(settings.interval) if settings.interval else None
        suffixes = ["mean", "variance", "model_variance"]
        if settings.interval:
            suffixes += ["lower", "upper"]
        if settings.leverage:
            suffixes.append("leverage")
        self.names = [f"{target}_{suffix}" for target in self._scorer.targets for suffix in suffixes]
        self.outputs = dict.fromkeys(self.names, Output())
        is_approximate = any(each.figures.get("variance_is_approximate") for each in fitted.posteriors)
        self.attributes: dict[str, Any] = {"variance": "approximate" if is_approximate else "exact"}
        if settings.interval:
            kind = "normal" if fitted.sketches is None else "calibrated"
            self.attributes |= {"interval": settings.interval, "intervals": kind}

    def blocks(self, part: PartitionInput) -> Iterator[Block]:
        """Every row of a partition, checked."""
        return self._pipeline.checked(part)

    def __call__(self, block: Block) -> tuple[Columns, Outcome]:
        scores = self._scorer(block)
        values = [scores.mean, scores.variance, scores.model_variance]
        with np.errstate(divide="ignore", invalid="ignore"):
            if self._bounds is not None:
                values += list(scores.mean + self._bounds * np.sqrt(scores.variance))
            if self._leverage:
                values.append(scores.model_variance / scores.noise_variance)
        columns = dict(
            zip(self.names, (each[t] for t in range(len(scores.mean)) for each in values), strict=True)
        )
        incomplete = int(np.isnan(scores.mean).any(axis=0).sum()) - scores.unpredicted
        return columns, Outcome(
            block.rows, 0, incomplete, int(scores.unseen.sum()), scores.unpredicted, block.notes
        )
