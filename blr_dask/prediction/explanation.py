"""Each term's part in each row's mean."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from blr_dask.arrays.block import Block
from blr_dask.fitted import Fitted
from blr_dask.prediction.forecast import OutputVariable, units_attribute
from blr_dask.prediction.outcome import Outcome
from blr_dask.prediction.scoring import Scorer, has_inputs
from blr_dask.prediction.term_effects import TermEffects
from blr_dask.rows.partition import PartitionInput
from blr_dask.rows.pipeline import RowPipeline
from blr_dask.storage.columns import Columns


class Explainer:
    """The `RowWork` that gives `T_effect` (term, rows), on the scale on which the model was fitted."""

    def __init__(self, fitted: Fitted) -> None:
        self._scorer = Scorer(fitted)
        self._effects = TermEffects(fitted)
        self.inputs = fitted.spec.feature_inputs()
        transform = fitted.spec.scale
        terms = xr.IndexVariable("term", np.array(self._effects.names, object))
        self.outputs = {
            f"{target}_effect": OutputVariable(
                terms, {} if transform else units_attribute(fitted, target, "effect")
            )
            for target in fitted.spec.target
        }
        self.attributes: dict[str, Any] = {"transform": transform} if transform else {}

    def blocks(self, part: PartitionInput) -> Iterator[Block]:
        """Every row of a partition, checked."""
        return RowPipeline(self.inputs).checked(part)

    def __call__(self, block: Block) -> tuple[Columns, Outcome]:
        features = self._scorer.features
        means, outcome = self._scorer.means(block)
        whole = has_inputs(features, block)
        effects = np.empty((len(means), len(self._effects.names), block.rows))
        effects[:, :, whole] = self._effects(features.encoded(block.where(whole)))
        for own, mean in zip(effects, means, strict=True):
            own[:, np.isnan(mean)] = np.nan
        return dict(zip(self.outputs, effects, strict=True)), outcome
