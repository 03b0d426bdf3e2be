"""The table of coefficients: contrasts with reference levels, their standard errors, intervals and p-values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtr, stdtrit

from blr_dask.arrays.block import Flags, Floats, Levels
from blr_dask.errors import BlrError, listing, suggestion
from blr_dask.features.basis import Basis
from blr_dask.features.categorical import Indicators
from blr_dask.features.contrasts import Contrasts
from blr_dask.fitted import Fitted
from blr_dask.inspection.term_tests import is_selected
from blr_dask.prediction.term_effects import row_moments
from blr_dask.solvers.groups.posteriors import GroupPredictor
from blr_dask.sources.values import label
from blr_dask.spec import Fraction, Spec
from blr_dask.statistics.tile import Tile

_NOT_ESTIMABLE = (
    "The rows cannot tell {} apart from other coefficients, so they are NaN. Remove a term that repeats another, "
    "choose a reference level that occurs with every level of the other factors, or fit more rows."
)
_NO_SANDWICH = (
    "There is no standard error for {}. A level whose rows lie in one cluster has no clustered error, and the "
    "levels of an eliminated factor have neither that nor a robust one."
)


class CoefficientSettings(Spec):
    """The `reference` level of some categorical columns, and the level of the intervals."""

    reference: dict[str, Any] | None = None
    interval: Fraction = 0.95


def coefficients(fitted: Fitted, settings: CoefficientSettings, targets: Sequence[str] = ()) -> pd.DataFrame:
    """A row for each coefficient, and for each group and each of the `targets` if there are several.

    Its `attrs` have the `reference` levels, and `warnings` that say why a figure is NaN.
    """
    references = _references(fitted, settings.reference or {})
    contrasts = Contrasts.of(
        fitted.features.bases, fitted.features.places, partial(_reference_of, references)
    )
    frames = {}
    warnings = []
    for name in targets or fitted.spec.target:
        target = fitted.spec.target.index(name)
        frame, reasons = (_of_groups if fitted.groups else _of_one_model)(fitted, target, contrasts)
        frames[name] = _with_intervals(frame, settings.interval, fitted.spec.scale is not None)
        warnings += [
            reason.format(listing(np.array(contrasts.names, object)[flags]))
            for reason, flags in reasons.items()
            if flags.any()
        ]
    result = pd.concat(frames, names=["target"])
    result = result if len(frames) > 1 else result.droplevel("target")
    levels = {name: (*fitted.features.levels[name], "missing")[place] for name, place in references.items()}
    result.attrs = {"reference": levels, "warnings": list(dict.fromkeys(warnings))}
    return result


def _reference_of(references: Mapping[str, int], part: Basis) -> int:
    """A curve's basis functions are compared with the first."""
    return references[part.label] if isinstance(part, Indicators) else 0


def _references(fitted: Fitted, given: Mapping[str, Any]) -> dict[str, int]:
    """The place of each categorical column's reference among its levels."""
    features = fitted.features
    references = dict.fromkeys(features.levels, 0) | _most_frequent(fitted)
    for column, level in given.items():
        if column not in references:
            remedy = suggestion(column, references) if references else "The model has none."
            raise BlrError(f"`reference` names {column!r}, which is no categorical input. {remedy}")
        (references[column],) = features.known_levels[column].codes(Levels(np.zeros(1, int), (label(level),)))
        if references[column] < 0:
            remedy = suggestion(label(level), features.levels[column])
            raise BlrError(f"The reference {level!r} is no level of {column!r} in the fitted rows. {remedy}")
    return references


def _most_frequent(fitted: Fitted) -> dict[str, int]:
    """For the columns whose levels' shares the statistic holds. A missing value is not a level to compare with."""
    if fitted.groups:
        return {}
    shares = row_moments(fitted, 0).means
    found = {}
    for basis, place in zip(fitted.features.bases, fitted.features.places, strict=True):
        shape = [part.size for part in basis.parts]
        if basis.size != np.prod(shape) or not all(part.sums_to_one for part in basis.parts):
            continue
        for axis, part in enumerate(basis.parts):
            for column, levels in part.levels.items():
                own = np.moveaxis(shares[place].reshape(shape), axis, 0).reshape(part.size, -1).sum(axis=1)
                found[column] = int(np.argmax(own[: max(len(levels), 1)].round(12)))
    return found


