"""The model as a scikit-learn regressor, and as a classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from blr_dask.arrays.block import Floats
from blr_dask.errors import BlrError
from blr_dask.model import fit
from blr_dask.model_spec import ModelSpec
from blr_dask.noise import ConstantNoise, PerRowNoise
from blr_dask.sources.schema import folded

__all__ = ["BlrClassifier", "BlrRegressor"]


class _BlrEstimator(BaseEstimator):
    """What the two estimators share: from X and y to `blr_dask.fit`, and from X to its predictions."""

    def _keys(self) -> dict[str, Any]:
        """The keys of `fit`, from the attributes: a subclass may add parameters, and fix some of ours."""
        values = {name: getattr(self, name, None) for name in ModelSpec.model_fields if name != "target"}
        return {name: value for name, value in values.items() if value is not None}

    def _fit(self, frame: pd.DataFrame, values: Floats, sample_weight: Any, keys: dict[str, Any]) -> Self:
        """Fit a target for each column of `values`, under names that no other column has."""
        check_consistent_length(frame, values)
        names = ["y"] if values.ndim == 1 else [f"y{place}" for place in range(values.shape[1])]
        taken = [*frame.columns, *keys.get("derive", ())]
        self._targets = [_unused(name, taken) for name in names]
        self._shape = values.shape[1:]
        frame = frame.assign(**dict(zip(self._targets, values.reshape(len(frame), -1).T, strict=True)))
        self._weight = None if sample_weight is None else _unused("sample_weight", taken)
        if self._weight:
            if keys.get("noise") not in (None, "constant", {"kind": "constant"}, ConstantNoise()):
                raise BlrError("`sample_weight` sets the noise. Leave out one of the two.")
            frame = frame.assign(**{self._weight: _check_sample_weight(sample_weight, values)})
            keys = {**keys, "noise": PerRowNoise(weight=self._weight)}
        self.model_ = fit(frame, target=self._targets, **keys)
        return self

    def _moments(self, X: Any) -> list[Floats]:
        """The predictive mean and variance, in the shape of y."""
        check_is_fitted(self, "model_")
        frame = self._frame(X, reset=False)
        if self._weight:
            frame = frame.assign(**{self._weight: 1.0})
        predicted = self.model_.predict(frame).compute()
        return [
            np.column_stack([predicted[f"{name}_{kind}"] for name in self._targets]).reshape(-1, *self._shape)
            for kind in ("mean", "variance")
        ]

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """The rows under the names that the fit gave their columns."""
        if hasattr(type(X), "columns") and not (isinstance(X, pd.DataFrame) or hasattr(X, "to_pandas")):
            raise TypeError(
                f"{type(self).__name__} takes rows that are in memory, and X is lazy. Collect or compute it, or give "
                "it to `blr_dask.fit`, which streams it."
            )
        if hasattr(X, "columns"):
            frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
            validate_data(self, frame, reset=reset, skip_check_array=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        names = getattr(self, "feature_names_in_", [f"x{place}" for place in range(frame.shape[1])])
        return frame.set_axis(list(names), axis=1).reset_index(drop=True)


class BlrRegressor(RegressorMixin, _BlrEstimator):
    """`blr_dask.fit` for pipelines and searches. The parameters are its keys, and `model_` is the fitted model.

    A frame's columns keep their names and types, and an array's are `x0`, `x1`, …. Sample weights are
    precisions: a row's noise variance is σ² over its weight, and new rows have weight 1.
    """

    def __init__(
        self,
        features: Any = "auto",
        *,
        intercept: bool = True,
        prior: Any = "evidence",
        noise: Any = "constant",
        family: Any = None,
        exposure: str | None = None,
        derive: dict[str, str] | None = None,
        where: str | None = None,
        timezone: str | None = None,
        transform: str | None = None,
        missing: str | None = None,
        per: Any = None,
        holdout: Any = None,
        intervals: str = "normal",
        solver: str = "auto",
        chunk_rows: int | None = None,
    ) -> None:
        self.features = features
        self.intercept = intercept
        self.prior = prior
        self.noise = noise
        self.family = family
        self.exposure = exposure
        self.derive = derive
        self.where = where
        self.timezone = timezone
        self.transform = transform
        self.missing = missing
        self.per = per
        self.holdout = holdout
        self.intervals = intervals
        self.solver = solver
        self.chunk_rows = chunk_rows

    @property
    def transform(self) -> str | None:
        """The job key. scikit-learn takes whatever has this attribute for a transformer, so None hides it."""
        if vars(self).get("transform") is None:
            raise AttributeError("BlrRegressor is no transformer, and its parameter `transform` is None.")
        return vars(self)["transform"]

    @transform.setter
    def transform(self, name: str | None) -> None:
        self.__dict__["transform"] = name

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, including a hidden `transform` and any that a subclass adds."""
        parameters: dict[str, Any] = {name: getattr(self, name, None) for name in self._get_param_names()}
        for name, value in list(parameters.items()):
            if deep and hasattr(value, "get_params") and not isinstance(value, type):
                parameters |= {f"{name}__{key}": each for key, each in value.get_params().items()}
        return parameters

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing. A pipeline's `set_output` calls this on each step that has a `transform`."""
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit one target, or one for each column of `y`."""
        if y is None:
            raise ValueError("BlrRegressor requires y to be passed, but the target y is None.")
        frame = self._frame(X, reset=True)
        values = check_array(y, ensure_2d=False, dtype=float, input_name="y", estimator=self)
        return self._fit(frame, values, sample_weight, self._keys())

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The predictive mean and, if asked for, the standard deviation of a new observation."""
        mean, variance = self._moments(X)
        return (mean, np.sqrt(variance)) if return_std else mean


