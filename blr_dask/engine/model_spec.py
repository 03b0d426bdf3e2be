"""The keys of a job that decide its model."""

from typing import Any, Literal, Self

from pydantic import PositiveInt, model_validator

from blr_dask.core.priors import AnyPrior, Evidence
from blr_dask.features.base import Term
from blr_dask.features.registry import Terms
from blr_dask.noise import AnyNoise, ConstantNoise
from blr_dask.sources import ReadOptions, Request
from blr_dask.spec import Fraction, SomeNames, Spec


class ModelSpec(Spec):
    target: SomeNames
    features: Terms = ()
    intercept: bool = True
    prior: AnyPrior = Evidence()
    noise: AnyNoise = ConstantNoise()
    missing: Literal["drop", "error"] = "drop"
    holdout: Fraction | None = None
    intervals: Literal["normal", "calibrated"] = "normal"
    solver: Literal["auto", "gram", "qr"] = "auto"
    chunk_rows: PositiveInt | None = None
    read: ReadOptions = ReadOptions()

    @model_validator(mode="before")
    @classmethod
    def _no_holdout_may_be_zero(cls, keys: Any) -> Any:
        return {**keys, "holdout": None} if isinstance(keys, dict) and keys.get("holdout") == 0 else keys

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        if not self.features and not self.intercept:
            raise ValueError("The model has no features and no intercept. Add one or the other.")
        if len(set(self.target)) < len(self.target):
            raise ValueError(f"The target {max(self.target, key=self.target.count)!r} is listed twice.")
        inputs = {name for term in self.all_terms for name in term.numbers + term.levels}
        if shared := inputs.intersection(self.target):
            raise ValueError(f"{min(shared)!r} is both a target and an input. Remove it from the features.")
        if self.intervals == "calibrated" and not self.holdout:
            raise ValueError("Calibrated intervals need held-out rows. Add `holdout: 0.1`.")
        return self

    @property
    def all_terms(self) -> tuple[Term, ...]:
        return self.features + self.noise.terms

    @property
    def functions(self) -> tuple[Any, ...]:
        return tuple(function for term in self.all_terms for function in term.functions)

    def inputs(self) -> Request:
        """What a new row must bring."""
        return self.feature_inputs() | Request(self.noise.numbers, self.noise.levels)

    def feature_inputs(self) -> Request:
        numbers = tuple(name for term in self.features for name in term.numbers)
        return Request() | Request(numbers, tuple(name for term in self.features for name in term.levels))

    def request(self) -> Request:
        return self.inputs() | Request(self.target, self.noise.ordering)

    def expanded(self, groups: Any) -> Self:
        """With each (row, column) variable among the inputs replaced by its columns."""
        features = tuple(term.expanded(groups) for term in self.features)
        return self.model_copy(update={"features": features, "noise": self.noise.expanded(groups)})

    def spec(self) -> "ModelSpec":
        """Without the keys that a subclass adds."""
        return ModelSpec.model_construct(**{name: getattr(self, name) for name in ModelSpec.model_fields})
