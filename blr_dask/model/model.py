"""The fitted model, as users hold it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy, deepcopy
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
from pydantic import NonNegativeInt, PositiveInt

from blr_dask.errors import BlrError, warn
from blr_dask.execution.notebook import notebook_progress
from blr_dask.fitted import Fitted
from blr_dask.fitting import fit as fitting
from blr_dask.inspection.coefficients import CoefficientSettings, coefficients
from blr_dask.inspection.effects import effects
from blr_dask.inspection.group_posterior import group_posterior
from blr_dask.inspection.terms import terms
from blr_dask.locations import absolute
from blr_dask.model import stored, views
from blr_dask.model.group_views import storable
from blr_dask.model.summary import summary
from blr_dask.model_spec import ModelSpec
from blr_dask.prediction import functions
from blr_dask.prediction.ahead import rows_to_total, source_or_ahead
from blr_dask.prediction.evaluation import evaluate
from blr_dask.prediction.explanation import Explainer
from blr_dask.prediction.forecast import Forecaster
from blr_dask.prediction.prediction import Prediction
from blr_dask.prediction.scoring import Scorer
from blr_dask.prediction.settings import EvaluateSettings, PredictSettings, TotalSettings
from blr_dask.prediction.totals import total
from blr_dask.spec import Spec
from blr_dask.storage.models import ModelStore
from blr_dask.storage.packing import pack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEPT_SETTINGS = 16


class _Draws(Spec):
    draws: PositiveInt
    seed: NonNegativeInt


def _given(**arguments: Any) -> dict[str, Any]:
    """The arguments, but for those that are None and so take their defaults."""
    return {name: value for name, value in arguments.items() if value is not None}


class Model:
    """A fitted model, made by `fit` or `load`. `version` names the stored version, once there is one."""

    def __init__(
        self, fitted: Fitted, job: dict[str, str] | None, version: str | None = None, source: Any = None
    ) -> None:
        self._fitted = fitted
        self._job = job
        self._source = source
        self.version = version

    def __repr__(self) -> str:
        fitted = self._fitted
        targets = ", ".join(fitted.spec.target)
        if fitted.groups:
            targets += f" in each of {len(fitted.groups):,} groups"
        return (
            f"<blr_dask.Model of {targets}: {fitted.features.size:,} features, {fitted.counts.rows:,} rows>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no rows, so it keeps the source only if that is a location."""
        entries = self._source if isinstance(self._source, list | tuple) else [self._source]
        is_stored = all(isinstance(each, str | os.PathLike) for each in entries)
        state = {name: value for name, value in vars(self).items() if name != "_forecaster"}
        return {**state, "_source": self._source if is_stored else None}

    def predict(
        self,
        source: Any = None,
        interval: float | None = None,
        keep: Sequence[str] = (),
        leverage: bool = False,
        quantiles: Sequence[float] = (),
        exceed: Sequence[float] = (),
        ahead: str | float | None = None,
    ) -> xr.Dataset:
        """`T_mean`, `T_variance` and `T_model_variance` for each target T, on the source's own grid.

        They are lazy, unless the source is a dict, or a list of dicts, of at most 10,000 rows.
        `interval` adds `T_lower` and `T_upper`, `leverage` adds `T_leverage`, and `keep` copies columns.
        `quantiles` adds `T_quantile`, and `exceed` adds `T_exceedance`, the chance of a value above each
        threshold. A model with a `transform` adds `T_median`. `ahead="14D"` takes the place of a source.
        """
        settings = PredictSettings.parse(
            _given(interval=interval, keep=keep, leverage=leverage, quantiles=quantiles, exceed=exceed)
        )
        rows = source_or_ahead(self._fitted, source, ahead)
        prediction = Prediction(self._fitted, rows, settings, self._forecaster(settings))
        return prediction.dataset(self.version or "unsaved")

    @cached_property
    def _forecaster(self) -> Callable[[PredictSettings], Forecaster]:
        """The forecaster for some settings. It is kept, since making it takes longer than predicting a row."""
        return lru_cache(_KEPT_SETTINGS)(partial(Forecaster, self._fitted, scorer=Scorer(self._fitted)))

    def evaluate(
        self,
        source: Any = None,
        by: Sequence[str] = (),
        interval: float = 0.9,
        bins: Mapping[str, Sequence[Any]] | None = None,
    ) -> dict[str, Any]:
        """Losses and coverage, overall and `by` columns. With no source, on the rows that `fit` held out."""
        settings = EvaluateSettings.parse(_given(by=by, interval=interval, bins=bins or None))
        if source is None and (self._source is None or not self._fitted.spec.holdout):
            raise BlrError(
                "Give a source to evaluate on. Only a model just fitted with `holdout` has its own."
            )
        figures = evaluate(
            self._fitted, self._source if source is None else source, source is None, settings
        ).figures
        warn(*figures["warnings"])
        return figures

    def total(
        self,
        source: Any = None,
        by: Sequence[str] = (),
        weight: str | None = None,
        average: bool = False,
        interval: float | None = None,
        quantiles: Sequence[float] = (),
        exceed: Sequence[float] = (),
        ahead: str | float | None = None,
    ) -> xr.Dataset:
        """The prediction variables for Σ weight·t, or the weighted mean, with a dimension for each of `by`.

        The variance includes the errors that rows share. It is checked on these rows if they have the target,
        and else on the rows that `fit` held out.
        """
        settings = TotalSettings.parse(
            _given(
                by=by, weight=weight, average=average, interval=interval, quantiles=quantiles, exceed=exceed
            )
        )
        rows = rows_to_total(self._fitted, source, ahead)
        dataset, warnings = total(self._fitted, rows, settings, self._source)
        warn(*warnings)
        return dataset.assign_attrs(model_version=self.version or "unsaved")

    def explain(self, source: Any) -> xr.Dataset:
        """Lazy `T_effect` (term, …). With the intercept's row it sums to the mean, before any transform is undone."""
        self._fitted.spec.refuse_per("Each term's part in a prediction")
        prediction = Prediction(self._fitted, source, PredictSettings(), Explainer(self._fitted))
        return prediction.dataset(self.version or "unsaved")

    def predictive_covariance(self, source: Any) -> xr.DataArray:
        """Of the function h, without the noise: (target, row, row_2)."""
        self._fitted.spec.refuse_per("A joint covariance")
        return functions.covariance(self._fitted, source)

    def sample(self, source: Any, draws: int = 100, seed: int = 0) -> xr.DataArray:
        """Lazy draws of the function h: (target, draw, row). A seed gives the same functions on any rows."""
        self._fitted.spec.refuse_per("Draws")
        checked = _Draws(draws=draws, seed=seed)
        return functions.sample(self._fitted, source, checked.draws, checked.seed)

    @cached_property
    def posterior(self) -> xr.Dataset:
        """`weight_mean` and `weight_std` (target, feature), and `weight_covariance` (target, feature, feature_2).

        With `per` there is no covariance, and the groups' dimensions come after `target`, also in
        `noise_variance`, `rho`, `rows`, `effective_dof` and `r_squared`.
        """
        return (group_posterior if self._fitted.groups else views.posterior)(self._fitted)

    @cached_property
    def statistics(self) -> xr.Dataset:
        """`gram`, ΦᵀΣe⁻¹Φ (target, feature, feature_2), and `moment`, ΦᵀΣe⁻¹t (target, feature)."""
        self._fitted.spec.refuse_per("`statistics`")
        return views.statistics(self._fitted)

    def effects(self) -> dict[str, xr.Dataset]:
        """By term, `effect_mean` and `effect_std` (target, *inputs), over the training range or by level.

        With an intercept each is centred on its mean over the training rows. Labels that start with
        `noise: ` are effects on the learned log variance.
        """
        self._fitted.spec.refuse_per("Effects")
        return effects(self._fitted)

    def terms(self) -> pd.DataFrame:
        """Each term's features, effective degrees of freedom, importance and p-value, most important first."""
        self._fitted.spec.refuse_per("The importance of terms")
        return terms(self._fitted)

    def coefficients(
        self, reference: Mapping[str, Any] | None = None, interval: float = 0.95
    ) -> pd.DataFrame:
        """By feature, the `estimate`, `std`, `lower`, `upper` and `p_value`; on a log or logit scale also the `ratio`.

        A level is its contrast with the level that `reference` gives for its column, or else with the most
        frequent one. The frame's `attrs["reference"]` names those levels.
        """
        table = coefficients(
            self._fitted, CoefficientSettings.parse(_given(reference=reference, interval=interval))
        )
        warn(*table.attrs["warnings"])
        return table

    def report(self, path: str | os.PathLike[str], source: Any = None) -> None:
        """Write the HTML report, evaluated on the source, or else on the rows that `fit` held out, if any."""
        from blr_dask.report.standalone import write_page  # Matplotlib is slow to import

        rows = self._source if source is None else source
        write_page(self._fitted, self._summary, self.version, absolute(path), rows, held_out=source is None)

    def plot(self, term: str | None = None) -> "Figure":
        """A matplotlib figure of one of `terms`, or of the most important ones."""
        from blr_dask.report.overview import effects_figure

        return effects_figure(self._fitted, term)

    def _repr_html_(self) -> str:
        from blr_dask.report.notebook import card

        return card(self._fitted, self._summary)

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return summary(self._fitted)

    def summary(self) -> dict[str, Any]:
        """What `blr show --json` prints."""
        return deepcopy(self._summary)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Add a version to the model folder at a path or URL, and make it current."""
        pack(self._fitted.spec.functions)  # refuses a function that cannot be imported, before any write
        store = ModelStore(absolute(path))
        with store.writing():
            publish(self, store)


def fitted_of(model: Model) -> Fitted:
    """The model's plain values, for the rest of the package; no part of the public interface."""
    return model._fitted