class BlrClassifier(ClassifierMixin, _BlrEstimator):
    """`blr_dask.fit` with the binomial family, for two classes. `model_` gives the chance of `classes_[1]`.

    The parameters are keys of `fit`.
    """

    def __init__(
        self,
        features: Any = "auto",
        *,
        intercept: bool = True,
        prior: Any = "evidence",
        derive: dict[str, str] | None = None,
        where: str | None = None,
        timezone: str | None = None,
        missing: str | None = None,
        holdout: Any = None,
        solver: str = "auto",
        chunk_rows: int | None = None,
    ) -> None:
        self.features = features
        self.intercept = intercept
        self.prior = prior
        self.derive = derive
        self.where = where
        self.timezone = timezone
        self.missing = missing
        self.holdout = holdout
        self.solver = solver
        self.chunk_rows = chunk_rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the chance of the later of the two classes, in sorted order."""
        if y is None:
            raise ValueError("BlrClassifier requires y to be passed, but the target y is None.")
        frame = self._frame(X, reset=True)
        labels = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported, and y has {len(self.classes_)} classes."
            )
        if len(self.classes_) < 2:
            raise ValueError("BlrClassifier needs rows of two classes, and y has one class.")
        return self._fit(frame, codes.astype(float), None, {**self._keys(), "family": "binomial"})

    def predict_proba(self, X: Any) -> Floats:
        """The chance of each of `classes_`: (rows, 2). It is NaN for a row that the model cannot predict."""
        chance, _ = self._moments(X)
        return np.column_stack([1 - chance, chance])

    def predict(self, X: Any) -> Any:
        """The likelier class."""
        chance = self.predict_proba(X)[:, 1]
        if count := np.count_nonzero(np.isnan(chance)):
            raise BlrError(
                f"{count:,} rows cannot be predicted. Fill their inputs, or fit with `missing='keep'`."
            )
        return self.classes_[(chance > 0.5).astype(int)]


def _unused(name: str, taken: list[str]) -> str:
    """The name, lengthened until no column has it in any letter case."""
    while name in map(folded, taken):
        name += "_"
    return name