def _of_one_model(fitted: Fitted, target: int, contrasts: Contrasts) -> tuple[pd.DataFrame, dict[str, Flags]]:
    """Each coefficient's `estimate`, `std` and `df`, whether it `is_testable`, and the reasons for any NaN."""
    posterior = fitted.posteriors[target]
    rows = contrasts.matrix @ fitted.features.structure.unshift
    is_estimable = posterior.estimable(rows) & ~_uses(contrasts, posterior.undetermined)
    lacks_error = is_estimable & _uses(contrasts, posterior.sandwich and posterior.sandwich.lacking)
    std = np.sqrt(posterior.with_standard_errors.variances(rows))
    figures = {
        "estimate": np.where(is_estimable, rows @ posterior.mean, np.nan),
        "std": np.where(is_estimable & ~lacks_error, std, np.nan),
        "df": fitted.inference_dof(target),
        "is_testable": ~_uses(contrasts, np.flatnonzero(is_selected(fitted))),
    }
    frame = pd.DataFrame(figures, pd.Index(contrasts.names, name="feature"))
    return frame, {_NOT_ESTIMABLE: ~is_estimable, _NO_SANDWICH: lacks_error}


def _of_groups(fitted: Fitted, target: int, contrasts: Contrasts) -> tuple[pd.DataFrame, dict[str, Flags]]:
    """As `_of_one_model`, for each group that was fitted."""
    models = fitted.groups
    assert models
    groups = np.flatnonzero(models.posteriors.is_fitted)
    predictor = GroupPredictor(models.posteriors, target, groups)
    is_undetermined = np.isnan(models.posteriors.weight_std[groups, target])
    estimate = np.empty((len(groups), len(contrasts.names)))
    std = np.empty(estimate.shape)
    for place, row in enumerate((contrasts.matrix @ fitted.features.structure.unshift).toarray()):
        tile = Tile.of(np.repeat(row[:, None], len(groups), axis=1))
        is_estimable = predictor.estimable(tile)
        is_estimable &= ~is_undetermined[:, contrasts.matrix[[place]].indices].any(axis=1)
        estimate[:, place] = np.where(is_estimable, predictor.mean(tile), np.nan)
        std[:, place] = np.where(is_estimable, np.sqrt(predictor.variances(tile)[0]), np.nan)
    codes = models.codes_of(np.repeat(groups, len(contrasts.names)))
    labels = {column.name: column.values[own] for column, own in zip(models.columns, codes, strict=True)}
    index = pd.MultiIndex.from_frame(pd.DataFrame({**labels, "feature": contrasts.names * len(groups)}))
    figures = {
        "estimate": estimate.ravel(),
        "std": std.ravel(),
        "df": np.repeat(fitted.residual_dof[target, groups], len(contrasts.names)),
        "is_testable": np.tile(~_uses(contrasts, np.flatnonzero(is_selected(fitted))), len(groups)),
    }
    return pd.DataFrame(figures, index), {_NOT_ESTIMABLE: np.asarray(np.isnan(estimate).any(axis=0))}


def _uses(contrasts: Contrasts, weights: Any) -> Flags:
    """Which coefficients are made of any of the weights at these places, which may be None."""
    used: sparse.csr_array = contrasts.matrix[:, [] if weights is None else weights]
    return np.diff(used.indptr) > 0


@np.errstate(all="ignore")
def _with_intervals(frame: pd.DataFrame, interval: float, has_ratios: bool) -> pd.DataFrame:
    """By Student's t, which is the normal where the degrees of freedom are infinite."""
    estimate: Floats = frame["estimate"].to_numpy()
    std: Floats = frame["std"].to_numpy()
    dfs, places = np.unique(frame["df"], return_inverse=True)
    margin = stdtrit(dfs, (1 + interval) / 2)[places] * std
    p_value = np.where(frame["is_testable"], 2 * stdtr(dfs[places], -np.abs(estimate / std)), np.nan)
    table = frame[["estimate", "std"]].assign(
        lower=estimate - margin, upper=estimate + margin, p_value=p_value
    )
    if has_ratios:
        table[["ratio", "ratio_lower", "ratio_upper"]] = np.exp(
            table[["estimate", "lower", "upper"]].to_numpy()
        )
    return table
