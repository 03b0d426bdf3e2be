"""A fit's figures, as plain values."""

from collections.abc import Mapping
from typing import Any

from blr_dask.features.base import Term
from blr_dask.fitted import Fitted
from blr_dask.inspection.terms import tested_terms
from blr_dask.model.group_views import group_summary
from blr_dask.model_spec import ModelSpec
from blr_dask.storage.packing import jsonable
from blr_dask.times import date_text

Calendars = Mapping[str, str | None]  # of the columns of dates


def _as_date(end: float | str, calendar: str | None) -> float | str:
    """An end of a range. A job cannot write a day such as 30 February, so that stays a number."""
    text = end if isinstance(end, str) else date_text(end, calendar)
    return end if calendar and text[5:10] in ("02-29", "02-30") else text


def _as_written(node: Any, dates: Calendars) -> Any:
    """Terms as a job file would write them: a function by its name, and a range of `dates` as dates."""
    if isinstance(node, Term):
        node = node.written()
    if isinstance(node, dict):
        if node.get("range") and all(column in dates for column in node["columns"]):
            node = node | {"range": [_as_date(end, dates[node["columns"][0]]) for end in node["range"]]}
        return {key: _as_written(value, dates) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_as_written(each, dates) for each in node]
    return (
        f"{node.__module__}:{getattr(node, '__qualname__', type(node).__name__)}" if callable(node) else node
    )


def _families(fitted: Fitted) -> dict[str, dict[str, Any]]:
    """Each target's family, with its shapes and, for text, the class that counts as 1."""
    families = [each.written() for each in fitted.families]
    for family, posterior in zip(families, fitted.posteriors, strict=False):
        if family["kind"] == "gamma":
            family["dispersion"] = posterior.noise_variance
        if "classes" in family:
            family["positive"] = family["classes"][1]
    return dict(zip(fitted.spec.target, families, strict=True))


def _pinned(spec: ModelSpec, dates: Calendars) -> dict[str, Any]:
    """The keys of `fit` that give this model with no search."""
    chosen = {"features": spec.features, "family": spec.likelihood.written(), "noise": spec.noise.written()}
    return _as_written(spec.written() | chosen, dates)


def summary(fitted: Fitted) -> dict[str, Any]:
    """What `blr show --json` prints."""
    counts = fitted.counts
    dates = {name: fitted.calendar(name) for name in fitted.dates}
    terms = {} if fitted.groups else tested_terms(fitted)
    families = _families(fitted)
    targets = {}
    for name, each in zip(fitted.spec.target, fitted.posteriors, strict=not fitted.groups):
        targets[name] = {
            "mean": each.weights,
            "std": each.with_standard_errors.weight_std(fitted.features.structure),
            "noise_variance": each.noise_variance,
            "variance_is_approximate": False,
            **each.figures,
            "terms": terms[name],
            "family": families[name],
        }
    features = fitted.features
    noise = fitted.noise_state.get("figures", {})
    if fitted.spec.noise.terms:
        noise = {**noise, "features": _as_written(fitted.spec.noise.terms, dates)}
    return jsonable(
        {
            "rows": counts.rows,
            "rows_dropped": counts.dropped,
            "rows_dropped_by_column": counts.dropped_by,
            "rows_filtered": counts.filtered,
            "rows_held_out": (fitted.model_without_holdout or fitted).counts.set_aside,
            **({"rejoined": True} if fitted.model_without_holdout else {}),
            "features": features.names,
            "terms": [{"term": basis.label, "size": basis.size} for basis in features.bases],
            "family": families[fitted.spec.target[0]],
            "exposure": fitted.spec.exposure,
            "transform": fitted.spec.transform,
            "chosen": _as_written(fitted.spec.features, dates),
            "pinned": _pinned(fitted.spec, dates),
            "notes": fitted.notes,
            "prior": fitted.spec.prior.written()["kind"],
            "noise": {"kind": fitted.spec.noise.written()["kind"], **noise},
            "intervals": "normal" if fitted.sketches is None else "calibrated",
            "standard_errors": fitted.spec.written().get("standard_errors", "model"),
            "solver": "gram" if fitted.qr_reason is None else "qr",
            "solver_reason": fitted.qr_reason,
            "targets": targets,
            "warnings": fitted.warnings,
            **(group_summary(fitted) if fitted.groups else {}),
        }
    )