def job_of(model: Model) -> dict[str, str] | None:
    """The digests of the job that fitted it, if a job did."""
    return model._job


def publish(model: Model, store: ModelStore) -> None:
    """Add the model to a store as its current version. The caller holds the lock."""
    fitted = model._fitted
    header = {"job": model._job, "summary": model._summary, "keys": fitted.cache_keys}
    public = storable(group_posterior(fitted)) if fitted.groups else views.published(fitted)
    model.version = store.publish(public, {"header": header, "fit": stored.as_tree(fitted)})


def read(store: ModelStore, allowed: Collection[str] | bool) -> Model:
    """A store's current model, which may import the `allowed` functions."""
    version = store.required()
    tree = store.read(version)
    return Model(stored.from_tree(tree["fit"], allowed), tree["header"]["job"], version)


def fit(source: Any, **keys: Any) -> Model:
    """Fit a model to a path, glob, URL, xarray dataset, or pandas or Dask data frame.

    The keys are those of the job file that shape the model, such as target, features, prior, noise and
    holdout. The work runs on the active Dask client, else on Dask's default scheduler.
    """
    with notebook_progress():
        fitted = fitting.fit(source, ModelSpec.parse(keys)).fitted
    warn(*fitted.warnings)
    return Model(fitted, None, source=_as_it_is(source) if fitted.spec.holdout else None)


def _as_it_is(source: Any) -> Any:
    """A source that the caller's later changes to it cannot reach. Lazy arrays stay lazy."""
    if isinstance(source, pd.DataFrame):
        return source.copy(deep=pd.__version__.startswith("2."))  # later versions copy on write
    if isinstance(source, xr.Dataset):
        return source.copy(deep=True)
    return copy(source) if hasattr(source, "__setitem__") else source


def load(path: str | os.PathLike[str], *, allow_code: bool = False) -> Model:
    """The current version of a stored model. One with a `custom` term needs `allow_code`, to import it."""
    return read(ModelStore(absolute(path)), bool(allow_code))
